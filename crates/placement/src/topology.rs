//! How Slurm's numbers for this node's cores and CPUs relate to the kernel's.
//!
//! Slurm's *abstract* numbers run through the threads of a core, then the cores of a socket, then the
//! sockets. A name here without that word means the kernel's number.

use slurmd_conf::{Config, Node};
use slurmd_release::Release;

use crate::{Geometry, GeometryWarning, IdSet, Reserved, SocketKind, SpecOrder, choose_geometry};

/// The hardware, as found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub geometry: Geometry,
    /// How many sockets each way of counting gives.
    pub sockets: Vec<(SocketKind, u16)>,
    /// The CPUs of each core that counts. Cores that share a package, node or cache are neighbours.
    pub cores: Vec<IdSet>,
    /// Each online node, rising.
    pub numa_nodes: Vec<NumaNode>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumaNode {
    pub id: usize,
    pub cpus: IdSet,
    pub has_memory: bool,
}

/// The hardware together with its `NodeName` line, as one release sees them.
#[derive(Clone, Debug)]
pub struct Topology {
    pub detected: Geometry,
    pub registered: Geometry,
    pub warnings: Vec<GeometryWarning>,
    /// Under `CoreSpecCount` or `CpuSpecList`.
    pub reserved: Option<Reserved>,
    /// The figures by which abstract CPUs are grouped into cores and sockets.
    pub(crate) grid: Grid,
    pub(crate) numa_nodes: Vec<NumaNode>,
    cpus: IdSet,
    /// By abstract number. Never empty.
    numbering: Vec<usize>,
}

/// No figure is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub sockets: usize,
    pub cores: usize,
    pub threads: usize,
}

impl Grid {
    pub fn of(geometry: Geometry) -> Self {
        let figure = |count: u16| count.max(1).into();
        Self {
            sockets: figure(geometry.sockets),
            cores: figure(geometry.cores_per_socket),
            threads: figure(geometry.threads_per_core),
        }
    }

    pub fn all_cores(self) -> usize {
        self.sockets * self.cores
    }

    pub fn socket_width(self) -> usize {
        self.cores * self.threads
    }

    /// Every socket's first core, then every socket's second, and so on.
    pub fn cores_across_sockets(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.all_cores())
            .map(move |turn| turn % self.sockets * self.cores + turn / self.sockets)
    }
}

impl Topology {
    pub fn new(
        machine: Machine,
        node: &Node,
        config: &Config,
        release: Release,
        order: SpecOrder,
    ) -> Self {
        let detected = machine.geometry;
        let (registered, mut warnings) = choose_geometry(detected, node, config, release);
        if !warnings.is_empty() && detected.sockets != node.hardware.sockets {
            let fitting = machine.sockets.iter().find(|(_, count)| *count == node.hardware.sockets);
            warnings.extend(fitting.map(|&(kind, _)| GeometryWarning::OtherSockets(kind)));
        }
        // A line that gives only `CPUs` makes each thread a socket of its own.
        let is_flattened = registered.is_flat() && registered.cpus == detected.cpus;
        let by_hardware = release.binds_by_hardware && !is_flattened;
        let cpus: IdSet = machine.cores.iter().flat_map(IdSet::iter).collect();
        let mut topology = Self {
            detected,
            registered,
            warnings,
            reserved: None,
            grid: Grid::of(if by_hardware { detected } else { registered }),
            numbering: number(&machine, &cpus),
            numa_nodes: machine.numa_nodes,
            cpus,
        };
        topology.reserved = Reserved::new(&topology, node, config, release, order);
        topology
    }

    /// All that count.
    pub fn cpus(&self) -> &IdSet {
        &self.cpus
    }

    /// The NUMA nodes that have memory.
    pub fn memory_nodes(&self) -> IdSet {
        self.numa_nodes.iter().filter(|node| node.has_memory).map(|node| node.id).collect()
    }

    /// The CPUs of abstract cores, such as a credential or gres.conf names. Cores that are configured but
    /// do not exist wrap around.
    pub fn cpus_of_cores(&self, cores: &IdSet) -> IdSet {
        self.to_kernel(&self.threads_of(cores))
    }

    /// The abstract cores that have any of these CPUs.
    pub fn cores_of_cpus(&self, cpus: &IdSet) -> IdSet {
        let touched =
            |&core: &usize| self.threads(core).any(|at| cpus.contains(self.numbering[at]));
        (0..Grid::of(self.registered).all_cores()).filter(touched).collect()
    }

    /// The number of abstract CPUs that exist.
    pub(crate) fn size(&self) -> usize {
        self.numbering.len()
    }

    /// The abstract CPUs of abstract cores: as many of each as the node registers.
    pub(crate) fn threads_of(&self, cores: &IdSet) -> IdSet {
        cores.iter().flat_map(|core| self.threads(core)).collect()
    }

    fn threads(&self, core: usize) -> impl Iterator<Item = usize> {
        let first = core % self.grid.all_cores() * self.grid.threads;
        (first..first + Grid::of(self.registered).threads).map(|cpu| cpu % self.size())
    }

    pub(crate) fn to_kernel(&self, abstract_cpus: &IdSet) -> IdSet {
        abstract_cpus.iter().map(|cpu| self.numbering[cpu % self.size()]).collect()
    }

    /// As in `SLURM_CPU_BIND_LIST`.
    pub(crate) fn mask(&self, cpus: &IdSet) -> String {
        cpus.padded_mask(self.cpus.span())
    }

    /// One more than the highest NUMA node.
    pub(crate) fn numa_span(&self) -> usize {
        self.numa_nodes.last().map_or(1, |node| node.id + 1)
    }

    pub(crate) fn nodes_near(&self, cpus: &IdSet) -> impl Iterator<Item = &NumaNode> {
        self.numa_nodes.iter().filter(|node| node.cpus.intersects(cpus))
    }
}

/// Where cores differ in size, each gives only as many threads as the geometry says. Positions that are
/// then left over keep the kernel's order.
fn number(machine: &Machine, cpus: &IdSet) -> Vec<usize> {
    let threads = Grid::of(machine.geometry).threads;
    let mut numbering: Vec<usize> = cpus.iter().collect();
    for (slots, core) in numbering.chunks_mut(threads).zip(&machine.cores) {
        slots.iter_mut().zip(core.iter()).for_each(|(slot, cpu)| *slot = cpu);
    }
    numbering.resize(numbering.len().max(1), 0);
    numbering
}

#[cfg(test)]
mod tests {
    use slurmd_wire::{Bitmap, Credential, NodeShape, Runs};

    use super::*;
    use crate::Allocation;
    use crate::testing::{
        SERVER, SERVER_KEYS, binding_config, host, machine, release, set, topology,
    };

    #[test]
    fn cores_and_cpus_convert_both_ways() {
        let server = topology(SERVER, &binding_config("", SERVER_KEYS), "24.11");
        assert_eq!(server.cpus_of_cores(&set("1,4")), set("1,4,9,12"));
        assert_eq!(server.cores_of_cpus(&set("1,12")), set("1,4"));
    }

    #[test]
    fn a_line_without_threads_gets_one_of_each_core_from_23_11() {
        let config = binding_config("", "CPUs=8 Sockets=2 CoresPerSocket=4");
        let cpus = |name| topology(SERVER, &config, name).cpus_of_cores(&set("0-3"));
        assert_eq!([cpus("23.02"), cpus("23.11")], [set("0-1,8-9"), set("0-3")]);
    }

    #[test]
    fn an_allocation_is_this_nodes_part_of_the_bitmaps() {
        let config = binding_config("", SERVER_KEYS);
        let shape = |sockets, cores_per_socket| NodeShape { sockets, cores_per_socket };
        let credential = Credential {
            job_nodes: "n[1-3]".into(),
            job_node_count: 3,
            node_shapes: Runs(vec![(shape(1, 2), 1), (shape(2, 2), 2)]),
            job_cores: Some(Bitmap::new(10, 5..10)),
            step_cores: Some(Bitmap::new(10, [5, 6, 8, 9])),
            ..Credential::default()
        };
        let server = topology(SERVER, &config, "24.11");
        let granted = Allocation::new(&host(&config, "24.11"), &server, &credential).unwrap();
        assert_eq!(
            [granted.job_cpus, granted.step_cpus, granted.memory_nodes],
            ["0-3,8-11", "0,2-3,8,10-11", "0-1"].map(set)
        );
    }

    #[test]
    fn a_way_of_counting_that_fits_the_line_is_named() {
        let config = binding_config("", "CPUs=16 Sockets=4 CoresPerSocket=2 ThreadsPerCore=2");
        let mut found = machine(SERVER);
        found.sockets.push((SocketKind::L3Cache, 4));
        let node = config.nodes.by_name("n3").unwrap();
        let topology = Topology::new(found, &node, &config, release("26.05"), SpecOrder::Last);
        assert_eq!(
            topology.warnings[1].to_string(),
            "The NodeName line's sockets would match with SlurmdParameters=l3cache_as_socket"
        );
    }
}

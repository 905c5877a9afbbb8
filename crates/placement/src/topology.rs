//! How Slurm's numbers for this node's cores and CPUs relate to the kernel's.
//!
//! Slurm's *abstract* numbers run through the threads of a core, then the cores of a socket, then the
//! sockets. A name here without that word means the kernel's number.

use slurmd_conf::{Config, Node};

use crate::{
    Geometry, GeometryWarning, IdSet, Release, ReservationError, Reserved, SpecOrder,
    choose_geometry,
};

/// The hardware, as found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub geometry: Geometry,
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
    ) -> Result<Self, ReservationError> {
        let detected = machine.geometry;
        let (registered, warnings) = choose_geometry(detected, node, config, release);
        let cpus: IdSet = machine.cores.iter().flat_map(IdSet::iter).collect();
        let mut topology = Self {
            detected,
            registered,
            warnings,
            reserved: None,
            grid: Grid::of(if release.binds_by_hardware { detected } else { registered }),
            numbering: number(&machine, &cpus),
            numa_nodes: machine.numa_nodes,
            cpus,
        };
        topology.reserved = Reserved::new(&topology, node, config, release, order)?;
        Ok(topology)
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

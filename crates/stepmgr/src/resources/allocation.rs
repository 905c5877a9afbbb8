//! What the job has, node by node, checked once so that the rest can rely on it.

use std::collections::{BTreeMap, HashMap};

use slurmd_conf::HostList;
use slurmd_release::Release;
use slurmd_wire::records::{JobDetails, JobResources, NodeRecord, StepmgrRecords};
use slurmd_wire::{
    Bitmap, CpuBindFlags, JobFlags, JobGres, MEM_PER_CPU, NO_VAL16, NodeShape, Text, Version,
};

use super::grant::{Cursors, Grant, GrantKind, NodeGrant};
use super::{Site, ranges};

/// In place of the count of a resource that is not consumed.
pub const NOT_CONSUMED: u64 = 0xffff_ffff_ffff_fffd;

const SELECT_CPU: u16 = 0x01;
const SELECT_SOCKET_OR_CORE: u16 = 0x06;
const SELECT_LINEAR: u16 = 0x20;
const OLD_SELECT_LINEAR: u16 = 0x8000;
pub const WHOLE_NODE: u8 = 0x01;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the controller's record of the job {0}")]
pub struct BadRecords(String);

fn bad(what: impl Into<String>) -> BadRecords {
    BadRecords(what.into())
}

#[derive(Clone, Debug)]
pub struct Allocation {
    /// Never empty. A node that has left the job keeps its place.
    pub nodes: Vec<Node>,
    pub places: HashMap<String, usize>,
    pub batch_node: usize,
    /// One for each type of GRES.
    pub pools: Vec<Pool>,
    /// Rising.
    pub ports: Vec<u16>,
    /// Whether the controller has ranked the nodes by topology.
    pub is_ranked: bool,
    /// For each turn, the one at which the search after it starts.
    next_turns: Vec<usize>,
    /// Of the nodes that are present, as is `cpus_on_each_node`.
    pub total_cpus: u64,
    /// The job holds more than steps can have, as with `--core-spec`.
    pub has_spare_cpus: bool,
    /// The CPUs for tasks, where each node has as many.
    pub cpus_on_each_node: Option<u32>,
    /// The job's `--mem`.
    pub memory_per_node: Option<u64>,
    /// The job's `--threads-per-core`, as asked for and as the select plugin noted it.
    pub threads_per_core: Option<u32>,
    pub allocated_threads: Option<u32>,
    /// The job's own binding, and what it becomes with the site's defaults.
    pub own_binding: CpuBindFlags,
    pub default_binding: CpuBindFlags,
    pub binds_one_thread: bool,
    pub enforces_binding: bool,
    pub allocates_cores: bool,
    pub allocates_threads: bool,
    pub counts_memory: bool,
    pub packs_nodes: bool,
    pub max_tasks_per_node: u32,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub id: u32,
    pub type_name: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub present: bool,
    pub version: Option<Version>,
    pub features: Vec<String>,
    /// Its place in the order in which steps go round the nodes.
    pub turn: usize,
    /// None of these four is 0.
    pub shape: NodeShape,
    pub threads: u32,
    pub cpus_per_core: u32,
    pub cpus: u32,
    /// `cpus`, less the threads that the job does not use.
    pub task_cpus: u32,
    /// Where its cores start in a credential's bitmaps.
    pub first_core: usize,
    /// The job's, rising.
    pub cores: Vec<usize>,
    pub memory: u64,
    /// By pool.
    pub gres: BTreeMap<usize, Stock>,
    pub affinities: Vec<Affinity>,
}

/// The job's part of a pool on one node.
#[derive(Clone, Debug)]
pub struct Stock {
    /// `None` if it is not consumed.
    pub count: Option<u64>,
    /// The amount on each device. Empty for a resource that is only a count.
    pub devices: BTreeMap<usize, u64>,
}

/// Devices that are near the same cores.
#[derive(Clone, Debug)]
pub struct Affinity {
    pub gres_id: u32,
    pub devices: Bitmap,
    /// `None` for all.
    pub cores: Option<Bitmap>,
}

impl Affinity {
    pub fn is_near(&self, core: usize) -> bool {
        self.cores.as_ref().is_none_or(|cores| cores.get(core))
    }
}

/// A count of 16 bits, unless it is one of Slurm's ways to leave it unset.
pub fn if_set(count: u16) -> Option<u32> {
    (1..NO_VAL16).contains(&count).then_some(count.into())
}

impl Allocation {
    pub fn new(
        records: &StepmgrRecords,
        site: &Site,
        release: Release,
    ) -> Result<Self, BadRecords> {
        let job = &records.job;
        let resources = job.resources.as_ref().ok_or_else(|| bad("has no resources"))?;
        let details = job.details.as_ref().ok_or_else(|| bad("has no details"))?;
        let mut nodes = nodes(records, resources)?;
        let places: HashMap<_, _> = (nodes.iter().map(|node| node.name.clone())).zip(0..).collect();
        let batch_node = places.get(&job.batch_host).copied();
        let ports = job.reserved_ports.as_ref().map(Text::to_string_lossy).unwrap_or_default();

        let is_ranked = resources.node_ranks.len() == nodes.len();
        let next_turns =
            take_turns(&mut nodes, if is_ranked { &resources.node_ranks } else { &[] });
        let default_binding = default_binding(records, details, site);
        let linear = if release.linear_has_own_bit { SELECT_LINEAR } else { OLD_SELECT_LINEAR };
        let by_core = resources.select_flags & SELECT_SOCKET_OR_CORE != 0;
        let mut allocation = Self {
            nodes,
            places,
            batch_node: batch_node.ok_or_else(|| bad("has a batch host that is not its node"))?,
            pools: job.gres.iter().map(Pool::new).collect(),
            ports: ranges::read(&ports).ok_or_else(|| bad(format!("has bad ports: {ports}")))?,
            is_ranked,
            next_turns,
            total_cpus: 0,
            has_spare_cpus: false,
            cpus_on_each_node: None,
            memory_per_node: Some(details.memory)
                .filter(|memory| (1..MEM_PER_CPU).contains(memory)),
            threads_per_core: details.multi_core.and_then(|asked| if_set(asked.threads_per_core)),
            allocated_threads: if_set(resources.threads_per_core),
            own_binding: own_binding(details),
            default_binding,
            binds_one_thread: default_binding.contains(CpuBindFlags::ONE_THREAD_PER_CORE)
                && by_core
                && resources.whole_node & WHOLE_NODE == 0,
            enforces_binding: job.flags.contains(JobFlags::GRES_ENFORCE_BIND),
            allocates_cores: by_core || resources.select_flags & linear != 0,
            allocates_threads: resources.select_flags & SELECT_CPU != 0,
            counts_memory: site.counts_memory && !resources.memory.is_empty(),
            packs_nodes: site.packs_nodes,
            max_tasks_per_node: site.max_tasks_per_node.into(),
        };
        allocation.recount();
        allocation.has_spare_cpus = u64::from(job.total_cpus) > allocation.total_cpus;
        Ok(allocation)
    }

    /// After nodes have left.
    pub fn recount(&mut self) {
        let present = || self.nodes.iter().filter(|node| node.present);
        self.total_cpus = present().map(|node| u64::from(node.cpus)).sum();
        let first = present().next().map(|node| node.task_cpus);
        self.cpus_on_each_node = first.filter(|&cpus| present().all(|node| node.task_cpus == cpus));
    }

    pub fn present_nodes(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&index| self.nodes[index].present)
    }

    pub fn turn_after(&self, node: usize) -> usize {
        self.next_turns[self.nodes[node].turn]
    }

    /// The places in `nodes`, in the order of the nodes' turns.
    pub fn by_turn(&self, nodes: impl Iterator<Item = usize>) -> Vec<usize> {
        let turn = |node| self.nodes.get(node).map(|node: &Node| node.turn);
        let mut turns: Vec<_> = nodes.map(turn).zip(0..).collect();
        turns.sort_unstable();
        turns.into_iter().map(|(_, place)| place).collect()
    }

    /// A grant of one task on each node, which holds nothing.
    pub fn unplaced(
        &self,
        kind: GrantKind,
        nodes: impl IntoIterator<Item = usize>,
        cursors: Cursors,
    ) -> Grant {
        let nodes = nodes.into_iter().map(|job_node| {
            let name = self.nodes[job_node].name.clone();
            NodeGrant { name, job_node, tasks: 1, ..NodeGrant::default() }
        });
        Grant { kind, nodes: nodes.collect(), cursors, ..Grant::default() }
    }
}

impl Pool {
    fn new(gres: &JobGres) -> Self {
        Self { id: gres.id, type_name: gres.type_name.as_ref().map(Text::to_string) }
    }
}

impl Node {
    pub fn total_cores(&self) -> usize {
        usize::from(self.shape.sockets) * usize::from(self.shape.cores_per_socket)
    }
}

fn nodes(records: &StepmgrRecords, resources: &JobResources) -> Result<Vec<Node>, BadRecords> {
    let names = HostList::parse_nodes(&resources.nodes)
        .map_err(|error| bad(format!("has a bad list of nodes: {error}")))?;
    let by_name: HashMap<&str, &NodeRecord> =
        records.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
    let all_cores = resources.cores.as_ref().ok_or_else(|| bad("has no cores"))?;
    let (mut shapes, mut task_cpus) = (resources.node_shapes.iter(), resources.usable_cpus.iter());
    let mut first_core = 0;
    let mut nodes = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let lacks = |what| bad(format!("lacks the {what} of {name}"));
        let record = *by_name.get(name.as_str()).ok_or_else(|| lacks("record"))?;
        let shape = shapes.next().ok_or_else(|| lacks("sockets"))?;
        let total = usize::from(shape.sockets) * usize::from(shape.cores_per_socket);
        let listed = total.min(all_cores.len().saturating_sub(first_core));
        let cores: Vec<_> = (0..listed).filter(|core| all_cores.get(first_core + core)).collect();
        if cores.is_empty() || listed < total {
            return Err(lacks("cores"));
        }
        let cpus = |count: Option<u16>| count.and_then(if_set).ok_or_else(|| lacks("CPUs"));
        let features = record.active_features.as_ref().map(Text::to_string).unwrap_or_default();
        nodes.push(Node {
            present: true,
            version: record.version,
            features: features.split_terminator(',').map(str::to_owned).collect(),
            turn: index,
            shape,
            threads: record.threads_per_core.max(1).into(),
            cpus_per_core: record.cpus_per_core.max(1).into(),
            cpus: cpus(resources.cpus.get(index).copied())?,
            task_cpus: cpus(task_cpus.next())?,
            first_core,
            cores,
            memory: resources.memory.get(index).copied().unwrap_or(0),
            gres: (0..)
                .zip(&records.job.gres)
                .filter_map(|(at, g)| Some((at, stock(g, index)?)))
                .collect(),
            affinities: affinities(record),
            name,
        });
        first_core += total;
    }
    Ok(nodes)
}

fn stock(gres: &JobGres, node: usize) -> Option<Stock> {
    let count = gres.counts.get(node).copied().filter(|&count| count > 0)?;
    if count == NOT_CONSUMED || gres.total == NOT_CONSUMED {
        return Some(Stock { count: None, devices: BTreeMap::new() });
    }
    let shares = gres.shares.get(node).filter(|shares| !shares.is_empty());
    let amount = |device| shares.map_or(1, |shares| shares.get(device).copied().unwrap_or(0));
    let devices = gres.devices.get(node).into_iter().flatten().flat_map(Bitmap::ones);
    let devices: BTreeMap<usize, u64> = devices.map(|device| (device, amount(device))).collect();
    let on_devices = devices.values().copied().fold(0, u64::saturating_add);
    Some(Stock { count: Some(if devices.is_empty() { count } else { on_devices }), devices })
}

fn affinities(node: &NodeRecord) -> Vec<Affinity> {
    let groups =
        node.gres.iter().flat_map(|gres| gres.topology.iter().map(|group| (gres.id, group)));
    let affinities = groups.map(|(gres_id, group)| Affinity {
        gres_id,
        devices: group.devices.clone().unwrap_or_default(),
        cores: group.cores.clone(),
    });
    affinities.collect()
}

/// Orders the nodes by rank. The upper half of a rank names a block or a switch, and where a job
/// has several, each step starts in the one after the last step's.
fn take_turns(nodes: &mut [Node], ranks: &[u32]) -> Vec<usize> {
    let rank = |node: usize| ranks.get(node).copied().unwrap_or(0);
    let mut order: Vec<usize> = (0..nodes.len()).collect();
    order.sort_by_key(|&node| rank(node));
    for (turn, &node) in order.iter().enumerate() {
        nodes[node].turn = turn;
    }
    let is_one_unit = order.windows(2).all(|pair| rank(pair[0]) >> 16 == rank(pair[1]) >> 16);
    let mut next_turns = Vec::new();
    for unit in order.chunk_by(|&a, &b| !is_one_unit && rank(a) >> 16 == rank(b) >> 16) {
        let end = next_turns.len() + unit.len();
        next_turns.resize(end, end % order.len());
    }
    next_turns
}

fn own_binding(details: &JobDetails) -> CpuBindFlags {
    Some(details.cpu_bind_flags).filter(|flags| flags.bits() != NO_VAL16).unwrap_or_default()
}

/// The first that is set of the job's, that of its nodes if they agree, the partition's and the site's.
fn default_binding(records: &StepmgrRecords, details: &JobDetails, site: &Site) -> CpuBindFlags {
    use CpuBindFlags as Bind;
    let own = own_binding(details);
    if own.intersects(Bind::TO_THREADS | Bind::TO_CORES | Bind::TO_SOCKETS | Bind::TO_LDOMS) {
        return own;
    }
    let mut of_nodes = records.nodes.iter().map(|node| node.cpu_bind).filter(|&bits| bits != 0);
    let of_nodes = of_nodes.next().filter(|&first| of_nodes.all(|bits| bits == first));
    let bits = of_nodes.or(Some(records.partition.cpu_bind).filter(|&bits| bits != 0));
    let flags = |bits: u32| Bind::from_bits_retain((bits & 0xffff) as u16);
    own & Bind::VERBOSE | bits.map_or_else(|| site.cpu_binding(), flags)
}

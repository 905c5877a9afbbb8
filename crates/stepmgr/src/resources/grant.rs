//! What a step was given. This is stored, so a field is never renamed and a new one has a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ranges;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    pub kind: GrantKind,
    /// In the order of the job's node list, which is the step's too.
    pub nodes: Vec<NodeGrant>,
    /// `--distribution`, as Slurm's number.
    pub distribution: u32,
    pub task_order: TaskOrder,
    /// Reserved on each of the nodes, rising.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,
    /// Where the search for the next step's nodes and ports starts.
    pub cursors: Cursors,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantKind {
    /// No other such step gets its cores, memory or devices.
    #[default]
    Exclusive,
    /// `--overlap`. It holds only its ports.
    Overlapping,
    /// This and the following hold nothing, and may use all that the job has on their nodes.
    ExternalLauncher,
    Interactive,
    Batch,
    Extern,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursors {
    pub node: usize,
    pub port: usize,
}

/// How the tasks' numbers are dealt to the nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskOrder {
    /// All of one node's, then the next's.
    #[default]
    Block,
    /// The same, with the nodes in the order of the network's topology.
    Topology,
    /// This many to each node in turn.
    Turns(u32),
    /// For each task, its node's place in the step.
    Listed(Vec<usize>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeGrant {
    pub name: String,
    /// The node's place in the job's node list, before any node left it.
    pub job_node: usize,
    pub tasks: u32,
    /// As accounting shows them.
    pub cpus: u32,
    /// What the job has less for other steps, which counts a core's unused threads too.
    pub charged_cpus: u32,
    /// Only under `--cpus-per-gpu`, where it may differ between nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus_per_task: Option<u16>,
    /// The node's abstract cores, rising.
    pub cores: Vec<usize>,
    /// In MiB; 0 is none.
    pub memory_limit: u64,
    /// In MiB. A step that asks for no memory has the job's limit, and is charged none.
    pub charged_memory: u64,
    /// By the resource's place in the job's list of allocated GRES.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gres: BTreeMap<usize, GresGrant>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GresGrant {
    /// 0 for a resource that is not consumed.
    pub count: u64,
    /// The amount on each device, which is 1 unless the resource is shared.
    pub devices: BTreeMap<usize, u64>,
}

impl GrantKind {
    /// Whether the step has cores and memory of its own.
    pub(super) fn is_placed(self) -> bool {
        matches!(self, Self::Exclusive | Self::Overlapping)
    }
}

impl Grant {
    pub fn node_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.nodes.iter().map(|node| node.name.as_str())
    }

    /// The nodes as a host list.
    pub fn node_list(&self) -> String {
        slurmd_conf::HostList::from_names(self.node_names()).to_string()
    }

    pub fn task_count(&self) -> u32 {
        self.nodes.iter().fold(0, |sum, node| sum.saturating_add(node.tasks))
    }

    pub fn cpu_count(&self) -> u32 {
        self.nodes.iter().fold(0, |sum, node| sum.saturating_add(node.cpus))
    }

    /// As in `SLURM_STEP_RESV_PORTS`.
    pub fn reserved_ports(&self) -> Option<String> {
        (!self.ports.is_empty()).then(|| ranges::write(&self.ports))
    }
}

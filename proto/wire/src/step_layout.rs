//! Where a step's tasks run.

use crate::codec::{Codec, Layout, fields};
use crate::{Result, Runs, Text, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepLayout {
    /// A host list, in the order of `task_ids`.
    pub nodes: String,
    /// The version in which the step's nodes and its srun talk.
    pub version: Option<Version>,
    pub task_count: u32,
    /// Slurm's `SLURM_DIST_*` number.
    pub task_distribution: u32,
    /// For each of `nodes`, the global ids of its tasks.
    pub task_ids: Vec<Vec<u32>>,
    /// For each of `nodes`, where the CPUs per task differ between them; from 23.11.
    pub node_cpus_per_task: Runs<u16>,
    /// Signed [`NodeAddresses`](crate::NodeAddresses), in the message's version; from 23.11.
    pub net_cred: Option<Text>,
}

impl Layout for StepLayout {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; "s", nodes);
        let node_count = c.named("node_count", |c| c.count32(self.task_ids.len()))?;
        fields!(c, self;
            version, task_count, task_distribution,
            task_ids => |c, nodes| c.items(nodes, node_count),
            node_cpus_per_task since V23_11, net_cred since V23_11,
        );
        Ok(())
    }
}

/// After a 16-bit word that says whether there is one.
impl Layout for Option<StepLayout> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        match c.pass(u16::from(self.is_some()))? {
            0 => Ok(()),
            _ => c.value(self.get_or_insert_default()),
        }
    }
}

//! The CPUs and memory that a job was given.

use crate::codec::{Codec, Layout, fields};
use crate::{Bitmap, NodeShape, Result, Runs};

/// Whatever is "per node" follows the order of `nodes`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobResources {
    pub node_count: u32,
    pub cpu_count: u32,
    /// Where the search for the next step's nodes begins; from 24.11.
    pub next_step_node: u32,
    /// Slurm's `NODE_CR_*` number: how far the nodes are shared with other jobs.
    pub node_sharing: u32,
    /// A host list.
    pub nodes: String,
    /// Slurm's `WHOLE_NODE_*` bits.
    pub whole_node: u8,
    /// `NO_VAL16` when unset.
    pub threads_per_core: u16,
    /// The `SelectTypeParameters` that applied, as Slurm's `CR_*` bits.
    pub select_flags: u16,
    /// Per node, the CPUs that tasks may use, given `threads_per_core`.
    pub usable_cpus: Runs<u16>,
    /// Per node.
    pub cpus: Vec<u16>,
    pub cpus_used: Vec<u16>,
    /// Per node in MiB, or empty.
    pub memory: Vec<u64>,
    pub memory_used: Vec<u64>,
    /// Per node.
    pub node_shapes: Runs<NodeShape>,
    /// The abstract cores of all nodes, one node after the other.
    pub cores: Option<Bitmap>,
    pub cores_used: Option<Bitmap>,
    /// The nodes by their place in the controller's table; up to 25.11.
    pub node_bitmap: Option<Bitmap>,
    /// Empty, or per node its rank in the topology; from 26.05.
    pub node_ranks: Vec<u32>,
}

/// A node count of `NO_VAL` stands for none.
impl Layout for Option<JobResources> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let node_count = c.pass(self.as_ref().map(|resources| resources.node_count))?;
        let Some(node_count) = node_count else { return Ok(()) };
        let resources = self.get_or_insert_default();
        resources.node_count = node_count;
        fields!(c, resources;
            cpu_count, next_step_node since V24_11, node_sharing, nodes, whole_node,
            threads_per_core, select_flags, usable_cpus => Codec::repeats_then_values, cpus,
            cpus_used, memory, memory_used, node_shapes => Codec::sockets_then_cores, cores,
            cores_used, node_bitmap until V25_11, node_ranks since V26_05,
        );
        Ok(())
    }
}

impl Codec<'_> {
    pub(super) fn repeats_then_values(&mut self, runs: &mut Runs<u16>) -> Result<()> {
        let (mut values, mut repeats): (Vec<u16>, Vec<u32>) = runs.0.iter().copied().unzip();
        self.value(&mut repeats)?;
        self.array_of(&mut values, repeats.len())?;
        runs.0 = values.into_iter().zip(repeats).collect();
        Ok(())
    }

    fn sockets_then_cores(&mut self, shapes: &mut Runs<NodeShape>) -> Result<()> {
        let mut sockets: Vec<u16> = shapes.0.iter().map(|(shape, _)| shape.sockets).collect();
        let cores = shapes.0.iter().map(|&(shape, repeats)| (shape.cores_per_socket, repeats));
        let mut cores = Runs(cores.collect());
        self.value(&mut sockets)?;
        self.value(&mut cores)?;
        self.expect(sockets.len() as u64, cores.0.len() as u64)?;
        shapes.0 = (sockets.into_iter().zip(cores.0))
            .map(|(sockets, (cores_per_socket, repeats))| {
                (NodeShape { sockets, cores_per_socket }, repeats)
            })
            .collect();
        Ok(())
    }
}

//! The CPUs that a credential grants on this node.

use slurmd_launch::{Host, LaunchError, core_bits, locate};
use slurmd_wire::{Bitmap, CORE_SPEC_THREAD, Credential};

use crate::topology::Grid;
use crate::{IdSet, Topology};

/// What a cpuset confines a job and one of its steps to, in the kernel's numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub job_cpus: IdSet,
    pub step_cpus: IdSet,
    /// All that have memory: Slurm does not allocate them.
    pub memory_nodes: IdSet,
    /// Abstract.
    pub(crate) step_cores: IdSet,
    /// `--core-spec` or `--thread-spec`, as on the wire.
    pub(crate) core_spec: Option<u16>,
}

/// This node's abstract cores in one of the credential's bitmaps, if it has any.
pub fn own_cores(host: &Host, credential: &Credential, bitmap: Option<&Bitmap>) -> Option<IdSet> {
    cores_at(credential, bitmap, locate(host, &credential.job_nodes, "job's host list").ok()?.1)
}

fn cores_at(credential: &Credential, bitmap: Option<&Bitmap>, job_index: u32) -> Option<IdSet> {
    let (bitmap, bits) = core_bits(credential, bitmap, job_index)?;
    let first = bits.start;
    let cores: IdSet = bits.filter(|&bit| bitmap.get(bit)).map(|bit| bit - first).collect();
    Some(cores).filter(|cores| !cores.is_empty())
}

impl Allocation {
    /// Takes the credential of any kind of step. Those of batch and extern steps grant the whole job's.
    pub fn new(
        host: &Host,
        topology: &Topology,
        credential: &Credential,
    ) -> Result<Self, LaunchError> {
        let (_, job_index) = locate(host, &credential.job_nodes, "job's host list")?;
        let cores = |bitmap| cores_at(credential, bitmap, job_index);
        let job_cores = cores(credential.job_cores.as_ref());
        let job_cores = job_cores.ok_or(LaunchError::Incomplete("cores"))?;
        // A step that counts no CPUs runs anywhere in its job.
        let step_cores = cores(credential.step_cores.as_ref()).unwrap_or_else(|| job_cores.clone());
        Ok(Self {
            job_cpus: topology.cpus_of_cores(&job_cores),
            step_cpus: topology.cpus_of_cores(&step_cores),
            memory_nodes: topology.memory_nodes(),
            step_cores,
            core_spec: credential.core_spec,
        })
    }

    /// The number that `--thread-spec` gave.
    pub(crate) fn spared_threads(&self) -> usize {
        let threads = self.core_spec.filter(|spec| spec & CORE_SPEC_THREAD != 0);
        threads.map_or(0, |spec| (spec & !CORE_SPEC_THREAD).into())
    }

    /// The abstract CPUs that are dealt out to tasks.
    pub(crate) fn bindable(&self, topology: &Topology) -> IdSet {
        let spared = self.spare(topology, Grid::of(topology.registered), 0);
        &topology.threads_of(&self.step_cores) - &spared
    }

    /// The abstract CPUs that tasks may share. Here stock applies `--thread-spec` a second time, passing
    /// over the first thread of each core and the first core of each socket.
    pub(crate) fn shareable(&self, topology: &Topology) -> IdSet {
        &self.bindable(topology) - &self.spare(topology, topology.grid, 1)
    }

    /// `--thread-spec` takes the last thread of every core before it takes a second from any.
    fn spare(&self, topology: &Topology, grid: Grid, lowest: usize) -> IdSet {
        let threads = (lowest..grid.threads).rev().flat_map(|thread| {
            let cores = grid.cores_across_sockets().filter(move |core| core % grid.cores >= lowest);
            cores.rev().map(move |core| core * grid.threads + thread)
        });
        threads.take(self.spared_threads()).map(|cpu| cpu % topology.size()).collect()
    }
}

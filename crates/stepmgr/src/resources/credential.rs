//! A grant in Slurm's terms, for srun and the nodes.

use std::collections::BTreeSet;

use slurmd_wire::records::{JobDetails, PartitionRecord};
use slurmd_wire::{
    Bitmap, Credential, Identity, JobGres, NO_VAL16, Runs, StepGres, StepId, StepLayout, Version,
};

use super::allocation::{NOT_CONSUMED, WHOLE_NODE};
use super::grant::{Grant, GrantKind};
use super::{Resources, tasks};

fn runs<T: Copy + PartialEq>(values: impl IntoIterator<Item = T>) -> Runs<T> {
    let mut runs: Vec<(T, u32)> = Vec::new();
    for value in values {
        match runs.last_mut() {
            Some((last, repeats)) if *last == value => *repeats += 1,
            _ => runs.push((value, 1)),
        }
    }
    Runs(runs)
}

impl Resources {
    /// The newest version, up to srun's, that all of a step's nodes speak.
    pub fn version(&self, grant: &Grant, of_srun: Version) -> Version {
        let nodes = grant.nodes.iter().filter_map(|given| self.job.nodes.get(given.job_node));
        nodes.filter_map(|node| node.version).fold(of_srun, Version::min)
    }

    /// The [`CpuBindFlags`](slurmd_wire::CpuBindFlags) for a step that asks for no binding.
    pub fn default_cpu_bind(&self, grant: &Grant) -> u32 {
        let job = &self.job;
        if grant.kind.is_placed() { job.default_binding } else { job.own_binding }.bits().into()
    }

    /// Without the addresses of dynamic nodes, which must be signed.
    pub fn layout(&self, grant: &Grant, version: Version) -> StepLayout {
        let varies = grant.nodes.iter().any(|node| node.cpus_per_task.is_some());
        let cpus_per_task = grant.nodes.iter().map(|node| node.cpus_per_task.unwrap_or(0));
        StepLayout {
            nodes: grant.node_list(),
            version: Some(version),
            task_count: grant.task_count(),
            task_distribution: grant.distribution,
            task_ids: tasks::task_ids(grant, &self.job),
            node_cpus_per_task: runs(cpus_per_task.filter(|_| varies)),
            ..StepLayout::default()
        }
    }

    /// The job's record has no node addresses and no name of a QOS, so those are left empty.
    pub fn credential(
        &self,
        grant: &Grant,
        step_id: StepId,
        identity: Identity,
        created: i64,
    ) -> Credential {
        let mut credential = Credential { step_id, identity, created, ..self.of_job.clone() };
        credential.step_nodes = grant.node_list();
        if !grant.kind.is_placed() {
            credential.step_cores.clone_from(&credential.job_cores);
            return credential;
        }
        let cores = grant.nodes.iter().flat_map(|given| {
            let first = self.job.nodes.get(given.job_node).map_or(usize::MAX, |n| n.first_core);
            given.cores.iter().map(move |core| first.saturating_add(*core))
        });
        credential.step_cores = Some(Bitmap::new(credential.total_cores as usize, cores));
        credential.step_memory = runs(grant.nodes.iter().map(|node| node.memory_limit));
        let pools: BTreeSet<usize> =
            grant.nodes.iter().flat_map(|n| n.gres.keys().copied()).collect();
        let pools = pools.into_iter().filter_map(|at| Some((at, self.records.job.gres.get(at)?)));
        credential.step_gres = pools.map(|(at, of_job)| step_gres(grant, at, of_job)).collect();
        credential
    }

    /// The part that all of the job's credentials share. A node that has left stays in its lists.
    pub(super) fn job_credential(&self) -> Credential {
        let job = &self.records.job;
        let (Some(details), Some(resources)) = (&job.details, &job.resources) else {
            return Credential::default();
        };
        let partition = &self.records.partition;
        let without_steps = |gres: &JobGres| JobGres {
            step_devices: Vec::new(),
            step_counts: Vec::new(),
            step_shares: Vec::new(),
            ..gres.clone()
        };
        let memory = self.job.nodes.iter().map(|node| node.memory);
        let core_count = resources.cores.as_ref().map_or(0, Bitmap::len);
        let (exclusive, oversubscribe) = match self.release.script_exclusive_variable {
            true => (exclusive(details, partition), oversubscribe(details, partition)),
            false => (0, sharing(details, partition)),
        };
        Credential {
            job_nodes: resources.nodes.clone(),
            job_node_count: resources.node_count,
            job_task_count: details.task_count,
            node_shapes: resources.node_shapes.clone(),
            total_cores: u32::try_from(core_count).unwrap_or(u32::MAX),
            job_cores: resources.cores.clone(),
            job_cpus: resources.usable_cpus.clone(),
            core_spec: details.core_spec,
            job_memory: runs(memory.filter(|_| !resources.memory.is_empty())),
            job_gres: job.gres.iter().map(without_steps).collect(),
            account: job.account.clone(),
            comment: job.comment.clone(),
            constraints: details.constraints().cloned(),
            extra: job.extra.clone(),
            licenses: job.licenses.clone(),
            partition: partition.name.clone(),
            reservation: job.reservation.clone(),
            selinux_context: job.selinux_context.clone(),
            start_time: job.start_time,
            end_time: job.end_time,
            exclusive,
            oversubscribe,
            restart_count: job.restart_count,
            stdin: details.stdin.clone(),
            stdout: details.stdout.clone(),
            stderr: details.stderr.clone(),
            x11: details.x11,
            ..Credential::default()
        }
    }

    /// The batch step, which has all that the job has on its first node.
    pub fn batch_grant(&self) -> Grant {
        self.job.unplaced(GrantKind::Batch, [self.job.batch_node], self.cursors)
    }

    pub fn extern_grant(&self) -> Grant {
        self.job.unplaced(GrantKind::Extern, self.job.present_nodes(), self.cursors)
    }
}

fn step_gres(grant: &Grant, pool: usize, of_job: &JobGres) -> StepGres {
    let mut gres =
        StepGres { id: of_job.id, type_name: of_job.type_name.clone(), ..StepGres::default() };
    let count = of_job.counts.len();
    let given = || {
        let nodes = grant.nodes.iter().filter(|node| node.job_node < count);
        nodes.filter_map(|node| Some((node.job_node, node.gres.get(&pool)?)))
    };
    if given().all(|(_, given)| given.count == 0) {
        return StepGres { total: NOT_CONSUMED, ..gres };
    }
    gres.node_count = of_job.node_count;
    gres.nodes_in_use = Some(Bitmap::new(count, given().map(|(node, _)| node)));
    gres.counts = vec![0; count];
    for (node, given) in given() {
        gres.total = gres.total.saturating_add(given.count);
        gres.counts[node] = given.count;
        let Some(Some(of_node)) = of_job.devices.get(node) else { continue };
        gres.devices.resize(count, None);
        gres.devices[node] = Some(Bitmap::new(of_node.len(), given.devices.keys().copied()));
        if of_job.shares.get(node).is_some_and(|shares| !shares.is_empty()) {
            let share = |device| given.devices.get(&device).copied().unwrap_or(0);
            gres.shares.resize(count, Vec::new());
            gres.shares[node] = (0..of_node.len()).map(share).collect();
        }
    }
    gres
}

const OVERSUBSCRIBED: u8 = 1;
const SHARING_UNSET: u8 = 0xfe;
const WHOLE_FOR_USER: u8 = 0x02;
const WHOLE_FOR_MCS: u8 = 0x04;
const WHOLE_TOPOLOGY: u8 = 0x08;
const PARTITION_FOR_USER: u32 = 1 << 6;
const PARTITION_TOPOLOGY: u32 = 1 << 16;
const FORCED: u16 = 0x8000;

/// The value of the first rule that applies.
fn first_of<const N: usize>(rules: [(bool, u16); N]) -> Option<u16> {
    rules.into_iter().find_map(|(applies, value)| applies.then_some(value))
}

/// Up to 25.11, `OverSubscribe`: 0 is `NO`, then come `YES`, `USER`, `MCS` and `TOPO`.
fn sharing(job: &JobDetails, partition: &PartitionRecord) -> u16 {
    first_of([
        (job.share == OVERSUBSCRIBED, 1),
        (job.share == 0 || job.whole_node & WHOLE_NODE != 0, 0),
        (job.whole_node & WHOLE_FOR_USER != 0, 2),
        (job.whole_node & WHOLE_FOR_MCS != 0, 3),
        (job.whole_node & WHOLE_TOPOLOGY != 0 || partition.flags & PARTITION_TOPOLOGY != 0, 4),
        (partition.flags & PARTITION_FOR_USER != 0, 2),
        (partition.max_share > FORCED + 1, 1),
        (partition.max_share == 0, 0),
    ])
    .unwrap_or(NO_VAL16)
}

/// `OverSubscribe`: 0 is `NO`, then come `YES` and `OK`.
fn oversubscribe(job: &JobDetails, partition: &PartitionRecord) -> u16 {
    let may_share = job.share == SHARING_UNSET && partition.max_share > 1;
    first_of([(job.share == OVERSUBSCRIBED, 1), (may_share, 2)]).unwrap_or(0)
}

/// `Exclusive`: 0 is `NO`, then come `NODE`, `USER`, `MCS` and `TOPO`.
fn exclusive(job: &JobDetails, partition: &PartitionRecord) -> u16 {
    let by_topology = partition.flags & PARTITION_TOPOLOGY != 0;
    first_of([
        (job.share == OVERSUBSCRIBED, 0),
        (job.whole_node & WHOLE_TOPOLOGY != 0, 4),
        (job.whole_node & WHOLE_NODE != 0, if by_topology { 4 } else { 1 }),
        (job.whole_node & WHOLE_FOR_USER != 0, 2),
        (job.whole_node & WHOLE_FOR_MCS != 0, 3),
        (by_topology, 4),
        (partition.flags & PARTITION_FOR_USER != 0, 2),
        (partition.max_share == 0, 1),
    ])
    .unwrap_or(0)
}

//! This node's part of a step, checked against the credential.

use std::collections::HashSet;
use std::ops::Range;

use slurmd_conf::HostList;
use slurmd_wire::{Bitmap, Credential, LaunchFlags, LaunchTasks};

use crate::{Host, LaunchError, TreePosition};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    /// In the step's host list. It selects tasks and srun's ports.
    pub node_index: u32,
    /// The tasks' numbers within the step, without any heterogeneous offset.
    pub task_ids: Vec<u32>,
    pub cpus: u32,
    /// On this node. Under `--cpus-per-gpu` the nodes differ.
    pub cpus_per_task: u16,
    /// 0 is unlimited, as in `step_memory_mb`.
    pub job_memory_mb: u64,
    pub step_memory_mb: u64,
    /// In the job's host list. `None` under `--no-allocate`, as is `tree`.
    pub job_node_index: Option<u32>,
    pub tree: Option<TreePosition>,
    /// The node with the rank `tree.parent`.
    pub parent_node: Option<String>,
}

impl Slice {
    /// The caller must have checked the credential, and that only a privileged user sets `NO_ALLOC`.
    pub fn new(host: &Host, launch: &LaunchTasks) -> Result<Self, LaunchError> {
        let (nodes, node_index) = locate(host, &launch.nodes, "request's host list")?;
        let mut slice = Self {
            node_index,
            task_ids: own_tasks(launch, nodes.len(), node_index)?,
            cpus: launch.node_cpus.into(),
            cpus_per_task: launch
                .node_cpus_per_task
                .get(node_index as usize)
                .unwrap_or(launch.cpus_per_task),
            job_memory_mb: 0,
            step_memory_mb: 0,
            job_node_index: None,
            tree: None,
            parent_node: None,
        };
        if launch.flags.contains(LaunchFlags::NO_ALLOC) {
            return Ok(slice);
        }

        check_claims(launch)?;
        let credential = &launch.credential;
        let (step_nodes, rank) = locate(host, &credential.step_nodes, "step's host list")?;
        let (_, job_index) = locate(host, &credential.job_nodes, "job's host list")?;
        slice.job_node_index = Some(job_index);
        slice.cpus = step_cpus(credential, job_index, host.cpus)?;
        slice.job_memory_mb = credential.job_memory.get(job_index as usize).unwrap_or(0);
        let step_memory =
            credential.step_memory.get(rank as usize).filter(|&megabytes| megabytes > 0);
        slice.step_memory_mb = step_memory.unwrap_or(slice.job_memory_mb);
        slice.tree =
            u32::try_from(step_nodes.len()).ok().and_then(|size| TreePosition::new(rank, size));
        slice.parent_node = slice.tree.and_then(|tree| step_nodes.get(tree.parent? as usize));
        Ok(slice)
    }
}

/// The hosts in `text`, and this node's place among them. `list` names them in an error.
pub fn locate(host: &Host, text: &str, list: &'static str) -> Result<(HostList, u32), LaunchError> {
    let nodes = HostList::parse(text).map_err(|source| LaunchError::HostList { list, source })?;
    match nodes.position(host.node).and_then(|index| u32::try_from(index).ok()) {
        Some(index) => Ok((nodes, index)),
        None => Err(LaunchError::NotListed { node: host.node.to_owned(), list }),
    }
}

fn own_tasks(launch: &LaunchTasks, nodes: usize, index: u32) -> Result<Vec<u32>, LaunchError> {
    if launch.task_ids.len() != nodes {
        return Err(LaunchError::NodeCount {
            what: "tasks",
            given: launch.task_ids.len() as u64,
            nodes,
        });
    }
    let tasks = launch.task_ids.get(index as usize).filter(|tasks| !tasks.is_empty());
    let tasks = tasks.ok_or(LaunchError::NoTasks)?;
    let mut seen = HashSet::new();
    for &task in tasks {
        if task >= launch.task_count {
            return Err(LaunchError::TaskOutOfRange { task, count: launch.task_count });
        }
        if !seen.insert(task) {
            return Err(LaunchError::RepeatedTask(task));
        }
    }
    Ok(tasks.clone())
}

fn check_claims(launch: &LaunchTasks) -> Result<(), LaunchError> {
    let (requested, granted) = (launch.step_id, launch.credential.step_id);
    // With another component, a used credential would pass for a new one.
    if requested.without_sluid() != granted.without_sluid() || !requested.same_job(granted) {
        return Err(LaunchError::WrongStep { requested, granted });
    }
    let Some(claim) = &launch.claimed_user else { return Ok(()) };
    let user = launch.identity();
    for (kind, claimed, granted) in [("uid", claim.uid, user.uid), ("gid", claim.gid, user.gid)] {
        if claimed != granted {
            return Err(LaunchError::WrongUser { kind, claimed, granted });
        }
    }
    Ok(())
}

/// This node's bits in one of the credential's core bitmaps. Never an empty range.
pub fn core_bits<'a>(
    credential: &Credential,
    bitmap: Option<&'a Bitmap>,
    job_index: u32,
) -> Option<(&'a Bitmap, Range<usize>)> {
    let (mut first, mut earlier) = (0usize, job_index);
    for &(shape, repeats) in &credential.node_shapes.0 {
        let cores = usize::from(shape.sockets) * usize::from(shape.cores_per_socket);
        first = first.checked_add(cores.checked_mul(repeats.min(earlier) as usize)?)?;
        if earlier < repeats {
            let (bitmap, end) = (bitmap?, first.checked_add(cores)?);
            let is_covered =
                cores > 0 && end <= bitmap.len() && job_index < credential.job_node_count;
            return is_covered.then_some((bitmap, first..end));
        }
        earlier -= repeats;
    }
    None
}

/// The step's cores on this node, times the CPUs that a core counts for here.
fn step_cpus(credential: &Credential, job_index: u32, node_cpus: u16) -> Result<u32, LaunchError> {
    let own = core_bits(credential, credential.step_cores.as_ref(), job_index);
    let (bitmap, bits) = own.ok_or(LaunchError::Incomplete("cores"))?;
    let cpus_per_core = (usize::from(node_cpus) / bits.len()).max(1);
    let cores = bits.filter(|&bit| bitmap.get(bit)).count();
    Ok(u32::try_from(cores.max(1) * cpus_per_core).unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use slurmd_wire::{ClaimedUser, Runs};

    use super::*;
    use crate::testing::{config, host, step_launch};

    fn slice(change: impl FnOnce(&mut LaunchTasks)) -> Result<Slice, String> {
        let mut launch = step_launch();
        change(&mut launch);
        Slice::new(&host(&config(""), "24.11"), &launch).map_err(|error| error.to_string())
    }

    #[test]
    fn the_job_and_the_step_number_their_nodes_apart() {
        let found = slice(|_| {}).unwrap();
        assert_eq!(
            (found.node_index, found.job_node_index, found.task_ids),
            (1, Some(2), vec![1, 3])
        );
        assert_eq!((found.cpus, found.job_memory_mb, found.step_memory_mb), (6, 800, 60));
        let whole = slice(|launch| launch.credential.content.step_memory = Runs::default());
        assert_eq!(whole.unwrap().step_memory_mb, 800);
    }

    #[test]
    fn the_parent_comes_from_the_signed_list() {
        let found =
            slice(|launch| launch.credential.content.step_nodes = "m[1-4],n[1-9]".into()).unwrap();
        assert_eq!((found.tree.unwrap().rank, found.parent_node.as_deref()), (6, Some("m2")));
    }

    #[test]
    fn an_unallocated_step_needs_no_credential() {
        let found = slice(|launch| {
            launch.flags |= LaunchFlags::NO_ALLOC;
            launch.credential = Default::default();
        });
        assert_eq!(found.map(|found| (found.task_ids, found.tree)), Ok((vec![1, 3], None)));
    }

    #[test]
    fn contradictions_are_named() {
        type Change = fn(&mut LaunchTasks);
        let cases: [(Change, &str); 11] = [
            (|l| l.nodes = "n[1-2]".into(), "node n3 is not in the request's host list"),
            (|l| l.nodes = "n[2-".into(), "the request's host list cannot be read"),
            (|l| l.nodes = "n[1-3]".into(), "tasks for 2 nodes, but its host list names 3"),
            (|l| l.task_ids[1].clear(), "no task for this node"),
            (|l| l.task_ids[1][0] = 4, "task 4, but the step has only 4 tasks"),
            (|l| l.task_ids[1][0] = 3, "task 3 twice"),
            (|l| l.step_id.het_component = Some(1), "but its credential is for 7.2"),
            (|l| l.step_id.step = 5, "for step 7.5, but its credential is for 7.2"),
            (
                |l| l.claimed_user = Some(ClaimedUser::default()),
                "for uid 0, but its credential is for 1000",
            ),
            (|l| l.credential.content.step_nodes = "n2".into(), "not in the step's host list"),
            (
                |l| l.credential.content.step_cores = Some(Bitmap::new(9, [])),
                "no cores for this node",
            ),
        ];
        for (change, expected) in cases {
            let message = slice(change).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}

//! `SLURM_TASKS_PER_NODE` of a batch job: how a plain `srun` would spread the job's tasks.

use std::collections::BTreeMap;

use slurmd_conf::HostList;

use crate::environment::format_runs;

const MOST_TASKS_ON_A_NODE: usize = u16::MAX as usize;

/// `slots` is the number of tasks that fit on each node. `pack` fills nodes one by one.
pub(crate) fn spread(tasks: u32, slots: &[u32], pack: bool) -> Vec<u32> {
    let mut counts = vec![0; slots.len()];
    let mut left = tasks;
    // Each node in turn takes tasks until it has `limit` of them.
    let mut deal = |counts: &mut [u32], limit: &dyn Fn(u32) -> u32| {
        for (count, &slots) in counts.iter_mut().zip(slots) {
            let taken = limit(slots.max(1)).saturating_sub(*count).min(left);
            *count += taken;
            left -= taken;
        }
    };
    if pack {
        deal(&mut counts, &|_| 1);
        deal(&mut counts, &|slots| slots);
    } else {
        for round in 1..=slots.iter().copied().max().unwrap_or(0).clamp(1, tasks.max(1)) {
            deal(&mut counts, &|slots| slots.min(round));
        }
    }
    let nodes = u32::try_from(counts.len()).unwrap_or(u32::MAX);
    for (node, count) in (0..).zip(&mut counts) {
        *count += left / nodes + u32::from(node < left % nodes);
    }
    counts
}

/// For `--distribution=arbitrary`, which names a host for each task: the counts in host order.
/// The list is the user's word, and `None` means that it cannot be for a job of so few `nodes`.
pub(crate) fn tally(hosts: &HostList, nodes: usize) -> Option<Vec<u32>> {
    if hosts.len() > nodes.saturating_mul(MOST_TASKS_ON_A_NODE) {
        return None;
    }
    let mut counts = BTreeMap::<_, u32>::new();
    for host in hosts.iter() {
        let stem = host.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
        *counts.entry((stem, host.len(), host)).or_default() += 1;
        if counts.len() > nodes {
            return None;
        }
    }
    Some(counts.into_values().collect())
}

pub(crate) fn format_counts(counts: &[u32]) -> String {
    let runs = counts.chunk_by(|a, b| a == b);
    format_runs(runs.filter_map(|run| Some((u64::from(*run.first()?), run.len() as u64))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_are_dealt_out_or_packed() {
        assert_eq!(spread(7, &[4, 1, 4], false), [3, 1, 3]);
        assert_eq!(spread(7, &[4, 1, 4], true), [4, 1, 2]);
        assert_eq!(spread(1, &[4, 4], false), [1, 0]);
    }

    #[test]
    fn tasks_beyond_the_slots_are_shared_evenly() {
        assert_eq!(spread(9, &[2, 0], false), [5, 4]);
        assert_eq!(spread(u32::MAX, &[1, 1], true), [1 << 31, (1 << 31) - 1]);
        assert_eq!(spread(3, &[], false), [0u32; 0]);
    }

    fn tallied(list: &str, nodes: usize) -> Option<String> {
        tally(&list.parse().unwrap(), nodes).map(|counts| format_counts(&counts))
    }

    #[test]
    fn named_hosts_are_counted_in_numeric_order() {
        assert_eq!(tallied("n10,n2,n10,n9", 3).unwrap(), "1(x2),2");
    }

    #[test]
    fn a_list_with_more_hosts_or_tasks_than_the_job_can_have_is_not_counted() {
        assert_eq!(tallied("n[1-4]", 3), None);
        assert_eq!(tallied("a[1-1000]b[1-1000]", 100), None);
        let repeats = |times| format!("n{}", "[1,1]".repeat(times));
        assert_eq!(tallied(&repeats(10), 1).unwrap(), "1024");
        assert_eq!(tallied(&repeats(20), 1), None);
    }
}

//! Reading time, CPU and memory inside the sandbox.

use std::fs;

use slurmd_tests::{out, processes, read};

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median seconds that alice's command takes, by her shell's clock.
pub fn seconds(runs: u32, command: &str) -> f64 {
    let times = out(&format!(
        "for run in $(seq {runs}); do
            start=${{EPOCHREALTIME/.}}
            {{ {command}; }} >&2 || exit
            echo $((${{EPOCHREALTIME/.}} - start))
        done"
    ));
    median(times.lines().flat_map(str::parse::<f64>)) / 1e6
}

/// The CPU seconds of these slurmds, and of all that they started and that has ended. Stock leaves
/// its slurmstepds to process 1.
pub fn node_cpu(slurmds: &[i32]) -> f64 {
    let ticks = |pid: i32, fields: std::ops::Range<usize>| -> f64 {
        let stat = read(format!("/proc/{pid}/stat"));
        let after_name: Vec<_> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
        after_name[fields].iter().flat_map(|field| field.parse::<f64>()).sum()
    };
    let (own_and_children, children) = (11..15, 13..15);
    let slurmds: f64 = slurmds.iter().map(|pid| ticks(*pid, own_and_children.clone())).sum();
    (slurmds + ticks(1, children)) / rustix::param::clock_ticks_per_second() as f64
}

pub fn stepds() -> Vec<i32> {
    processes("slurmstepd").iter().map(|stepd| stepd.pid).collect()
}

/// The mean of one line of `smaps_rollup`, in KiB.
pub fn memory(pids: &[i32], key: &str) -> f64 {
    let each = pids.iter().map(|pid| value(&format!("/proc/{pid}/smaps_rollup"), key));
    each.sum::<f64>() / pids.len() as f64
}

/// The folders in /proc of the processes' threads.
pub fn threads(pids: &[i32]) -> Vec<String> {
    let entries = pids.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
    entries.flatten().flatten().map(|entry| entry.path().display().to_string()).collect()
}

pub fn wake_ups(pids: &[i32]) -> f64 {
    let of = |thread: &String| value(&format!("{thread}/status"), "voluntary_ctxt_switches");
    threads(pids).iter().map(of).sum()
}

fn value(file: &str, key: &str) -> f64 {
    let number = |line: &str| {
        line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok()
    };
    read(file).lines().find_map(number).unwrap_or_default()
}

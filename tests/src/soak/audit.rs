//! What must hold of the nodes, during the faults and after them.

use std::time::{Duration, Instant};

use super::site::Site;
use crate::*;

/// The controller repeats an order that a node has missed within a minute and a half.
const TIME_TO_SETTLE: Duration = Duration::from_secs(180);
const TIME_TO_REMIND: Duration = Duration::from_secs(4);
/// A node remembers an aborted job for 15 minutes, and any other for less.
const MINUTES_OF_A_RECORD: u32 = 16;

/// The logs' lines about a job, among the faults of that time.
pub fn story(job: &str) -> String {
    root(&format!(
        r"cd {LOGS}; grep -E 'soak|([Jj]ob[= ]|JobId=){job}\b' *.log | sort -t[ -k2 | cut -c-200 |
            grep -v -B2 -A1 soak: | tail -n 70; cat ~alice/errors/{job}; true"
    ))
}

/// A full spool is the one good reason to drain, and it has been mended.
pub fn resume_if_only_full() {
    for line in run("sinfo -h -N -t drain,down -o '%N %E'").stdout.lines() {
        let (node, reason) = line.split_once(' ').expect("a node and a reason");
        let errors = || {
            root(&format!(
                "cd {LOGS}; grep -E 'soak|error|warning' {node}.log faults.log | sort -t[ -k2 | tail -n 40"
            ))
        };
        let is_full = reason.contains("SlurmdSpoolDir is full") || reason.contains("No space left");
        assert!(is_full, "healthy {node} is out: {reason}\n{}", errors());
        let _ = sh(&format!("scontrol update node={node} state=resume")).user("root").run();
    }
}

/// Waits for the end of every job.
pub fn settle(site: &Site, hurry: bool) {
    let (started, mut reminded) = (Instant::now(), Instant::now());
    loop {
        resume_if_only_full();
        let queue = out("squeue -h -o '%i %T %N %r'");
        if queue.is_empty() {
            return site.cluster.wait_idle();
        }
        let stories = || queue.lines().take(3).filter_map(|line| line.split(' ').next()).map(story);
        assert!(
            started.elapsed() < TIME_TO_SETTLE,
            "these jobs are stranded:\n{queue}\n{}",
            stories().collect::<Vec<_>>().join("\n\n")
        );
        // A controller that starts repeats those orders at once.
        if hurry
            && reminded.elapsed() > TIME_TO_REMIND
            && queue.lines().all(|job| !job.contains("RUNNING"))
        {
            site.cluster.stop_controller(Signal::TERM);
            site.start_controller();
            reminded = Instant::now();
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

pub fn nothing_is_left(site: &Site) {
    site.cluster.wait_no_steps();
    assert_eq!(processes("sleep"), []);
    until_eq(job_cgroups, [""; 0]);
    let kept = format!(
        "-name cred_state -o -name timeline -o -name reserve -o -name 'slurmd-rs.n?' -o -name '*.node' -o -name '*.job' -mmin -{MINUTES_OF_A_RECORD}"
    );
    let find = format!("find /var/lib/slurm/n? -mindepth 1 ! \\( {kept} \\)");
    until_eq(|| sh(&find).user("root").run().stdout, "");
}

//! What must hold of the nodes, during the faults and after them.

use std::time::{Duration, Instant};

use super::drains::Drains;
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

/// Waits for the end of every job, and for every node to be back.
pub fn settle(site: &Site, drains: &Drains, hurry: bool) {
    let (started, mut reminded) = (Instant::now(), Instant::now());
    loop {
        let all_serve = drains.review();
        let queue = out("squeue -h -o '%i %T %N %r'");
        if queue.is_empty() && all_serve {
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

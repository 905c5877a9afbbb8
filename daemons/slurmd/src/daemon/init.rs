//! What falls to slurmd as process 1 of a container, besides the reaping that it always does.

use std::time::{Duration, Instant};

use nix::libc::{SIGCONT, SIGSTOP, SIGTERM};
use slurmd_sys::processes::{self, Status};
use tracing::info;

const POLL: Duration = Duration::from_millis(50);

pub fn is_process_one() -> bool {
    std::process::id() == 1
}

/// The kernel kills every other process when this one ends, so they first get SIGTERM and `grace`.
///
/// It blocks, and stops the slurmstepds, so that nothing reports these deaths as the jobs' own:
/// the controller requeues a job that has vanished, but not one that has failed.
pub fn pass_on_stop(grace: Duration) {
    let is_stepd = |process: &Status| process.name.starts_with("slurmstepd");
    let (stepds, others): (Vec<_>, Vec<_>) =
        processes::descendants(1, &[]).into_iter().partition(is_stepd);
    if others.is_empty() {
        return;
    }
    info!("passing SIGTERM on to {} processes, which have {grace:?} to end", others.len());
    slurmd_log::flush();
    for (group, signal) in [(&stepds, SIGSTOP), (&others, SIGTERM), (&others, SIGCONT)] {
        group.iter().for_each(|process| _ = processes::signal(process.pid, signal));
    }
    let began = Instant::now();
    let lives = |process: &Status| Status::of(process.pid).is_some_and(|now| now.is_alive());
    while others.iter().any(lives) && began.elapsed() < grace {
        std::thread::sleep(POLL);
    }
}

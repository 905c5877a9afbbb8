//! Holding SIGKILL back while a core file is written, since it would cut the file off.

use std::time::Duration;

use slurmd_sys::processes::{bytes_written, is_dumping_core};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::waiting::{self, Awaited};

/// The kernel announces no end of a dump.
const POLL: Duration = Duration::from_millis(100);

/// Returns once none of `pids` dumps core. The others must live as long, since the death of a
/// parent can kill a process too.
///
/// So that no job can stay for ever, a dump counts only if it begins within `patience`, and only
/// until it has not grown for as long.
pub async fn outlast(pids: impl Fn() -> Vec<u32>, patience: Duration) {
    let dumping =
        |pids: Vec<u32>| Vec::from_iter(pids.into_iter().filter(|pid| is_dumping_core(*pid)));
    let mut dumps = dumping(pids());
    let Some(first) = dumps.first() else { return };
    info!("Deferring sending signal, processes in job are currently core dumping (pid {first})");
    let _waiting = waiting::on(Awaited::Files, "a core dump to be written");
    let start = Instant::now();
    let (mut sizes, mut grown) = (Vec::new(), start);
    while let Some(pid) = dumps.first() {
        let current = Vec::from_iter(dumps.iter().copied().map(bytes_written));
        if current != sizes {
            (sizes, grown) = (current, Instant::now());
        } else if grown.elapsed() > patience {
            let seconds = patience.as_secs();
            return warn!(
                "the core dump of pid {pid} has not grown for {seconds} s, and is cut off"
            );
        }
        sleep(POLL).await;
        dumps = dumping(if start.elapsed() < patience { pids() } else { dumps });
    }
}

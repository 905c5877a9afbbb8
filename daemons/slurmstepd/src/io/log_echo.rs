//! `--slurmd-debug`: the slurmstepd's log, for the user too.

use slurmd_release::debug_levels_line;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tracing::debug;

use crate::step::Step;

/// Slurm's log level.
const VERBOSE: u8 = 4;
/// More lines than this at once are dropped.
const MOST_UNSENT: usize = 1024;

pub fn begin(step: &'static Step) {
    let Some(level) = step.spec.log_echo else { return };
    let (sender, mut lines) = mpsc::channel(MOST_UNSENT);
    slurmd_log::echo(level, move |line| drop(sender.try_send(line.to_owned())));
    spawn_local(async move {
        while let Some(line) = lines.recv().await {
            write(step, &line);
        }
    });
    let (log, spec) = (&step.stepd.settings().log, &step.spec);
    say(step, || debug_levels_line(level, log.file_level, log.syslog_level));
    let (node, pid) = (&step.stepd.node, std::process::id());
    debug!("step {} on {node}: {} tasks, slurmstepd pid {pid}", step.id, spec.tasks.len());
    debug!(
        "uid {} runs {:?} in {:?}",
        spec.user.uid, spec.program.arguments, spec.program.directory
    );
}

/// One of stock's lines for `verbose` and above.
pub fn say(step: &'static Step, line: impl FnOnce() -> String) {
    if step.spec.log_echo >= Some(VERBOSE) {
        write(step, &line());
    }
}

fn write(step: &'static Step, line: &str) {
    let messages = &step.io.messages;
    messages.write([&messages.wording.lead(), line, "\n"].concat().as_bytes());
}

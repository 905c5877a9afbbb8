//! What the rarer options ask of a slurmstepd: its log for srun, locked memory, stopped tasks.

use std::sync::{Mutex, PoisonError};

use nix::libc::SIGCONT;
use slurmd_link::{MemoryLock, Reply};
use slurmd_release::debug_levels_line;
use slurmd_sys::{daemon, debugging, limits, processes};
use tokio::sync::Notify;
use tracing::{debug, error, info, warn};

use super::{Step, Wording};

/// Log lines on their way to the user. More than [`MOST_UNSENT`] bytes are dropped.
static UNSENT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static MORE_UNSENT: Notify = Notify::const_new();
const MOST_UNSENT: usize = 64 << 10;
/// Slurm's log level.
const VERBOSE: u8 = 4;

fn queue_for_user(wording: &Wording, line: &str) {
    let mut unsent = UNSENT.lock().unwrap_or_else(PoisonError::into_inner);
    if unsent.len() < MOST_UNSENT {
        unsent.extend([wording.lead().as_str(), line, "\n"].concat().bytes());
        MORE_UNSENT.notify_one();
    }
}

impl Step {
    pub(super) fn begin_options(&'static self) {
        if let Some(level) = self.spec.log_echo {
            let wording = &self.voice.wording;
            slurmd_log::echo(level, |line| queue_for_user(wording, line));
            let log = &self.stepd.settings().log;
            self.say_verbosely(|| debug_levels_line(level, log.file_level, log.syslog_level));
            let (node, pid) = (&self.stepd.node, std::process::id());
            debug!(
                "step {} on {node}: {} tasks, slurmstepd pid {pid}",
                self.id,
                self.spec.tasks.len()
            );
            let (user, program) = (&self.spec.user, &self.spec.program);
            debug!("uid {} runs {:?} in {:?}", user.uid, program.arguments, program.folder);
        }
        if let Some(extent) = self.spec.memory_lock {
            let lock = if extent == MemoryLock::All {
                daemon::lock_memory
            } else {
                daemon::lock_present_memory
            };
            lock().unwrap_or_else(|cause| warn!("cannot lock the slurmstepd's memory: {cause}"));
        }
        if let Some(refusal) = &self.spec.refusal {
            info!("the step is refused: {refusal}");
        }
    }

    /// One of stock's lines for `--slurmd-debug=verbose` and above.
    pub(super) fn say_verbosely(&self, line: impl FnOnce() -> String) {
        if self.spec.log_echo >= Some(VERBOSE) {
            queue_for_user(&self.voice.wording, &line());
        }
    }

    /// For `--slurmd-debug`, once there is a standard error.
    pub(super) fn keep_echoing_log(&'static self) {
        if self.spec.log_echo.is_some() {
            tokio::task::spawn_local(async {
                loop {
                    MORE_UNSENT.notified().await;
                    self.echo_log().await;
                }
            });
        }
    }

    /// Also waits for the lines that are already being written.
    pub(super) async fn echo_log(&self) {
        if self.spec.log_echo.is_some() {
            let lines = std::mem::take(&mut *UNSENT.lock().unwrap_or_else(PoisonError::into_inner));
            self.voice.write(lines).await;
        }
    }

    /// srun has its debugger attach as soon as it hears of the tasks.
    pub(super) async fn until_stopped_for_debugger(&self) {
        while self.stepd.children.is_any_due_to_stop() {
            self.stepd.children.next_exit().await;
        }
    }

    /// Starts the tasks that the debugger has left alone.
    pub(super) fn wake_from_debugger(&self) -> Reply {
        let tasks = self.tasks.borrow();
        let stopped = |task: &&super::TaskState| {
            self.spec.stops_for_debugger.is_some() && task.status.is_none()
        };
        for task in tasks.iter().filter(stopped).filter(|task| !debugging::has_tracer(task.pid)) {
            let _ = processes::signal(task.pid, SIGCONT);
        }
        Reply::Done
    }

    /// Under `--wait-for-children` a task lasts as long as anything that it started.
    pub(super) async fn outlast_children(&self, index: usize, status: u32) {
        let failed = status & 0x7f == 0 && status != 0;
        if self.spec.awaits_children.is_some_and(|after_failure| after_failure || !failed)
            && let Some(cgroups) = self.surroundings.tracker()
        {
            cgroups.task_emptied(index).await;
        }
    }

    /// `LaunchParameters=ulimit_pam_adopt`.
    pub(super) fn limit_adopted(&self, pid: u32) {
        for (name, value) in &self.spec.program.ceilings {
            limits::lower_for(pid, name, *value).unwrap_or_else(|cause| {
                error!("cannot set RLIMIT_{name} of process {pid}: {cause}")
            });
        }
    }
}

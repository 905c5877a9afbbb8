//! What slurmstepd writes to a job's standard error, in the words that scripts search for.

use std::path::Path;

use crate::Release;

/// What comes before `error: ` on each line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorPrefix {
    /// Printed as it is, such as `slurmstepd: `.
    Program(String),
    /// `[`, the time in `LogTimeFormat`, and `] `.
    Timestamp,
}

/// Why a job or step is being ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KillCause {
    Sigterm,
    Sigkill,
    /// `--kill-on-bad-exit` and the like: SIGTERM, then SIGKILL after `KillWait`.
    TaskFailure,
    TimeLimit,
    Preemption,
    Requeue,
    NodeFailure,
    /// Another part of the job failed.
    JobFailure,
}

/// Who named a task prolog or epilog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookOwner {
    Site,
    User,
}

impl HookOwner {
    pub fn prolog_name(self) -> &'static str {
        if self == Self::Site { "slurm task_prolog" } else { "user task_prolog" }
    }

    pub fn prolog_failure(self, code: i32) -> String {
        let setting = if self == Self::Site { "TaskProlog" } else { "--task-prolog" };
        format!("{setting} failed status={code}")
    }

    pub fn epilog_denial(self, path: &Path) -> String {
        let owner = if self == Self::Site { "slurm" } else { "user" };
        format!("Could not run {owner} task_epilog [{}]: access denied", path.display())
    }

    /// Stock has the two settings' names the wrong way round, in every release.
    pub fn epilog_failure(self, status: i64) -> String {
        let setting = if self == Self::Site { "--task-epilog" } else { "TaskEpilog" };
        format!("{setting} failed status={status}")
    }
}

/// The first line of `--slurmd-debug`. Levels are Slurm's numbers.
pub fn debug_levels_line(stderr: u8, file: u8, syslog: u8) -> String {
    const NAMES: [&str; 10] = [
        "quiet", "fatal", "error", "info", "verbose", "debug", "debug2", "debug3", "debug4",
        "debug5",
    ];
    let name = |level: u8| NAMES.get(usize::from(level)).unwrap_or(&"unknown");
    let (own, file, syslog) = (name(stderr), name(file), name(syslog));
    format!("debug levels are stderr='{own}', logfile='{file}', syslog='{syslog}'")
}

/// For `--slurmd-debug`, from the task's wait status.
pub fn task_exit_line(task: u32, pid: u32, status: u32) -> String {
    let core = if status & 0x80 == 0 { "" } else { " (core dumped)" };
    match status & 0x7f {
        0 => format!("task {task} ({pid}) exited with exit code {}.", status >> 8),
        signal => format!("task {task} ({pid}) exited. Killed by signal {signal}{core}."),
    }
}

impl Release {
    /// The number by which the user is told of a task epilog's wait status.
    pub fn task_epilog_status(self, status: u32) -> i64 {
        let is_exit = status & 0x7f == 0 && !self.shows_task_epilog_wait_status;
        (if is_exit { status >> 8 } else { status }).into()
    }

    pub fn relative_prolog_complaint(self, owner: HookOwner, path: &Path) -> String {
        let (name, path) = (owner.prolog_name(), path.display());
        let article = if self.says_a_pathname { "a " } else { "" };
        format!("run_command: {name} is not {article}fully qualified pathname ({path})")
    }

    /// Stock builds that let several nodes share a host, as Debian's do, add the node's name. We add it
    /// where the node is not named after its host.
    pub fn error_prefix(self, node: &str, hostname: &str, format_stderr: bool) -> ErrorPrefix {
        if self.timestamps_errors || format_stderr && self.knows_format_stderr {
            ErrorPrefix::Timestamp
        } else if node == hostname {
            ErrorPrefix::Program("slurmstepd: ".into())
        } else {
            ErrorPrefix::Program(format!("slurmstepd-{node}: "))
        }
    }

    /// `subject` is `JOB 12` for a batch script, else `STEP 12.0` or `STEP 12.0+1`; `time` is local, as
    /// `2026-12-25T10:26:50`. Where the controller gives details, `*** REASON: details ***` follows.
    pub fn kill_notice(self, subject: &str, node: &str, time: &str, cause: KillCause) -> String {
        let reason = match cause {
            KillCause::JobFailure => {
                return format!(
                    "*** {subject} ON {node} FAILED (non-zero exit code or other failure mode) ***"
                );
            }
            KillCause::TimeLimit => " DUE TO TIME LIMIT",
            KillCause::Preemption => " DUE TO PREEMPTION",
            KillCause::Requeue => " DUE TO JOB REQUEUE",
            KillCause::NodeFailure => " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS",
            _ if !self.names_kill_signal => "",
            KillCause::Sigterm => " DUE to SIGNAL Terminated",
            KillCause::Sigkill => " DUE to SIGNAL Killed",
            KillCause::TaskFailure => " DUE TO TASK FAILURE",
        };
        format!("*** {subject} ON {node} CANCELLED AT {time}{reason} ***")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::release;

    #[test]
    fn the_prefix_becomes_a_time_in_25_05() {
        let program = |text: &str| ErrorPrefix::Program(text.into());
        assert_eq!(release("22.05").error_prefix("n1", "n1", false), program("slurmstepd: "));
        assert_eq!(release("24.11").error_prefix("n1", "ctl", false), program("slurmstepd-n1: "));
        assert_eq!(release("25.05").error_prefix("n1", "ctl", false), ErrorPrefix::Timestamp);
    }

    #[test]
    fn format_stderr_asks_for_the_time_from_23_11() {
        let prefix = |name| release(name).error_prefix("n1", "n1", true);
        assert_eq!(prefix("23.02"), ErrorPrefix::Program("slurmstepd: ".into()));
        assert_eq!(prefix("23.11"), ErrorPrefix::Timestamp);
        assert_eq!(prefix("24.11"), ErrorPrefix::Timestamp);
    }

    #[test]
    fn debug_lines_name_levels_and_exits() {
        assert_eq!(task_exit_line(1, 9, 3 << 8), "task 1 (9) exited with exit code 3.");
        assert_eq!(
            task_exit_line(1, 9, 0x86),
            "task 1 (9) exited. Killed by signal 6 (core dumped)."
        );
        assert_eq!(
            debug_levels_line(4, 6, 1),
            "debug levels are stderr='verbose', logfile='debug2', syslog='fatal'"
        );
    }

    #[test]
    fn a_cancel_names_its_signal_from_25_05() {
        let notice = |name, cause| release(name).kill_notice("JOB 48", "n1", "T", cause);
        assert_eq!(notice("24.11", KillCause::Sigterm), "*** JOB 48 ON n1 CANCELLED AT T ***");
        assert_eq!(
            notice("25.05", KillCause::Sigterm),
            "*** JOB 48 ON n1 CANCELLED AT T DUE to SIGNAL Terminated ***"
        );
        assert_eq!(
            notice("22.05", KillCause::TimeLimit),
            "*** JOB 48 ON n1 CANCELLED AT T DUE TO TIME LIMIT ***"
        );
    }
}

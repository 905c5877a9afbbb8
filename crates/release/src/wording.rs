//! What slurmstepd writes to a job's standard error and as a drain reason, in the words that scripts search for.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use slurmd_wire::StepId;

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
    let status = ExitStatus::from_raw(status.cast_signed());
    let core = if status.core_dumped() { " (core dumped)" } else { "" };
    match status.signal() {
        Some(signal) => format!("task {task} ({pid}) exited. Killed by signal {signal}{core}."),
        None => {
            format!("task {task} ({pid}) exited with exit code {}.", status.code().unwrap_or(0))
        }
    }
}

impl Release {
    /// The node's drain reason, which starts with stock's words. `survivor` names a process.
    pub fn unkillable_reason(self, id: StepId, survivor: &str) -> String {
        let whole = id.to_string();
        match whole.split_once('.').filter(|_| self.unkillable_reason_names_job) {
            Some((job, step)) => {
                format!("Kill task failed (JobId={job} StepId={step}): {survivor}")
            }
            None => format!("Kill task failed (StepId={whole}: {survivor})"),
        }
    }

    /// The number by which the user is told of a task epilog's wait status.
    pub fn task_epilog_status(self, status: u32) -> i64 {
        let code = ExitStatus::from_raw(status.cast_signed()).code();
        code.filter(|_| !self.shows_task_epilog_wait_status).map_or(status.into(), i64::from)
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

    #[test]
    fn a_task_epilog_has_its_exit_code_from_23_02_unless_it_was_killed() {
        assert_eq!(release("22.05").task_epilog_status(3 << 8), 768);
        assert_eq!(release("23.02").task_epilog_status(3 << 8), 3);
        assert_eq!(release("23.02").task_epilog_status(0x86), 0x86);
    }

    #[test]
    fn the_drain_reason_names_the_job_from_25_05() {
        let id = StepId { sluid: 33, ..StepId::whole_job(12).with_step(StepId::EXTERN) };
        let reason = |name| release(name).unkillable_reason(id, "pid 7");
        assert_eq!(reason("24.11"), "Kill task failed (StepId=12.extern: pid 7)");
        assert_eq!(reason("25.05"), "Kill task failed (JobId=12 StepId=extern): pid 7");
    }
}

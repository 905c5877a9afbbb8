//! What slurmd can ask of a step. No command waits long for anything.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use nix::libc::{SIGCONT, SIGSTOP, SIGTERM, SIGTSTP};
use slurmd_link::{RanksDone, Reply, Signal, SignalScope, StepState, Tracking};
use slurmd_release::KillCause;
use slurmd_sys::processes::{signal, signal_group};
use slurmd_wire::{ReturnCode, signal as pseudo};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::info;

use super::{Step, Suspension, Urgency};
use crate::children::SIGKILL;

/// A signal that overtakes the start of the tasks waits this long for them.
const START_PATIENCE: Duration = Duration::from_secs(1);

pub fn notice_time() -> String {
    slurmd_log::local_time("%Y-%m-%dT%H:%M:%S")
}

fn kill_cause(number: u16) -> Option<KillCause> {
    Some(match number {
        pseudo::TIME_LIMIT => KillCause::TimeLimit,
        pseudo::PREEMPTED => KillCause::Preemption,
        pseudo::NODE_FAIL => KillCause::NodeFailure,
        pseudo::REQUEUED => KillCause::Requeue,
        pseudo::FAILURE => KillCause::JobFailure,
        pseudo::TERM_KILL => KillCause::TaskFailure,
        _ if i32::from(number) == SIGTERM => KillCause::Sigterm,
        _ if i32::from(number) == SIGKILL => KillCause::Sigkill,
        _ => return None,
    })
}

impl Step {
    pub async fn signal(&'static self, order: Signal) -> Reply {
        use KillCause::{Sigkill, Sigterm, TaskFailure};
        let cause = kill_cause(order.number);
        self.excused.set(self.excused.get() || order.excused);
        if order.job_ended || cause.is_some_and(|cause| cause != Sigterm) {
            self.hurry(Urgency::Doomed);
        }
        let mut state = self.stepd.state.subscribe();
        let started =
            timeout(START_PATIENCE, state.wait_for(|state| *state != StepState::Starting))
                .await
                .is_ok();
        if let Some(cause) = cause {
            self.announce(cause, order.details).await;
        }
        let suspended = self.suspension.get() != Suspension::Awake;
        match cause {
            _ if order.number == pseudo::ABORT => {
                self.aborted.set(true);
                return self.terminate();
            }
            Some(Sigterm | TaskFailure) if self.spec.container.is_some() && order.job_ended => {
                self.kill(Urgency::Killed)
            }
            Some(Sigkill) if order.scope == SignalScope::Everything || !started => {
                self.kill(Urgency::Killed)
            }
            Some(Sigterm | TaskFailure)
                if (suspended || !started) && *self.urgency.borrow() >= Urgency::Doomed =>
            {
                self.kill(Urgency::Killed);
            }
            Some(cause) if ![Sigterm, Sigkill, TaskFailure].contains(&cause) => {}
            _ if !started => return Reply::NotRunning,
            _ if order.number == pseudo::DEBUG_WAKE && !suspended => {
                return self.wake_from_debugger();
            }
            _ if suspended && cause != Some(Sigkill) => return Reply::Suspended,
            Some(TaskFailure) => {
                self.mark_ordered_to_end();
                self.send(SIGCONT, SignalScope::Everything);
                self.send(SIGTERM, SignalScope::Everything);
                spawn_local(async {
                    sleep(self.spec.policy.kill_wait).await;
                    self.kill(Urgency::Killed);
                });
            }
            Some(Sigkill) => {
                self.mark_ordered_to_end();
                spawn_local(async move {
                    self.outlast_core_dumps().await;
                    self.send(SIGKILL, order.scope);
                });
            }
            None if i32::from(order.number) > nix::libc::SIGRTMAX() => {
                return Reply::Refused(crate::refusal(
                    ReturnCode::NOT_SUPPORTED,
                    format!("no signal {}", order.number),
                ));
            }
            _ => {
                if cause.is_some() {
                    self.mark_ordered_to_end();
                }
                self.send(order.number.into(), order.scope);
            }
        }
        Reply::Done
    }

    pub fn terminate(&self) -> Reply {
        self.kill(Urgency::Terminated);
        if let Some(epilog) = self.task_epilog.get() {
            let _ = signal_group(epilog, SIGKILL);
        }
        Reply::Done
    }

    /// SIGTSTP lets an MPI launcher stop its ranks first. SIGSTOP follows.
    pub fn suspend(&'static self) -> Reply {
        if self.suspension.get() != Suspension::Awake {
            return Reply::Suspended;
        }
        let stop_at = Instant::now() + self.spec.policy.suspend_grace;
        self.suspension.set(Suspension::From(stop_at));
        self.send(SIGTSTP, SignalScope::Everything);
        spawn_local(async move {
            sleep_until(stop_at).await;
            if self.suspension.get() == Suspension::From(stop_at) {
                self.send(SIGSTOP, SignalScope::Everything);
            }
        });
        Reply::Done
    }

    pub fn resume(&'static self) -> Reply {
        spawn_local(self.claim_clocks(super::clock::Claim::Renew));
        self.thaw()
    }

    fn thaw(&self) -> Reply {
        if self.suspension.replace(Suspension::Awake) == Suspension::Awake {
            return Reply::NotSuspended;
        }
        self.send(SIGCONT, SignalScope::Everything);
        Reply::Done
    }

    pub fn notify(&'static self, text: OsString) -> Reply {
        spawn_local(self.voice.say(text));
        Reply::Done
    }

    pub fn ranks_done(&self, ranks: &RanksDone) -> Reply {
        if self.descendants.send_if_modified(|descendants| descendants.note(ranks)) {
            Reply::Done
        } else {
            Reply::NotRunning
        }
    }

    /// For pam_slurm_adopt.
    pub fn adopt(&self, pid: u32) -> ReturnCode {
        let open = self.spec.container.is_some()
            && *self.stepd.state.borrow() == StepState::Running
            && *self.urgency.borrow() < Urgency::Killed;
        match self
            .surroundings
            .cgroups
            .iter()
            .filter(|_| open)
            .try_for_each(|cgroups| cgroups.adopt(pid))
        {
            Ok(()) if open => {
                self.limit_adopted(pid);
                ReturnCode::SUCCESS
            }
            Ok(()) => ReturnCode::ERROR,
            Err(cause) => {
                tracing::error!("cannot adopt process {pid}: {cause}");
                ReturnCode::ERROR
            }
        }
    }

    pub(super) fn subject(&self) -> String {
        if self.id.is_batch() {
            format!("JOB {}", self.id.job)
        } else {
            format!("STEP {}", self.id)
        }
    }

    async fn announce(&self, cause: KillCause, details: Option<OsString>) {
        if *self.stepd.state.borrow() >= StepState::Ending || self.kill_announced.replace(true) {
            return;
        }
        let notice =
            self.release.kill_notice(&self.subject(), &self.stepd.node, &notice_time(), cause);
        info!("{notice}");
        self.voice.say(notice).await;
        if let Some(details) = details {
            self.voice
                .say(OsString::from_iter([
                    OsStr::new("*** REASON: "),
                    &details,
                    OsStr::new(" ***"),
                ]))
                .await;
        }
    }

    pub(super) fn kill(&self, urgency: Urgency) {
        self.mark_ordered_to_end();
        // On cgroup v1, what is frozen does not die.
        self.thaw();
        self.hurry(urgency);
    }

    fn mark_ordered_to_end(&self) {
        self.tasks.send_modify(|tasks| {
            tasks.iter_mut().for_each(|task| task.ordered_to_end |= task.status.is_none())
        });
    }

    pub(super) fn send(&self, number: i32, scope: SignalScope) {
        if *self.stepd.state.borrow() != StepState::Running {
            return;
        }
        let tasks = self.tasks.borrow();
        let Some(first) = tasks.first() else { return };
        match (scope, self.spec.policy.tracking) {
            (SignalScope::BatchShell, _) if self.id.is_batch() => drop(signal(first.pid, number)),
            (SignalScope::BatchGroup, _) if self.id.is_batch() => {
                drop(signal_group(first.pid, number))
            }
            _ if self.surroundings.tracker().is_some() => {
                let tasks = tasks
                    .iter()
                    .filter(|task| task.status.is_none() && self.spec.container.is_none());
                let pids: Vec<_> = tasks.map(|task| task.pid).collect();
                let sent = self
                    .surroundings
                    .tracker()
                    .iter()
                    .try_for_each(|cgroups| cgroups.signal(number, &pids));
                sent.unwrap_or_else(|cause| tracing::error!("{cause}"));
            }
            // Only the order to end is meant for the process that holds an extern step's place.
            _ if self.spec.container.is_some() => {}
            (_, Tracking::ProcessGroup) if self.spec.terminal.is_none() => {
                drop(signal_group(first.pid, number))
            }
            _ => self.stepd.children.signal(number, self.task_epilog.get()),
        }
    }
}

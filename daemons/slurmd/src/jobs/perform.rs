//! Doing what a job's machine asks for. Anything that takes time gets a task, which ends in an event.

use std::ffi::OsString;
use std::time::Duration;

use nix::libc::{SIGCONT, SIGTERM};
use slurmd_link::{Command, EndingKind, JobRecord, Reply, Role, Serial, Signal, SignalScope};
use slurmd_log::about;
use slurmd_wire::{StepId, signal};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, error, info};

use super::machine::Action;
use super::stepd::{Handle, Origin};
use super::{Event, Jobs, LONGEST_HOLD};

/// One stuck stepd puts off the deadline for the job's other steps by no more than this.
const WARNING_PATIENCE: Duration = Duration::from_secs(2);

impl Jobs {
    pub(super) fn perform(&'static self, job: u32, action: Action) {
        let stepd = |serial: Serial| self.table().stepds.get(&serial).cloned();
        match action {
            Action::Start(serial) => self.start(job, serial),
            Action::Ask { confirm } => drop(spawn_local(async move {
                self.ask_before_start(job, confirm).instrument(about(job)).await;
                self.update(job, [Event::Cleared]);
            })),
            Action::Wait(ahead) if ahead.is_empty() => {
                info!("job {job} waits for the node's reboot or change of features")
            }
            Action::Wait(ahead) => info!("job {job} waits for the scripts of jobs {ahead:?}"),
            Action::GiveUp(ahead) => {
                let minutes = LONGEST_HOLD.as_secs() / 60;
                error!("job {job} has been held for {minutes} minutes, and is given back");
                if !ahead.is_empty() {
                    self.drain_for_hung_scripts(ahead);
                }
            }
            Action::Discard(serial, refusal) => {
                info!("a launch of job {job} is dropped: {refusal}");
                self.store.spool.remove_work(serial);
                self.table.borrow_mut().announce_start(serial, Err(refusal.into()));
            }
            Action::Warn { steps, kind, reason, details } => {
                let mut warnings = JoinSet::new();
                for stepd in steps.into_iter().filter_map(stepd) {
                    let details = details.clone();
                    warnings.spawn_local(async move { warn(&stepd, kind, reason, details).await });
                }
                spawn_local(async move {
                    let all = async { while warnings.join_next().await.is_some() {} };
                    let _ = timeout(WARNING_PATIENCE, all).await;
                    warnings.detach_all();
                    self.update(job, [Event::Warned]);
                });
            }
            Action::Kill(serial) => {
                stepd(serial).into_iter().for_each(|stepd| drop(spawn_local(stepd.kill(self))))
            }
            Action::Suspend(serial) => {
                stepd(serial).iter().for_each(|it| it.tell(Command::Suspend))
            }
            Action::Resume(serial) => stepd(serial).iter().for_each(|it| it.tell(Command::Resume)),
            Action::Send(report) => {
                let Some(record) = self.record(job) else { return };
                spawn_local(async move {
                    self.send_report(&record, report).instrument(about(job)).await;
                    self.update(job, [Event::Acknowledged(report)]);
                });
            }
            Action::Forget => {
                self.store.spool.remove::<JobRecord>(&job);
                self.table.borrow_mut().entries.remove(&job);
                let _ = self.store.spool.fill_reserve();
            }
        }
    }

    fn start(&'static self, job: u32, serial: Serial) {
        let mut table = self.table.borrow_mut();
        let Some(identity) = table.identity(job, serial) else { return };
        table.starting.insert(serial);
        table.stepds.insert(serial, self.supervise(serial, identity, Origin::New));
        if identity.role == Role::Prolog {
            spawn_local(async move {
                let (limit, two_seconds) =
                    (self.config.setup().config.message_timeout, Duration::from_secs(2));
                sleep(limit.saturating_sub(two_seconds).max(two_seconds)).await;
                if self.table().identity(job, serial).is_some() {
                    let id = StepId { sluid: identity.sluid, ..StepId::whole_job(job) };
                    let text = format!("Prolog hung on node {}", self.config.name());
                    self.uplink.notify_job(id, &text).await;
                }
            });
        }
    }
}

async fn warn(stepd: &Handle, kind: EndingKind, reason: Option<u16>, details: Option<OsString>) {
    let send = async |number| {
        let scope = SignalScope::Everything;
        stepd
            .ask(Command::Signal(Signal {
                number,
                scope,
                job_ended: true,
                excused: false,
                details: details.clone(),
            }))
            .await
    };
    if kind == EndingKind::Abort {
        send(signal::ABORT).await;
        return;
    }
    let mut last = Reply::Done;
    for number in reason.into_iter().chain([SIGCONT, SIGTERM].into_iter().flat_map(u16::try_from)) {
        last = send(number).await;
    }
    // A suspended step cannot act on a warning.
    if last == Reply::Suspended {
        stepd.tell(Command::Terminate);
    }
}

//! Doing what a job's machine asks for. Anything that takes time gets a task, which ends in an event.

use std::ffi::OsString;
use std::time::Duration;

use nix::libc::{SIGCONT, SIGTERM};
use slurmd_link::{Command, EndingKind, Reply, Role, Serial, Signal, SignalScope};
use slurmd_log::about;
use slurmd_wire::{StepId, signal};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, info};

use super::machine::Action;
use super::{Event, update};
use crate::controller;
use crate::node::Node;
use crate::stepd::{self, Handle};

/// One stuck stepd puts off the deadline for the job's other steps by no more than this.
const WARNING_PATIENCE: Duration = Duration::from_secs(2);

pub fn perform(node: &'static Node, job: u32, action: Action) {
    let stepd = |serial: Serial| node.jobs.borrow().stepds.get(&serial).cloned();
    match action {
        Action::Start(serial) => start(node, job, serial),
        Action::Ask { confirm } => drop(spawn_local(async move {
            super::roll_call::ask(node, job, confirm).instrument(about(job)).await;
            update(node, job, [Event::Cleared]);
        })),
        Action::Wait(departing) if departing.is_empty() => {
            info!("job {job} waits for the node's reboot or change of features")
        }
        Action::Wait(departing) => info!("job {job} waits for the scripts of jobs {departing:?}"),
        Action::Overtake(departing) => {
            let minutes = super::LONGEST_HOLD.as_secs() / 60;
            tracing::error!(
                "job {job} has been held for {minutes} minutes and now starts; jobs with scripts unfinished: {departing:?}"
            );
        }
        Action::Discard(serial, refusal) => {
            info!("a launch of job {job} is dropped: {refusal}");
            node.spool.remove_work(serial);
            node.jobs.borrow_mut().announce_start(serial, Err(refusal.into()));
        }
        Action::Warn { steps, kind, reason, details } => {
            let stepds = steps.into_iter().filter_map(stepd);
            let mut warnings = JoinSet::new();
            for stepd in stepds {
                let details = details.clone();
                warnings.spawn_local(async move { warn(&stepd, kind, reason, details).await });
            }
            spawn_local(async move {
                let _ = timeout(WARNING_PATIENCE, async {
                    while warnings.join_next().await.is_some() {}
                })
                .await;
                warnings.detach_all();
                update(node, job, [Event::Warned]);
            });
        }
        Action::Kill(serial) => {
            stepd(serial).into_iter().for_each(|stepd| drop(spawn_local(stepd.kill(node))))
        }
        Action::Suspend(serial) => {
            stepd(serial).iter().for_each(|stepd| stepd.tell(Command::Suspend))
        }
        Action::Resume(serial) => {
            stepd(serial).iter().for_each(|stepd| stepd.tell(Command::Resume))
        }
        Action::Send(report) => {
            let Some(record) = node.jobs.borrow().get(job).map(|job| job.record().clone()) else {
                return;
            };
            spawn_local(async move {
                controller::send_report(node, &record, report).instrument(about(job)).await;
                update(node, job, [Event::Acknowledged(report)]);
            });
        }
        Action::Forget => {
            node.spool.remove::<slurmd_link::JobRecord>(&job);
            node.jobs.borrow_mut().table.remove(&job);
            let _ = node.spool.fill_reserve();
        }
    }
}

fn start(node: &'static Node, job: u32, serial: Serial) {
    let Some(identity) = node.jobs.borrow().identity(job, serial) else { return };
    node.jobs.borrow_mut().starting.insert(serial);
    node.jobs.borrow_mut().stepds.insert(serial, stepd::start(node, serial, identity));
    if identity.role == Role::Prolog {
        spawn_local(async move {
            let two_seconds = Duration::from_secs(2);
            sleep(node.setup().config.message_timeout.saturating_sub(two_seconds).max(two_seconds))
                .await;
            if node.jobs.borrow().identity(job, serial).is_some() {
                let id = StepId { sluid: identity.sluid, ..StepId::whole_job(job) };
                controller::notify_job(node, id, &format!("Prolog hung on node {}", node.name()))
                    .await;
            }
        });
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

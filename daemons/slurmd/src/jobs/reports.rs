//! What a job owes the controller, as messages.

use std::time::Duration;

use slurmd_link::{JobRecord, Report};
use slurmd_rpc::Answer;
use slurmd_wire::{
    CompleteProlog, EpilogComplete, JobNotify, JobRequeue, KillFlags, Message, ReturnCode, StepId,
    Version,
};
use tracing::info;

use super::{insist, registration};
use crate::job::LaunchFailure;
use crate::node::Node;
use crate::status::history;

const DRAIN_TRIES: u32 = 4;

/// Returns once the controller has taken the report, or the job no longer owes it.
pub async fn send_report(node: &Node, record: &JobRecord, report: Report) {
    let job_id = StepId { sluid: record.sluid, ..StepId::whole_job(record.job) };
    let still_owed = || {
        node.jobs.borrow().get(record.job).is_some_and(|job| job.record().owed.contains(&report))
    };
    let send =
        async |message: Message| insist(node, || still_owed().then(|| message.clone())).await;
    let code = |passed, failure| if passed { ReturnCode::SUCCESS } else { failure };
    match report {
        Report::PrologEnded { passed } => {
            let return_code = code(passed, ReturnCode::PROLOG_FAILED);
            send(Message::CompleteProlog(CompleteProlog {
                job_id,
                node_name: node.name(),
                return_code,
            }))
            .await;
        }
        Report::PrologFailed => {
            drain_for_script(node, record.job, "Prolog").await;
            registration::register(node, ReturnCode::PROLOG_FAILED, false).await;
        }
        Report::EpilogEnded { passed } => {
            if let Some(ending) = record.ending.as_ref().filter(|ending| ending.stagger > 0) {
                tokio::time::sleep(Duration::from_micros(ending.stagger)).await;
            }
            if !passed {
                drain_for_script(node, record.job, "Epilog").await;
            }
            let return_code = code(passed, ReturnCode::EPILOG_FAILED);
            send(Message::EpilogComplete(EpilogComplete {
                job_id,
                return_code,
                node_name: node.name(),
            }))
            .await;
        }
        Report::LaunchFailed { code } => {
            let job_id = record.leader.map_or(job_id, StepId::whole_job);
            let requeue = Message::JobRequeue(JobRequeue {
                job_id,
                job_expression: None,
                flags: node.release(Version::NEWEST).requeue_flags(&node.setup().config),
            });
            let Some(Answer::Reply(Message::ReturnCode(
                ReturnCode::DISABLED | ReturnCode::BATCH_ONLY,
            ))) = send(requeue).await
            else {
                return;
            };
            info!(
                "job {} could not be launched and cannot be requeued, so it is cancelled",
                job_id.job
            );
            if ReturnCode(code) == ReturnCode::PROLOG_FAILED {
                notify_job(node, job_id, &format!("Prolog failure on node {}", node.name())).await;
            }
            send(slurmd_bridge::kill_job(job_id, KillFlags::empty())).await;
        }
    }
}

/// The controller's own reason would be just `Prolog error` or `Epilog error`. The script's output
/// is left out, since every user can read a reason.
async fn drain_for_script(node: &Node, job: u32, script: &str) {
    let cause = history::failure(node, job, &script.to_lowercase());
    let reason =
        format!("{script} error: job {job}: {}", cause.as_deref().unwrap_or("see the log"));
    let mut back = node.uplink.back.subscribe();
    // The report that follows drains the node anyway, so it is not held up for long.
    for _ in 0..DRAIN_TRIES {
        back.mark_unchanged();
        let Err(cause) =
            slurmd_bridge::drain_ahead(&node.uplink.controller, &node.name(), &reason).await
        else {
            return;
        };
        super::note_trouble(&cause, &cause.to_string());
        node.uplink.note_lost();
        let _ = back.changed().await;
    }
}

/// Tries once: the text is for a user who is waiting now.
pub async fn notify_job(node: &Node, job: StepId, text: &str) {
    let _ = node
        .uplink
        .controller
        .call(&Message::JobNotify(JobNotify { step_id: job, text: Some(text.into()) }))
        .await;
}

/// A full spool is the node's fault, and would fail every job that came.
pub fn drain_if_spool_full(node: &'static Node, failure: &LaunchFailure) {
    if failure.code.0 == nix::libc::ENOSPC {
        let request = slurmd_bridge::drain_request(&node.name(), "SlurmdSpoolDir is full");
        tokio::task::spawn_local(async move { insist(node, || Some(request.clone())).await });
    }
}

//! What a job owes the controller, as messages.

use std::time::Duration;

use slurmd_link::{DrainCause, JobRecord, Report};
use slurmd_rpc::Answer;
use slurmd_wire::{
    CompleteProlog, EpilogComplete, JobRequeue, KillFlags, Message, ReturnCode, StepId, job_state,
};
use tracing::info;

use super::Jobs;
use super::machine::{HELD_TOO_LONG, RECORD_LOST};
use crate::base::LaunchFailure;

impl Jobs {
    /// Returns once the controller has taken the report, or the job no longer owes it.
    pub(super) async fn send_report(&self, record: &JobRecord, report: Report) {
        let job_id = StepId { sluid: record.sluid, ..StepId::whole_job(record.job) };
        let still_owed =
            || self.table().get(record.job).is_some_and(|job| job.record().owed.contains(&report));
        let send = async |message: Message| {
            self.uplink.insist(|| still_owed().then(|| message.clone())).await
        };
        let code = |passed, failure| if passed { ReturnCode::SUCCESS } else { failure };
        let node_name = self.config.name();
        // The report frees the node for the next job, or drains it in words that name no cause.
        self.uplink.drains.all_sent().await;
        match report {
            Report::PrologEnded { passed } => {
                let return_code = code(passed, ReturnCode::PROLOG_FAILED);
                send(Message::CompleteProlog(CompleteProlog { job_id, node_name, return_code }))
                    .await;
            }
            Report::PrologFailed => self.uplink.register(self, ReturnCode::PROLOG_FAILED).await,
            Report::EpilogEnded { passed } => {
                if let Some(ending) = record.ending.as_ref().filter(|ending| ending.stagger > 0) {
                    tokio::time::sleep(Duration::from_micros(ending.stagger)).await;
                }
                let return_code = code(passed, ReturnCode::EPILOG_FAILED);
                send(Message::EpilogComplete(EpilogComplete { job_id, return_code, node_name }))
                    .await;
            }
            Report::LaunchFailed { code } => {
                let job_id = record.leader.map_or(job_id, StepId::whole_job);
                let requeue =
                    JobRequeue { job_id, job_expression: None, flags: self.requeue_flags(code) };
                let Some(Answer::Reply(Message::ReturnCode(
                    ReturnCode::DISABLED | ReturnCode::BATCH_ONLY,
                ))) = send(Message::JobRequeue(requeue)).await
                else {
                    return;
                };
                info!(
                    "job {} could not be launched and cannot be requeued, so it is cancelled",
                    job_id.job
                );
                if ReturnCode(code) == ReturnCode::PROLOG_FAILED {
                    self.uplink
                        .notify_job(job_id, &format!("Prolog failure on node {node_name}"))
                        .await;
                }
                send(slurmd_bridge::kill_job(job_id, KillFlags::empty())).await;
            }
        }
    }

    /// A job is held only if it may be at fault, and so fail on the next node too.
    fn requeue_flags(&self, code: i32) -> u32 {
        let is_sick = self.uplink.drains.any(|cause| {
            matches!(
                cause,
                DrainCause::Spool | DrainCause::Devices | DrainCause::Plugins | DrainCause::Stepd
            )
        });
        let is_blameless = [HELD_TOO_LONG, RECORD_LOST].contains(&code)
            || LaunchFailure::SHORTAGES.contains(&code)
            || (is_sick && ReturnCode(code) != ReturnCode::PROLOG_FAILED);
        if is_blameless {
            return job_state::PENDING;
        }
        self.uplink.release().requeue_flags(&self.config.setup().config)
    }
}

//! Getting the step's result to the controller, however long that takes.

use std::time::Duration;

use slurmd_auth::Reader;
use slurmd_link::{LoginFailure, StepState, Tree};
use slurmd_rpc::{Answer, Backoff, Peer};
use slurmd_wire::{
    CompleteBatchScript, JobAccounting, JobRequeue, KillFlags, Message, ReturnCode, StepComplete,
    StepId, Version,
};
use tokio::time::sleep;
use tracing::{debug, info, warn};

use super::ending::LAST_CALL;
use super::{Outcome, Step, Urgency};
use crate::waiting::{self, Awaited};

/// The parent's step may not have started yet, or its slurmd may be restarting.
const PARENT_TRIES: u32 = 6;

impl Step {
    pub(super) async fn report(&self, outcome: Outcome) {
        if self.id.is_batch() {
            let complete = CompleteBatchScript {
                job_id: self.id,
                status: outcome.status,
                return_code: outcome.fault,
                uid: self.spec.user.uid,
                node_name: self.stepd.node.clone(),
                accounting: self.final_usage(),
            };
            if !self.aborted.get() {
                self.deliver(
                    &Message::CompleteBatchScript(Box::new(complete)),
                    Some(outcome.status),
                )
                .await;
            }
        } else if let Some(tree) = &self.spec.tree {
            self.await_descendants(tree).await;
            let mut closed = Default::default();
            self.descendants.send_modify(|descendants| closed = descendants.close());
            let (runs, status) = (closed.0, closed.1.max(outcome.status));
            let mut usage = self.final_usage();
            for ranks in runs {
                let (first_rank, last_rank) = ranks.into_inner();
                let complete = StepComplete {
                    step_id: self.id,
                    first_rank,
                    last_rank,
                    status,
                    accounting: usage.take(),
                    send_to_stepmgr: false,
                };
                let message = Message::StepComplete(Box::new(complete));
                if !self.aborted.get() && !self.tell_parent(tree, &message).await {
                    self.deliver(&message, Some(status)).await;
                }
            }
        }
    }

    /// Has the batch job requeued, or else cancelled, in place of a report of its end.
    pub(super) async fn give_job_back(&self, plan: &LoginFailure, cause: &std::io::Error) {
        if self.aborted.replace(true) {
            return;
        }
        let sluid = if plan.job == self.id.job { self.id.sluid } else { 0 };
        let job_id = StepId { sluid, ..StepId::whole_job(plan.job) };
        let requeue = JobRequeue { job_id, job_expression: None, flags: plan.requeue_flags };
        if let Answer::Reply(Message::ReturnCode(ReturnCode::DISABLED | ReturnCode::BATCH_ONLY)) =
            self.deliver(&Message::JobRequeue(requeue), None).await
        {
            info!("the job cannot be requeued, so it is cancelled");
            self.deliver(&slurmd_bridge::kill_job(job_id, KillFlags::empty()), None).await;
        }
        if plan.drains_node {
            let reason = format!("Job env setup error: job {}: {cause}", self.id.job);
            slurmd_bridge::drain_ahead(&self.stepd.peers.controller, &self.stepd.node, &reason)
                .await
                .unwrap_or_else(|cause| warn!("cannot drain the node: {cause}"));
        }
    }

    /// With that of the nodes that have reported to this one.
    fn final_usage(&self) -> Option<JobAccounting> {
        let (meter, plan) = self.meter.as_ref().zip(self.spec.accounting.as_ref())?;
        let mut usage = meter.borrow().total();
        slurmd_usage::merge(&mut usage, &self.descendants.borrow().usage);
        Some(slurmd_usage::to_wire(&usage, &plan.resources))
    }

    async fn await_descendants(&self, tree: &Tree) {
        let _waiting = waiting::on(Awaited::Nodes, "the step to end on other nodes");
        let mut descendants = self.descendants.subscribe();
        tokio::select! {
            biased;
            _ = descendants.wait_for(|descendants| descendants.all_done()) => {}
            () = sleep(tree.wait) => debug!("some nodes below this one are late, and will report for themselves"),
            () = self.out_of_patience() => {}
        }
    }

    async fn out_of_patience(&self) {
        self.urgent(Urgency::Terminated).await;
        sleep(LAST_CALL).await;
    }

    /// In the launch's version, which every node of the step reads.
    async fn tell_parent(&self, tree: &Tree, message: &Message) -> bool {
        let protocol = self.spec.srun.as_ref().map_or(self.spec.release, |srun| srun.protocol);
        let Ok(version) = Version::from_wire(protocol) else { return false };
        let _waiting = waiting::on(Awaited::Nodes, "another node to take its result");
        let settings = self.stepd.settings();
        let reader = Reader::Uid(settings.auth.slurmd_uid);
        let tries = async {
            let mut pauses = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
            for (_, &address) in (0..PARENT_TRIES).zip(tree.parent.iter().cycle()) {
                let peer = Peer { address, version, reader };
                match self
                    .stepd
                    .peers
                    .client
                    .call(peer, message, settings.controller.message_timeout)
                    .await
                {
                    Ok(Message::ReturnCode(ReturnCode::SUCCESS)) => return true,
                    Ok(answer) => {
                        debug!("the parent node at {address} did not take the result: {answer:?}")
                    }
                    Err(error) => debug!("the parent node at {address}: {error}"),
                }
                sleep(pauses.next_delay()).await;
            }
            false
        };
        tokio::select! {
            taken = tries => taken,
            () = self.out_of_patience() => false,
        }
    }

    /// Returns only once a controller in charge has answered. slurmd looks out for an absent one
    /// and wakes us, so the pauses here matter only while slurmd is away too.
    pub(super) async fn deliver(
        &self,
        message: &Message,
        mut result_to_keep: Option<u32>,
    ) -> Answer {
        let mut pauses = Backoff::new(Duration::from_secs(8), Duration::from_secs(64));
        let mut waited = false;
        let _waiting = waiting::on(Awaited::Controller, "the controller to take its result");
        let answer = loop {
            let news = self.stepd.controller_news.notified();
            let error = match self.stepd.peers.controller.call(message).await {
                Ok(answer) => break answer,
                Err(error) => error,
            };
            if !std::mem::replace(&mut waited, true) {
                warn!("{} waits for the controller: {error}", message.name());
            }
            if let Some(status) = result_to_keep.take() {
                self.stepd.keep_result(status);
            }
            self.enter(StepState::AwaitingController);
            tokio::select! {
                () = news => {}
                () = sleep(pauses.next_delay()) => {}
            }
        };
        if waited {
            info!("the controller has taken {}", message.name());
        }
        answer
    }
}

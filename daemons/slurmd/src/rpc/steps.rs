//! Requests that are passed on to the stepds of a job.

use std::time::Duration;

use slurmd_link::{Command, Notice, PrologState, RanksDone, Reply};
use slurmd_rpc::Request;
use slurmd_sys::processes::Status;
use slurmd_wire::{
    CallerIdRequest, CallerIdResponse, JobIdResponse, JobNotify, KillFlags, Message, NO_VAL,
    ReturnCode, SignalTasks, StepComplete, StepId, StepPids, StepStat, Suspend, SuspendOperation,
};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Rpc;
use crate::base::blocking::{self, Subject};
use crate::jobs::stepd::Handle;

/// Half the time in which the caller expects an answer. The command stays queued beyond it.
fn patience(rpc: &Rpc) -> Duration {
    rpc.config.setup().config.message_timeout / 2
}

pub(super) async fn ask(rpc: &Rpc, id: StepId, command: Command) -> Result<Reply, ReturnCode> {
    let stepd = rpc.jobs.table().stepd(id);
    let Some(stepd) = stepd else {
        let in_prolog = rpc
            .jobs
            .table()
            .get(id.job)
            .is_some_and(|job| job.record().prolog == PrologState::Pending);
        return Err(if in_prolog {
            ReturnCode::TRANSITION_STATE_NO_UPDATE
        } else {
            ReturnCode::INVALID_JOB_ID
        });
    };
    timeout(patience(rpc), stepd.ask(command)).await.map_err(|_| ReturnCode::SOCKET_TIMEOUT)
}

/// The steps' replies, as many as come in time.
pub(super) async fn ask_all(
    rpc: &Rpc,
    steps: Vec<(StepId, Handle)>,
    command: &Command,
) -> Vec<(StepId, Reply)> {
    let (mut asked, mut replies) = (JoinSet::new(), Vec::new());
    for (id, stepd) in steps {
        let command = command.clone();
        asked.spawn_local(async move { (id, stepd.ask(command).await) });
    }
    let _ = timeout(patience(rpc), async {
        while let Some(reply) = asked.join_next().await {
            replies.extend(reply);
        }
    })
    .await;
    replies
}

pub(super) fn running(rpc: &Rpc, job: u32) -> Vec<(StepId, Handle)> {
    let steps = rpc.jobs.table().steps(job).into_iter();
    steps.filter_map(|step| Some((slurmd_bridge::step_id(&step.identity), step.stepd?))).collect()
}

/// The controller counts a step that a node does not have as complete there, but a node that
/// answers with most other errors as not responding.
fn outcome(reply: Result<Reply, ReturnCode>) -> Message {
    Message::ReturnCode(match reply {
        Ok(reply) => slurmd_bridge::return_code(&reply),
        Err(ReturnCode::SOCKET_TIMEOUT) => ReturnCode::SUCCESS,
        Err(code) => code,
    })
}

pub async fn signal(rpc: &Rpc, order: &SignalTasks) -> Message {
    let command = Command::Signal(slurmd_bridge::link_signal(order.signal, order.flags, b""));
    let to_batch = order.flags.intersects(KillFlags::FULL_JOB | KillFlags::BATCH);
    if !to_batch && !order.flags.contains(KillFlags::STEPS_ONLY) {
        return outcome(ask(rpc, order.step_id, command).await);
    }
    let mut steps = running(rpc, order.step_id.job);
    steps.retain(|(id, _)| id.is_batch() == to_batch);
    ask_all(rpc, steps, &command).await;
    Message::ReturnCode(ReturnCode::SUCCESS)
}

pub async fn terminate(rpc: &Rpc, id: StepId) -> Message {
    outcome(ask(rpc, id, Command::Terminate).await)
}

pub fn suspend(rpc: &'static Rpc, order: &Suspend) -> Message {
    rpc.jobs.order_suspension(order.job_id.job, order.operation == SuspendOperation::Suspend);
    Message::ReturnCode(ReturnCode::SUCCESS)
}

pub fn notify(rpc: &Rpc, notice: &JobNotify) {
    let batch = rpc.jobs.table().stepd(notice.step_id.with_step(StepId::BATCH));
    if let Some((stepd, text)) = batch.zip(notice.text.clone()) {
        stepd.tell(Command::Notify(Notice { text: text.into() }));
    }
}

/// Anything but success makes the sender report to the controller itself.
pub async fn ranks_done(rpc: &Rpc, done: &StepComplete) -> Message {
    let command = Command::RanksDone(RanksDone {
        first: done.first_rank,
        last: done.last_rank,
        status: done.status,
        usage: done.accounting.as_ref().map(slurmd_usage::from_wire),
    });
    Message::ReturnCode(
        ask(rpc, done.step_id, command)
            .await
            .map_or_else(|code| code, |reply| slurmd_bridge::return_code(&reply)),
    )
}

async fn list_pids(rpc: &Rpc, id: StepId) -> Result<StepPids, ReturnCode> {
    match ask(rpc, id, Command::ListPids).await? {
        Reply::Pids(found) => Ok(StepPids { node_name: rpc.config.name(), pids: found.pids }),
        _ => Err(ReturnCode::INVALID_JOB_ID),
    }
}

pub async fn pids(rpc: &Rpc, id: StepId) -> Message {
    list_pids(rpc, id).await.map_or_else(Message::ReturnCode, Message::StepPids)
}

pub async fn stat(rpc: &Rpc, id: StepId) -> Message {
    let mut stat = match list_pids(rpc, id).await {
        Ok(pids) => StepStat { pids, ..Default::default() },
        Err(code) => return Message::ReturnCode(code),
    };
    if let Ok(Reply::Measurement(measured)) = ask(rpc, id, Command::Measure).await {
        stat.task_count = measured.tasks;
        stat.accounting =
            measured.usage.map(|usage| slurmd_usage::to_wire(&usage, &measured.resources));
    }
    Message::StepStat(Box::new(stat))
}

async fn step_with_any_of(rpc: &Rpc, pids: &[u32]) -> Option<StepId> {
    if !pids.iter().any(|pid| Status::of(*pid).is_some()) {
        return None;
    }
    let jobs: Vec<_> = rpc.jobs.table().all().map(|job| job.record().job).collect();
    let steps = jobs.into_iter().flat_map(|job| running(rpc, job)).collect();
    let has_one = |reply: &Reply| matches!(reply, Reply::Pids(found) if pids.iter().any(|pid| found.pids.contains(pid)));
    let replies = ask_all(rpc, steps, &Command::ListPids).await;
    replies.into_iter().find_map(|(id, reply)| has_one(&reply).then_some(id))
}

pub async fn job_of_process(rpc: &Rpc, pid: u32) -> Message {
    match step_with_any_of(rpc, &[pid]).await {
        Some(job_id) => {
            Message::JobIdResponse(JobIdResponse { job_id, return_code: ReturnCode::SUCCESS })
        }
        None => Message::ReturnCode(ReturnCode::INVALID_JOB_ID),
    }
}

/// pam_slurm_adopt on another node asks which job an ssh connection comes from.
pub async fn job_of_connection(
    rpc: &Rpc,
    request: &Request,
    question: &CallerIdRequest,
) -> Message {
    let ends = question.ends();
    let holders =
        move || ends.map(|(local, remote)| slurmd_sys::connections::holders(local, remote));
    let pids = blocking::run(Subject::Processes, patience(rpc), holders)
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    let may_know = |id: &StepId| {
        let steps = rpc.jobs.table().steps(id.job);
        request.sender.is_privileged()
            || steps.iter().any(|step| step.identity.uid == request.sender.uid())
    };
    let job_id =
        step_with_any_of(rpc, &pids).await.filter(may_know).unwrap_or(StepId::new(NO_VAL, NO_VAL));
    Message::CallerId(CallerIdResponse {
        job_id,
        return_code: ReturnCode::SUCCESS,
        node_name: rpc.config.name(),
    })
}

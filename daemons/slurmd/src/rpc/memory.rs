//! A job's memory, over all of its steps.

use slurmd_link::{Command, MemoryLimit, Reply, Usage};
use slurmd_usage::Excess;
use slurmd_wire::{
    Cancel, JobMemoryUsage, KillFlags, Message, ReturnCode, StepId, UpdateJobMemory,
    UpdateJobMemoryResponse,
};
use tracing::info;

use super::Rpc;
use super::steps::{ask, ask_all, running};
use crate::jobs::Event;

pub async fn usage(rpc: &Rpc, step_id: StepId) -> Message {
    match ask(rpc, step_id.with_step(StepId::EXTERN), Command::MeasureJob).await {
        Ok(Reply::Measurement(measured)) => {
            let bytes = measured.usage.as_ref().and_then(slurmd_usage::resident_bytes);
            let usage = bytes.map_or(0, |bytes| (bytes >> 20).max(1));
            Message::JobMemoryUsage(JobMemoryUsage { step_id, usage })
        }
        Ok(_) => Message::ReturnCode(ReturnCode::ERROR),
        Err(_) => Message::ReturnCode(ReturnCode::INVALID_JOB_ID),
    }
}

pub async fn lower(rpc: &'static Rpc, order: &UpdateJobMemory) -> Message {
    let (step_id, mib) = (order.step_id, order.memory_per_node);
    rpc.jobs.update(step_id.job, [Event::Resized { time: slurmd_sys::unix_time(), mib }]);
    let command = Command::LowerMemory(MemoryLimit { job_mib: mib });
    let replies = ask_all(rpc, running(rpc, step_id.job), &command).await;
    // The extern step's answer counts, since it stands for the job.
    let return_code = match replies.iter().find(|(id, _)| id.step == StepId::EXTERN) {
        Some((_, reply)) => slurmd_bridge::return_code(reply),
        None => ReturnCode::INVALID_JOB_ID,
    };
    if !order.notify_controller {
        return Message::ReturnCode(return_code);
    }
    let (node_name, memory_per_node) = (rpc.config.name(), mib);
    let report = UpdateJobMemoryResponse {
        step_id,
        node_name,
        memory_per_node,
        all_nodes: false,
        return_code,
    };
    tokio::task::spawn_local(rpc.uplink.tell(Message::UpdateJobMemoryResponse(report)));
    Message::ReturnCode(ReturnCode::SUCCESS)
}

/// `OverMemoryKill` for steps that are each within their limit, but not together.
pub async fn enforce(rpc: &Rpc) {
    let setup = rpc.config.setup();
    if slurmd_usage::allowance(&setup.config, 1).is_none() {
        return;
    }
    let jobs: Vec<_> = rpc
        .jobs
        .table()
        .all()
        .filter(|job| job.has_live_run())
        .map(|job| job.record().job)
        .collect();
    for job in jobs {
        let (mut sum, mut limit) = (Usage::default(), 0);
        for (_, reply) in ask_all(rpc, running(rpc, job), &Command::Measure).await {
            if let Reply::Measurement(measured) = reply {
                measured.usage.iter().for_each(|usage| slurmd_usage::merge(&mut sum, usage));
                limit = limit.max(measured.job_mib);
            }
        }
        let allowed = slurmd_usage::allowance(&setup.config, limit);
        if let Some(excess) = allowed.and_then(|allowed| Excess::find(&sum, allowed)) {
            slurmd_log::about(job).in_scope(|| info!("Job {job} {excess}"));
            let id = StepId::whole_job(job);
            rpc.uplink.notify_job(id, "Exceeded job memory limit").await;
            let cancel = Cancel {
                step_id: id,
                job_expression: None,
                sibling: None,
                signal: slurmd_bridge::SIGKILL,
                flags: KillFlags::OUT_OF_MEMORY,
            };
            let _ = rpc.uplink.controller.call(&Message::CancelStep(cancel)).await;
        }
    }
}

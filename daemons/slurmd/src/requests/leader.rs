//! A launch names its heterogeneous job's leader on the user's word. A PMI server sends to that job's
//! sockets and cancels its step, as root, so it must be the user's own job.

use slurmd_link::Step;
use slurmd_rpc::Answer;
use slurmd_wire::{JobInfoRequest, Message, ReturnCode, StepId, Version};

use crate::job::LaunchFailure;
use crate::node::Node;

pub async fn confirm(node: &Node, job: u32, step: &Step) -> Result<(), LaunchFailure> {
    let told = node.jobs.borrow().get(job).and_then(|job| job.record().leader);
    let claimed = step.mpi.as_ref().map(|layout| layout.job);
    let Some(leader) = claimed.filter(|leader| *leader != job && Some(*leader) != told) else {
        return Ok(());
    };
    let question = JobInfoRequest { job_id: StepId::whole_job(leader), show_flags: 0 };
    let answer = node.uplink.controller.call(&Message::JobInfoRequest(question)).await;
    let cause = match answer {
        Ok(Answer::Reply(Message::JobInfo(info))) => {
            match info.summary(node.release(Version::NEWEST).version, leader) {
                Some(origin) if origin.uid == step.user.uid => return Ok(()),
                _ => "it is no running job of this user".into(),
            }
        }
        Ok(_) => "the controller has no such job".into(),
        Err(error) => error.to_string(),
    };
    let cause = format!("cannot confirm job {leader} as the step's leader: {cause}");
    Err(LaunchFailure::new(ReturnCode::INVALID_JOB_CREDENTIAL, cause))
}

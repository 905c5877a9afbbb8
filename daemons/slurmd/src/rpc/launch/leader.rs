//! A launch names its heterogeneous job's leader on the user's word. A PMI server sends to that job's
//! sockets and cancels its step, as root, so it must be the user's own job.

use slurmd_link::Step;
use slurmd_wire::{ReturnCode, job_state};

use crate::base::LaunchFailure;
use crate::controller::JobStanding;
use crate::rpc::Rpc;

pub async fn confirm(rpc: &Rpc, job: u32, step: &Step) -> Result<(), LaunchFailure> {
    let told = rpc.jobs.table().get(job).and_then(|job| job.record().leader);
    let claimed = step.mpi.as_ref().map(|layout| layout.job);
    let Some(leader) = claimed.filter(|leader| *leader != job && Some(*leader) != told) else {
        return Ok(());
    };
    let is_live = |state| {
        [job_state::RUNNING, job_state::SUSPENDED].contains(&(state & job_state::BASE_MASK))
    };
    let cause = match rpc.uplink.job_at_once(leader).await {
        Ok(JobStanding::Known(job)) if job.uid == step.user.uid && is_live(job.state) => {
            return Ok(());
        }
        Ok(JobStanding::Forgotten) => "the controller has no such job".into(),
        Ok(_) => "it is no running job of this user".into(),
        Err(error) => error.to_string(),
    };
    let cause = format!("cannot confirm job {leader} as the step's leader: {cause}");
    Err(LaunchFailure::new(ReturnCode::INVALID_JOB_CREDENTIAL, cause))
}

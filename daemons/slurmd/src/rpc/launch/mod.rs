//! The three requests that start something: a prolog, a batch script, the tasks of a step.
//! Each is stored before it is acknowledged.

mod entry;
mod tasks;

use slurmd_auth::CredentialError;
use slurmd_launch::ScriptTrigger;
use slurmd_link::Role;
use slurmd_rpc::Request;
use slurmd_wire::{BatchLaunch, LaunchProlog, Message, ReturnCode, StepId};
use tracing::{debug, error, info, warn};

use self::entry::{Entry, Unentered, await_prolog_request, enter, leader_of};
pub use self::tasks::tasks;
use crate::job::{self, Event, LaunchFailure, Refusal};
use crate::node::Node;
use crate::{controller, specification};

impl From<CredentialError> for LaunchFailure {
    fn from(error: CredentialError) -> Self {
        Self::new(error.return_code(), error)
    }
}

pub async fn prolog(node: &'static Node, request: &Request, launch: &LaunchProlog) -> Message {
    let entered = async {
        let credential = node.auth.trust_credential(&request.sender, launch.credential.clone())?;
        let user = &specification::user(&credential).await;
        let (id, trigger) = (launch.step_id(), ScriptTrigger::Prolog(launch));
        if launch.stepmgr_records.is_some() {
            // The allocation stands, but no step can be made in it.
            warn!("job {}: {}", id.job, refuse_stepmgr(node, id).await);
        }
        let entry = Entry {
            credential: &credential,
            id,
            role: Role::Prolog,
            leader: launch.het_job_id,
            trigger,
            user,
            work_dir: launch.work_dir.as_ref(),
        };
        match enter(node, request, entry, None).await {
            Ok(_) | Err(Unentered::Refused(_)) => Ok(()),
            Err(Unentered::Failed(failure)) => Err(failure),
        }
    };
    if let Err(failure) = entered.await {
        give_back(node, launch.step_id(), launch.het_job_id, &failure);
    }
    Message::ReturnCode(ReturnCode::SUCCESS)
}

pub async fn batch(node: &'static Node, request: &Request, launch: &BatchLaunch) -> Message {
    let id = launch.step_id();
    let entered = async {
        let credential = node.auth.trust_credential(&request.sender, launch.credential.clone())?;
        let user = &specification::user(&credential).await;
        await_prolog_request(node, &credential, id).await;
        let step = specification::batch(node, request.version, launch, user.clone())?;
        let trigger = ScriptTrigger::Batch(launch);
        let entry = Entry {
            credential: &credential,
            id,
            role: Role::Batch,
            leader: launch.het_job_id,
            trigger,
            user,
            work_dir: launch.work_dir.as_ref(),
        };
        match enter(node, request, entry, Some(step)).await {
            Ok(_) => info!("Launching batch job {} for UID {}", id.job, credential.identity.uid),
            // The controller missed our answer and asks again, or the job is on its way back already.
            Err(Unentered::Refused(Refusal::Replayed | Refusal::PrologFailed)) => {
                debug!("job {} needs no launch", id.job)
            }
            Err(Unentered::Refused(refusal)) => {
                warn!("batch job {} is not launched: {refusal}", id.job);
                return Ok(LaunchFailure::from(refusal).code);
            }
            Err(Unentered::Failed(failure)) => return Err(failure),
        }
        Ok(ReturnCode::SUCCESS)
    };
    Message::ReturnCode(entered.await.unwrap_or_else(|failure| {
        give_back(node, id, launch.het_job_id, &failure);
        ReturnCode::SUCCESS
    }))
}

/// srun shows only the code of a refusal, so the words go by way of the controller.
async fn refuse_stepmgr(node: &Node, id: StepId) -> LaunchFailure {
    let text = specification::lacks(&node.name(), specification::STEPMGR);
    controller::notify_job(node, id.with_step(StepId::WHOLE_JOB), &text).await;
    LaunchFailure::new(ReturnCode::NOT_SUPPORTED, text)
}

/// Has the controller requeue a job that cannot start here, and hold it.
fn give_back(node: &'static Node, id: StepId, leader: u32, failure: &LaunchFailure) {
    error!("cannot launch job {}: {failure}", id.job);
    node.jobs.borrow_mut().get_or_new(id.job).set_leader(leader_of(leader));
    job::update(node, id.job, [Event::Unlaunchable { code: failure.code.0 }]);
}

//! What the controller is asked before a new job starts: whether other jobs have left this node
//! without a word, and whether the job's own client is still alive.

use std::time::Duration;

use slurmd_conf::HostList;
use slurmd_link::{Ending, EndingKind, EndingStage, JobRecord, PrologState};
use slurmd_rpc::Answer;
use slurmd_sys::{unix_milliseconds, unix_time};
use slurmd_wire::{AllocationRequest, JobInfoRequest, Message, ReturnCode, StepId, Version};
use tracing::{info, warn};

use super::{EndOrder, Job};
use crate::controller::{self, insist};
use crate::node::Node;
use crate::plugins::Stage;
use crate::specification;

/// How long after our start an abort that we missed may still be on the controller's retry list.
const RETRY_SECONDS: i64 = 180;

/// The jobs that may be gone, given that the controller has sent job `new` to `cores`. That it
/// hands out their cores again is the sign, so an ordinary launch suspects none.
pub fn suspects(node: &Node, new: u32, cores: &[u32]) -> Vec<u32> {
    let has_epilog = specification::has_script(node, Stage::Epilog);
    let just_started = unix_time() < node.started + RETRY_SECONDS;
    let suspect = |job: &&Job| {
        let record = job.record();
        let Some(owed) = record.epilog_owed.as_ref().filter(|owed| owed.can_shrink) else {
            return false;
        };
        let could_matter = record.job != new
            && job.has_begun()
            && (has_epilog || record.prolog == PrologState::Pending);
        let unwatched = just_started && record.issued < node.started;
        could_matter && (unwatched || owed.cores.iter().any(|core| cores.contains(core)))
    };
    node.jobs.borrow().all().filter(suspect).map(|job| job.record().job).collect()
}

pub async fn ask(node: &'static Node, job: u32, confirm: bool) {
    let Some(own) = record(node, job) else { return };
    if confirm && was_queued(node, &own).await {
        let waited = own.hold.map_or(0, |hold| unix_milliseconds() - hold.since);
        let waited = Duration::from_millis(waited.try_into().unwrap_or_default());
        tokio::time::sleep(controller::verdict_time(node).saturating_sub(waited)).await;
        if let Some(kind) = departure(node, &own).await {
            info!("job {job} was dropped before its prolog, which is skipped");
            return write_off(node, job, kind, own.issued);
        }
    }
    for other in suspects(node, job, own.epilog_owed.as_ref().map_or(&[], |owed| &owed.cores)) {
        let Some(before) = record(node, other) else { continue };
        if let Some(kind) = departure(node, &before).await
            && record(node, other)
                .is_some_and(|now| (now.issued, now.revoked) == (before.issued, before.revoked))
        {
            let _about = slurmd_log::about(other).entered();
            warn!(
                "job {other} has left this node unannounced; its epilog runs before job {job} starts"
            );
            write_off(node, other, kind, before.issued.max(own.issued));
        }
    }
}

/// Ends a run that the controller has taken from this node without our hearing of it.
pub fn write_off(node: &'static Node, id: u32, kind: EndingKind, time: i64) {
    let Some((record, begun)) =
        node.jobs.borrow().get(id).map(|job| (job.record().clone(), job.has_begun()))
    else {
        return;
    };
    let (setup, release) = (node.setup(), node.release(Version::NEWEST));
    let epilog = record.epilog_owed.filter(|_| begun).and_then(|owed| {
        Some((
            owed.uid,
            specification::script(node, &setup.host(release), Stage::Epilog, || owed.environment)?,
        ))
    });
    let ending =
        Ending { kind, stage: EndingStage::Ordered, reason: None, details: None, stagger: 0 };
    super::end(
        node,
        id,
        EndOrder { ending, sluid: record.sluid, time, job_start: 0 },
        epilog,
        false,
    );
}

fn record(node: &Node, job: u32) -> Option<JobRecord> {
    node.jobs.borrow().get(job).map(|job| job.record().clone())
}

/// How the job's run here is to be ended, if it is over or no longer has this node.
async fn departure(node: &Node, record: &JobRecord) -> Option<EndingKind> {
    let question = AllocationRequest { job_id: StepId::whole_job(record.job), cluster: None };
    match insist(node, || Some(Message::AllocationRequest(question.clone()))).await? {
        Answer::Reply(Message::Allocation(allocation)) => {
            let nodes =
                HostList::parse(&allocation.nodes).ok().filter(|nodes| !nodes.is_empty())?;
            nodes.position(&node.name()).is_none().then_some(EndingKind::Abort)
        }
        // Its steps get their warning, and the controller may be waiting for our report.
        Answer::Reply(Message::ReturnCode(ReturnCode::ALREADY_DONE)) => Some(EndingKind::Terminate),
        Answer::Reply(Message::ReturnCode(
            ReturnCode::INVALID_JOB_ID | ReturnCode::JOB_PENDING,
        )) => Some(EndingKind::Abort),
        _ => None,
    }
}

/// Whether the job is an srun or salloc that had to wait for its nodes. When in doubt, it is.
async fn was_queued(node: &Node, record: &JobRecord) -> bool {
    let question = JobInfoRequest { job_id: StepId::whole_job(record.job), show_flags: 0 };
    let Some(Answer::Reply(Message::JobInfo(info))) =
        insist(node, || Some(Message::JobInfoRequest(question.clone()))).await
    else {
        return true;
    };
    let origin = info.summary(node.release(Version::NEWEST).version, record.job);
    tracing::debug!("job {}: {origin:?}", record.job);
    origin.is_none_or(|origin| {
        !origin.is_batch && (origin.accrued || origin.submitted < origin.started)
    })
}

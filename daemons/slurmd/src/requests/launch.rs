//! The three requests that start something: a prolog, a batch script, the tasks of a step.
//! Each is stored before it is acknowledged.

use slurmd_auth::{CredentialError, Reader, VerifiedCredential};
use slurmd_link::{EndingKind, Identity, Payload, Role, Script, Serial, Srun, Step, User, Work};
use slurmd_placement::ScriptTrigger;
use slurmd_rpc::{Peer, Request, Responder};
use slurmd_wire::{
    BatchLaunch, LaunchFlags, LaunchProlog, LaunchTasks, LaunchTasksResponse, Message, ReturnCode,
    ReturnCodeWithText, StepComplete, StepId, Text,
};
use tokio::time::{sleep, timeout};
use tracing::{debug, error, info, warn};

use crate::controller;
use crate::job::{self, Arrival, Event, LaunchFailure, Refusal};
use crate::node::Node;
use crate::plugins::Stage;
use crate::specification::{self, Caller, Tenant};

/// srun gives a launch up if the connection breaks, so one that takes longer than this is
/// acknowledged and told of its fate later.
const PROMPT_START: std::time::Duration = std::time::Duration::from_secs(1);

impl From<CredentialError> for LaunchFailure {
    fn from(error: CredentialError) -> Self {
        Self::new(error.return_code(), error)
    }
}

/// A request that is ready to be entered into its job.
struct Entry<'a> {
    credential: &'a VerifiedCredential,
    id: StepId,
    role: Role,
    leader: u32,
    trigger: ScriptTrigger<'a>,
    user: &'a User,
    work_dir: Option<&'a Text>,
}

impl Entry<'_> {
    fn supersedes(&self, job: &job::Job) -> bool {
        job.is_superseded_by(self.credential.restart_count, self.role, self.credential.created)
    }
}

enum Unentered {
    Refused(Refusal),
    Failed(LaunchFailure),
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

pub async fn tasks(
    node: &'static Node,
    request: &Request,
    launch: &LaunchTasks,
    responder: Responder,
) {
    let (id, uid, origin) = (launch.step_id, request.sender.uid(), request.origin.ip());
    let refuse = |responder: Responder, failure: LaunchFailure| {
        node.complaints
            .error(format_args!("cannot launch step {id} for uid {uid} at {origin}: {failure}"));
        let text = Some(format!("{}: {failure}", node.name()).into());
        responder
            .reply(Message::ReturnCodeWithText(ReturnCodeWithText { code: failure.code, text }))
    };
    let (serial, late) = match enter_tasks(node, request, launch).await {
        Ok(entered) => entered,
        Err(failure) => {
            refuse(responder, failure).sent().await;
            return;
        }
    };
    info!("launch task StepId={id} request from UID:{uid} HOST:{origin}");
    let mut started = node.jobs.borrow_mut().await_start(serial);
    let held = node.jobs.borrow().get(id.job).is_some_and(|job| job.record().hold.is_some());
    // srun waits seconds for this answer but minutes for its tasks, so no long wait is sat out here.
    tokio::select! {
        Ok(result) = &mut started => {
            let delivery = match result {
                Ok(()) => responder.reply_code(ReturnCode::SUCCESS),
                Err(failure) => refuse(responder, failure),
            };
            delivery.sent().await;
            return;
        }
        () = sleep(PROMPT_START) => {}
        () = std::future::ready(()), if held => {}
        () = node.until_leaving() => {}
    }
    responder.reply_code(ReturnCode::SUCCESS).sent().await;
    tokio::task::spawn_local(async move {
        if let Ok(Err(failure)) = started.await {
            late.tell(node, &failure).await;
        }
    });
}

async fn enter_tasks(
    node: &'static Node,
    request: &Request,
    launch: &LaunchTasks,
) -> Result<(Serial, LateFailure), LaunchFailure> {
    let (sender, id, allocated) =
        (&request.sender, launch.step_id, !launch.flags.contains(LaunchFlags::NO_ALLOC));
    // Before its signature is used up, so that nobody can spoil another's credential.
    if sender.uid() != launch.identity().uid && !sender.is_privileged() {
        return Err(LaunchFailure::new(
            ReturnCode::INVALID_JOB_CREDENTIAL,
            "the credential is another user's",
        ));
    }
    let credential = match allocated {
        true => node.auth.verify_credential(launch.credential.clone()).await?,
        false => node.auth.trust_credential(sender, launch.credential.clone())?,
    };
    if !launch.stepmgr.is_empty()
        || launch.stepmgr_records.is_some()
        || launch.flags.contains(LaunchFlags::LOCAL_IO)
    {
        return Err(refuse_stepmgr(node, credential.step_id).await);
    }
    let user = &specification::user(&credential).await;
    let caller =
        Caller { address: request.origin.ip(), uid: sender.uid(), version: request.version };
    let step = specification::step(node, launch, user.clone(), caller).await?;
    super::leader::confirm(node, id.job, &step).await?;
    // The request's sluid is the user's word.
    let id = StepId { sluid: credential.step_id.sluid, ..id };
    let task_ids = step.tasks.iter().map(|task| task.id).collect();
    let late = LateFailure {
        id,
        srun: step.srun.clone(),
        task_ids,
        rank: step.tree.as_ref().map(|tree| tree.rank),
    };
    if allocated {
        await_prolog_request(node, &credential, id).await;
    }
    let (role, trigger) = (slurmd_bridge::role(id), ScriptTrigger::Tasks(launch));
    let entry = Entry {
        credential: &credential,
        id,
        role,
        leader: 0,
        trigger,
        user,
        work_dir: launch.work_dir.as_ref(),
    };
    match enter(node, request, entry, Some(step)).await {
        Ok(serial) => Ok((serial, late)),
        Err(Unentered::Refused(refusal)) => Err(refusal.into()),
        Err(Unentered::Failed(failure)) => {
            node.auth.allow_retry(&credential);
            Err(failure)
        }
    }
}

fn identity(node: &Node, credential: &VerifiedCredential, id: StepId, role: Role) -> Identity {
    let issued = node
        .jobs
        .borrow()
        .get(id.job)
        .map_or(credential.created, |job| job.issue_time(id.sluid, credential.created));
    Identity { job: id.job, sluid: id.sluid, role, uid: credential.identity.uid, issued }
}

fn leader_of(het_job_id: u32) -> Option<u32> {
    Some(het_job_id).filter(|id| ![0, slurmd_wire::NO_VAL].contains(id))
}

/// Under `PrologFlags=Alloc` a launch can overtake the request for its prolog. If that never
/// comes, the launch runs the prolog itself, where stock would drain the node.
async fn await_prolog_request(node: &Node, credential: &VerifiedCredential, id: StepId) {
    let config = &node.setup().config;
    if !config.prolog_flags.alloc
        || (!specification::has_script(node, Stage::Prolog) && !config.prolog_flags.contain)
    {
        return;
    }
    let due = || {
        let identity = identity(node, credential, id, Role::Prolog);
        node.jobs.borrow().get(id.job).is_none_or(|job| job.needs_prolog(&identity))
    };
    let mut news = node.job_news.subscribe();
    tokio::select! {
        _ = timeout(config.message_timeout / 2, news.wait_for(|()| !due())) => {}
        () = node.until_leaving() => {}
    }
}

/// The job's extern step, if this request could be the one to start it.
async fn container(
    node: &Node,
    request: &Request,
    entry: &Entry<'_>,
) -> Result<Option<Step>, LaunchFailure> {
    let unallocated = matches!(entry.trigger, ScriptTrigger::Tasks(launch) if launch.flags.contains(LaunchFlags::NO_ALLOC));
    let settled = node
        .jobs
        .borrow()
        .get(entry.id.job)
        .is_some_and(|job| job.extern_step().is_some() && !entry.supersedes(job));
    if !node.setup().config.prolog_flags.contain || unallocated || settled {
        return Ok(None);
    }
    let &Entry { credential, id, user, work_dir, .. } = entry;
    let x11 =
        if let ScriptTrigger::Prolog(launch) = entry.trigger { Some(&launch.x11) } else { None };
    let tenant = Tenant { credential, id, user, x11, het_job: leader_of(entry.leader), work_dir };
    specification::extern_step(node, request.version, tenant).await.map(Some)
}

/// Admits the request and stores it, after its prolog and extern step if those are due. Returns
/// the last serial used.
async fn enter(
    node: &'static Node,
    request: &Request,
    entry: Entry<'_>,
    step: Option<Step>,
) -> Result<Serial, Unentered> {
    let container = container(node, request, &entry).await.map_err(Unentered::Failed)?;
    let user_name = &entry.user.name.to_string_lossy();
    let (setup, id) = (node.setup(), entry.id.job);
    let restarts = entry.credential.restart_count;
    if node.jobs.borrow().get(id).is_some_and(|job| entry.supersedes(job)) {
        warn!(
            "job {id} starts again without this node having heard of its end; its earlier run is ended first"
        );
        job::write_off(node, id, EndingKind::Abort, entry.credential.created - 1);
    }
    let identity = identity(node, entry.credential, entry.id, entry.role);
    let known = node
        .jobs
        .borrow()
        .get(id)
        .map(|job| job.admit(&identity).map(|()| job.needs_prolog(&identity)));
    let needs_prolog = known.unwrap_or(Ok(true)).map_err(Unentered::Refused)?;

    // A slurmd may have died between storing the prolog and the extern step.
    let half_stored = || {
        node.jobs
            .borrow()
            .get(id)
            .is_some_and(|job| job.is_in_prolog() && job.extern_step().is_none())
    };
    let mut container = container.filter(|_| needs_prolog || half_stored());
    let inside = container.as_ref().filter(|_| setup.config.prolog_flags.run_in_job);
    let cgroups = inside.and_then(|container| container.cgroups.clone());

    let host = setup.host(node.release(request.version));
    let prolog = needs_prolog.then(|| {
        specification::script(node, &host, Stage::Prolog, || {
            specification::script_variables(&setup, &host, entry.trigger, user_name)
        })
    });
    let mut stored = Vec::new();
    let mut store = |identity, payload| {
        let (serial, result) = job::store(node, &Work { identity, payload });
        stored.push(serial);
        result.map(|()| serial).map_err(|cause| {
            stored.iter().for_each(|serial| node.spool.remove_work(*serial));
            let failure = LaunchFailure::from(cause);
            controller::drain_if_spool_full(node, &failure);
            Unentered::Failed(failure)
        })
    };
    let mut events = Vec::new();
    if let Some(script) = prolog {
        let script = script
            .map(|script| Payload::Script(Box::new(Script { cgroups: cgroups.clone(), ..script })))
            .map(|script| store(Identity { role: Role::Prolog, ..identity }, script))
            .transpose()?;
        let epilog_owed =
            specification::epilog_owed(node, &host, entry.credential, entry.trigger, user_name);
        if let Some(container) = container.as_mut().filter(|_| setup.config.prolog_flags.run_in_job)
        {
            let environment =
                || epilog_owed.iter().flat_map(|owed| owed.environment.clone()).collect();
            let epilog = specification::script(node, &host, Stage::Epilog, environment);
            // Without an epilog there is still its report.
            container.epilog_for_stock = Some(epilog.unwrap_or_default());
        }
        let doubts_others = epilog_owed
            .as_ref()
            .is_some_and(|owed| !job::suspects(node, id, &owed.cores).is_empty());
        let doubts_client = setup.node.parameters.confirm_allocations
            && entry.role == Role::Prolog
            && epilog_owed.is_some();
        let arrival = Arrival {
            restarts,
            epilog_owed,
            doubts_others,
            doubts_client,
            epilog_cgroups: cgroups,
        };
        events.push(Event::PrologDue { identity, script, arrival: arrival.into() });
    }
    if let Some(container) = container {
        let identity = Identity { role: Role::EXTERN, ..identity };
        events.push(Event::Stored(store(identity, Payload::Step(Box::new(container)))?, identity));
    }
    let mut serial = Serial(0);
    match step {
        Some(step) => {
            serial = store(identity, Payload::Step(Box::new(step)))?;
            events.push(Event::Stored(serial, identity));
        }
        None => events.extend((!setup.config.prolog_flags.no_hold).then_some(Event::PrologAwaited)),
    }
    node.jobs.borrow_mut().get_or_new(id).set_leader(leader_of(entry.leader));
    job::update(node, id, events);
    Ok(serial)
}

/// What srun and the controller must be told if a launch fails after it was acknowledged.
struct LateFailure {
    id: StepId,
    srun: Option<Srun>,
    task_ids: Vec<u32>,
    rank: Option<u32>,
}

impl LateFailure {
    async fn tell(self, node: &Node, failure: &LaunchFailure) {
        let Self { id: step_id, srun, task_ids, rank } = self;
        if let Some(Srun { messages: Some(address), protocol, uid, .. }) = srun
            && let Ok(version) = slurmd_wire::Version::from_wire(protocol)
        {
            let pids = vec![0; task_ids.len()];
            let response = LaunchTasksResponse {
                step_id,
                return_code: failure.code,
                node_name: node.name(),
                pids,
                task_ids,
            };
            let (peer, patience) = (
                Peer { address, version, reader: Reader::Uid(uid) },
                node.setup().config.message_timeout,
            );
            let _ = node.client.call(peer, &Message::LaunchTasksResponse(response), patience).await;
        }
        if let Some(rank) = rank {
            let status = failure.code.0.cast_unsigned();
            let complete = StepComplete {
                step_id,
                first_rank: rank,
                last_rank: rank,
                status,
                ..Default::default()
            };
            controller::insist(node, || Some(Message::StepComplete(Box::new(complete.clone()))))
                .await;
        }
    }
}

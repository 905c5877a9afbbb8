//! Entering a launch into its job, with the prolog and the extern step that must come before it.

use slurmd_auth::VerifiedCredential;
use slurmd_launch::ScriptTrigger;
use slurmd_link::{EndingKind, Identity, Payload, Role, Script, Serial, Step, User, Work};
use slurmd_rpc::Request;
use slurmd_wire::{LaunchFlags, StepId, Text};
use tokio::time::timeout;
use tracing::warn;

use crate::controller;
use crate::job::{self, Arrival, Event, LaunchFailure, Refusal};
use crate::node::Node;
use crate::plugins::Stage;
use crate::specification::{self, Tenant};

/// A request that is ready to be entered into its job.
pub struct Entry<'a> {
    pub credential: &'a VerifiedCredential,
    pub id: StepId,
    pub role: Role,
    pub leader: u32,
    pub trigger: ScriptTrigger<'a>,
    pub user: &'a User,
    pub work_dir: Option<&'a Text>,
}

impl Entry<'_> {
    fn supersedes(&self, job: &job::Job) -> bool {
        job.is_superseded_by(self.credential.restart_count, self.role, self.credential.created)
    }
}

pub enum Unentered {
    Refused(Refusal),
    Failed(LaunchFailure),
}

fn identity(node: &Node, credential: &VerifiedCredential, id: StepId, role: Role) -> Identity {
    let issued = node
        .jobs
        .borrow()
        .get(id.job)
        .map_or(credential.created, |job| job.issue_time(id.sluid, credential.created));
    Identity { job: id.job, sluid: id.sluid, role, uid: credential.identity.uid, issued }
}

pub fn leader_of(het_job_id: u32) -> Option<u32> {
    Some(het_job_id).filter(|id| ![0, slurmd_wire::NO_VAL].contains(id))
}

/// Under `PrologFlags=Alloc` a launch can overtake the request for its prolog. If that never
/// comes, the launch runs the prolog itself, where stock would drain the node.
pub async fn await_prolog_request(node: &Node, credential: &VerifiedCredential, id: StepId) {
    let config = &node.setup().config;
    if !node.release(slurmd_wire::Version::NEWEST).prolog_at_allocation(config)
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
pub async fn enter(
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
        let (serial, result) = job::store(node, Work { identity, payload });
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

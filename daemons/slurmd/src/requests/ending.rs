//! The controller's orders to end a job, or one step of it.

use nix::libc::{SIGCONT, SIGKILL, SIGTERM};
use slurmd_conf::HostList;
use slurmd_link::{Command, Ending, EndingKind, EndingStage, Identity, Reply, Role, Work};
use slurmd_placement::ScriptTrigger;
use slurmd_rpc::Request;
use slurmd_wire::{KillFlags, Message, ReturnCode, TerminateJob, job_state, signal};
use tokio::task::spawn_local;
use tracing::{error, info};

use crate::job::{self, EndOrder, EndVerdict, Event};
use crate::node::Node;
use crate::specification;

/// In a job of more nodes than this, they take turns to report their epilogs.
const UNSTAGGERED_NODES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Ended,
    Aborted,
    /// By a time limit or a preemption, with the pseudo-signal that says which.
    Cut(u16),
}

pub async fn end(
    node: &'static Node,
    request: &Request,
    message: &TerminateJob,
    cause: Cause,
) -> Message {
    if let (Cause::Cut(reason), false) = (cause, message.step_id.is_whole_job()) {
        spawn_local(cut_step(node, message.clone(), reason));
        return Message::ReturnCode(ReturnCode::SUCCESS);
    }
    let (setup, id) = (node.setup(), message.step_id.job);
    let mut epilog = None;
    if !setup.config.epilog.patterns.is_empty() {
        let named = message
            .credential
            .as_ref()
            .and_then(|credential| credential.identity.user_name.as_ref());
        let user_name = match named {
            Some(name) => name.to_string(),
            None => specification::user_name(message.uid).await,
        };
        let host = setup.host(node.release(request.version));
        epilog = specification::script(
            &host,
            &setup.config.epilog,
            ScriptTrigger::Ending(message),
            &user_name,
        );
    }

    let order = order(node, message, cause);
    let (verdict, issued, has_works) = {
        let mut jobs = node.jobs.borrow_mut();
        let job = jobs.get_or_new(id);
        (job.judge(&order), job.revocation_time(&order), job.has_works())
    };
    if verdict == EndVerdict::Stale {
        info!("an order to end an earlier run of job {id} is ignored");
    }
    let mut events = vec![Event::End(order)];
    let complete = verdict == EndVerdict::Complete
        || (verdict == EndVerdict::First && !has_works && epilog.is_none());
    if let Some(payload) = epilog.filter(|_| verdict == EndVerdict::First) {
        let identity = Identity {
            job: id,
            sluid: message.step_id.sluid,
            role: Role::Epilog,
            uid: message.uid,
            issued,
        };
        // If it cannot be stored it cannot start, and the controller hears of a failed epilog.
        let (serial, stored) = job::store(node, &Work { identity, payload });
        stored.unwrap_or_else(|cause| error!("{cause}"));
        events.push(Event::Stored(serial, identity));
    }
    // This reply is the whole report, and saves the controller a message.
    let answered = complete && cause != Cause::Aborted;
    events.extend(answered.then_some(Event::EndAnswered));
    job::update(node, id, events);
    Message::ReturnCode(if answered {
        ReturnCode::KILL_JOB_ALREADY_COMPLETE
    } else {
        ReturnCode::SUCCESS
    })
}

fn order(node: &Node, message: &TerminateJob, cause: Cause) -> EndOrder {
    let reason = match (cause, message.job_state & job_state::BASE_MASK) {
        (Cause::Cut(reason), _) => Some(reason),
        (_, job_state::NODE_FAIL) => Some(signal::NODE_FAIL),
        (_, job_state::PENDING) => Some(signal::REQUEUED),
        (_, job_state::FAILED) => Some(signal::FAILURE),
        _ => None,
    };
    let setup = node.setup();
    let nodes =
        HostList::parse(&message.nodes).ok().filter(|nodes| nodes.len() > UNSTAGGERED_NODES);
    let turn = nodes.and_then(|nodes| nodes.position(&setup.node.name)).unwrap_or_default();
    let stagger =
        (setup.config.epilog_msg_time.as_micros() * turn as u128).try_into().unwrap_or_default();
    let kind = if cause == Cause::Aborted { EndingKind::Abort } else { EndingKind::Terminate };
    let details = message.details.clone().map(Into::into);
    EndOrder {
        ending: Ending { kind, stage: EndingStage::Ordered, reason, details, stagger },
        sluid: message.step_id.sluid,
        time: message.time,
        job_start: message.start_time,
    }
}

/// The controller repeats this until the step is gone, so it need not survive a restart.
async fn cut_step(node: &Node, message: TerminateJob, reason: u16) {
    let stepd = node.jobs.borrow().stepd(message.step_id);
    let Some(stepd) = stepd else { return };
    let details = message.details.unwrap_or_default();
    let send = async |number: i32| {
        let number = number.try_into().unwrap_or_default();
        stepd
            .ask(Command::Signal(slurmd_bridge::link_signal(number, KillFlags::empty(), &details)))
            .await
    };
    for number in [reason.into(), SIGCONT, SIGTERM] {
        if send(number).await != Reply::Done {
            return;
        }
    }
    tokio::time::sleep(job::kill_wait(&node.setup().config)).await;
    send(SIGKILL).await;
}

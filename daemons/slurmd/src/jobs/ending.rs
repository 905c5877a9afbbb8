//! The controller's orders to end a job, or one step of it.

use nix::libc::{SIGCONT, SIGKILL, SIGTERM};
use slurmd_conf::HostList;
use slurmd_launch::ScriptTrigger;
use slurmd_link::{Command, Ending, EndingKind, EndingStage, Reply};
use slurmd_rpc::Request;
use slurmd_wire::{KillFlags, Message, ReturnCode, TerminateJob, job_state, signal};
use tokio::task::spawn_local;

use crate::job::{self, EndOrder, Job};
use crate::node::Node;
use crate::plugins::Stage;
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
    if specification::has_script(node, Stage::Epilog) {
        let named = message
            .credential
            .as_ref()
            .and_then(|credential| credential.identity.user_name.as_ref());
        let user_name = match named {
            Some(name) => name.to_string(),
            None => specification::user_name(message.uid).await,
        };
        let host = setup.host(node.release(request.version));
        let environment = || {
            specification::script_variables(
                &setup,
                &host,
                ScriptTrigger::Ending(message),
                &user_name,
            )
        };
        epilog = specification::script(node, &host, Stage::Epilog, environment)
            .filter(|_| earns_epilog(node, message, cause));
    }
    // That reply is the whole report, and saves the controller a message.
    let epilog = epilog.map(|epilog| (message.uid, epilog));
    let complete = job::end(node, id, order(node, message, cause), epilog, cause != Cause::Aborted);
    Message::ReturnCode(if complete {
        ReturnCode::KILL_JOB_ALREADY_COMPLETE
    } else {
        ReturnCode::SUCCESS
    })
}

/// Stock runs the epilog of a job that never did anything here, and so do we, unless its prolog
/// should have run first or the node has since gone to another job.
fn earns_epilog(node: &Node, message: &TerminateJob, cause: Cause) -> bool {
    let jobs = node.jobs.borrow();
    // Under RunInJob, stock's extern step runs the epilog itself.
    let holder = jobs.stepd(message.step_id.with_step(slurmd_wire::StepId::EXTERN));
    if node.setup().config.prolog_flags.run_in_job && holder.is_some_and(|stepd| stepd.is_stock) {
        return false;
    }
    let overtaken = || {
        jobs.all()
            .any(|job| job.has_begun() && job.has_live_run() && job.record().issued >= message.time)
    };
    let release = node.release(slurmd_wire::Version::NEWEST);
    jobs.get(message.step_id.job).is_some_and(Job::has_begun)
        || !(release.prolog_at_allocation(&node.setup().config)
            || (cause == Cause::Aborted && overtaken()))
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

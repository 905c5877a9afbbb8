//! One connection: its request is authenticated, checked against who may send it, and handled.

mod access;
mod attach;
mod daemon;
mod ending;
mod forward_data;
mod launch;
mod leader;
mod memory;
mod steps;

use std::sync::Arc;

use slurmd_conf::DebugFlags;
use slurmd_rpc::{FrameError, ReceiveError, Request, Responder, Server, Visitor};
use slurmd_wire::{Message, ReturnCode, StepId, Version, signal};
use tracing::{Instrument, Span, debug, info};

use self::ending::Cause;
use crate::http::metrics::{self, Failure};
use crate::node::Node;
use crate::peers::Peers;

pub async fn serve(node: &'static Node, visitor: Visitor) {
    let peer = visitor.peer;
    let (setup, arrived) = (node.setup(), std::time::Instant::now());
    let has_http = !setup.config.communication.disable_http;
    let peers = Arc::new(Peers::of(node));
    let settings = setup.server_settings(node.release(Version::NEWEST));
    let (request, responder) =
        match Server::new(node.auth.clone(), peers, settings).receive(visitor).await {
            Ok(received) => received,
            // Load balancers and monitors do this all day.
            Err(ReceiveError::Frame(FrameError::Closed)) => return,
            Err(ReceiveError::Http { start, stream, place }) if has_http => {
                return crate::http::serve(node, &start, stream, &place).await;
            }
            Err(cause) => {
                metrics::record(node, |totals| totals.count_failure(Failure::Request));
                return node
                    .complaints
                    .error(format_args!("refused a connection from {peer}: {cause}"));
            }
        };
    let (name, uid) = (request.message.name(), request.sender.uid());
    let about = subject(&request.message).map_or_else(Span::none, slurmd_log::about);
    about.in_scope(|| {
        if setup.debugging.flags().intersects(DebugFlags::REQUESTS) {
            info!("{name} from uid {uid} at {peer}");
        } else {
            debug!("{name} from uid {uid} at {peer}");
        }
    });
    match access::check(node, &request) {
        Ok(()) => {
            // Boxed, so that a connection that only idles does not pay for every handler's state.
            Box::pin(handle(node, request, responder)).instrument(about).await;
            metrics::record(node, |totals| totals.time_request(name, arrived.elapsed()));
        }
        Err(denial) => {
            about.in_scope(|| denial.log(node, format_args!("{name} from uid {uid} at {peer}")));
            if !matches!(denial, access::Denial::NoSuchJob) {
                metrics::record(node, |totals| totals.count_failure(Failure::Request));
            }
            if let Message::Reattach(_) = request.message {
                responder.reply(attach::refusal(node, denial.code())).sent().await;
            } else {
                answer(responder, denial.code()).await;
            }
        }
    }
}

/// The job or step that the request's lines in the log are about.
fn subject(message: &Message) -> Option<StepId> {
    Some(match message {
        Message::LaunchTasks(launch) => launch.step_id,
        Message::BatchLaunch(launch) => launch.step_id(),
        Message::LaunchProlog(launch) => StepId::whole_job(launch.step_id().job),
        Message::TerminateJob(job)
        | Message::AbortJob(job)
        | Message::KillTimeLimit(job)
        | Message::KillPreempted(job) => job.step_id,
        Message::SignalTasks(order) | Message::TerminateTasks(order) => order.step_id,
        Message::Reattach(order) => order.step_id,
        Message::StepComplete(done) => done.step_id,
        Message::JobNotify(notice) => notice.step_id,
        Message::StepPidsRequest(id) | Message::StepStatRequest(id) => *id,
        _ => return None,
    })
}

async fn answer(responder: Responder, code: ReturnCode) {
    responder.reply_code(code).sent().await;
}

async fn handle(node: &'static Node, request: Request, responder: Responder) {
    if let Message::LaunchTasks(_) | Message::BatchLaunch(_) | Message::LaunchProlog(_) =
        request.message
    {
        node.facilities().plugins.follow_file(&node.setup().config, &node.stepd).await;
    }
    let reply = match &request.message {
        Message::LaunchTasks(tasks) => {
            return launch::tasks(node, &request, tasks, responder).await;
        }
        Message::BatchLaunch(batch) => launch::batch(node, &request, batch).await,
        Message::LaunchProlog(prolog) => launch::prolog(node, &request, prolog).await,

        Message::TerminateJob(job) => ending::end(node, &request, job, Cause::Ended).await,
        Message::AbortJob(job) => ending::end(node, &request, job, Cause::Aborted).await,
        Message::KillTimeLimit(job) => {
            ending::end(node, &request, job, Cause::Cut(signal::TIME_LIMIT)).await
        }
        Message::KillPreempted(job) => {
            ending::end(node, &request, job, Cause::Cut(signal::PREEMPTED)).await
        }

        Message::SignalTasks(order) => steps::signal(node, order).await,
        Message::TerminateTasks(order) => steps::terminate(node, order.step_id).await,
        Message::FileBroadcast(file) => {
            crate::broadcast::receive(node, &request.sender, file).await
        }
        Message::Reattach(order) => attach::attach(node, &request, order).await,
        Message::Suspend(order) => steps::suspend(node, order),
        Message::StepComplete(done) => steps::ranks_done(node, done).await,
        Message::StepPidsRequest(id) => steps::pids(node, *id).await,
        Message::StepStatRequest(id) => steps::stat(node, *id).await,
        Message::JobIdRequest(question) => steps::job_of_process(node, question.pid).await,
        Message::CallerIdRequest(question) => {
            steps::job_of_connection(node, &request, question).await
        }
        Message::ForwardData(data) => forward_data::deliver(node, &request, data).await,
        Message::JobMemoryUsageRequest(id) => memory::usage(node, *id).await,
        Message::UpdateJobMemory(order) => memory::lower(node, order).await,
        Message::JobNotify(notice) => {
            steps::notify(node, notice);
            return responder.close().await;
        }

        Message::Ping => {
            tokio::task::spawn_local(memory::enforce(node));
            daemon::vitals(node)
        }
        Message::RegistrationRequest => {
            tokio::task::spawn_local(crate::controller::registration_asked(node));
            daemon::vitals(node)
        }
        Message::HealthCheck => daemon::health_check(node, None),
        Message::NodeHealthCheck(verdict) => daemon::health_check(node, Some(verdict.healthy)),
        Message::SetDebugLevel(order) => daemon::set_debug_level(node, order),
        Message::SetDebugFlags(order) => daemon::set_debug_flags(node, order),
        Message::RunPowerAction(order) => {
            tokio::task::spawn_local(crate::power::run(node, order.clone()));
            return responder.close().await;
        }
        Message::AcctGatherUpdate => {
            tokio::task::spawn_local(memory::enforce(node));
            daemon::energy(node)
        }
        Message::AcctGatherEnergy(question) => daemon::sensors(node, question),
        Message::DaemonStatusRequest => daemon::status(node, request.version),
        Message::Reboot(request) => {
            crate::reboot::ask(node, request);
            return responder.close().await;
        }
        Message::ReconfigureWithConfig(files) => {
            crate::configless::take_pushed(node, files);
            return responder.close().await;
        }
        Message::Reconfigure => {
            node.reconfigure_asked.notify_one();
            return responder.close().await;
        }
        Message::Shutdown(_) => {
            responder.close().await;
            return node.shutdown_asked.notify_one();
        }
        other => {
            node.complaints.error(format_args!("{} is not supported", other.name()));
            Message::ReturnCode(ReturnCode::NOT_SUPPORTED)
        }
    };
    responder.reply(reply).sent().await;
}

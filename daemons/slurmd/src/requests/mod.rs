//! One connection: its request is authenticated, checked against who may send it, and handled.

mod access;
mod attach;
mod daemon;
mod ending;
mod forward_data;
mod launch;
mod memory;
mod steps;

use slurmd_rpc::{FrameError, ReceiveError, Request, Responder, Server};
use slurmd_wire::{Message, ReturnCode, Version, signal};
use tokio::net::TcpStream;
use tracing::debug;

use self::ending::Cause;
use crate::node::Node;

pub async fn serve(node: &'static Node, stream: TcpStream) {
    let peer =
        stream.peer_addr().map_or_else(|_| "a vanished peer".into(), |address| address.to_string());
    let setup = node.setup();
    let settings = setup.server_settings(node.release(Version::NEWEST));
    let (request, responder) =
        match Server::new(node.auth.clone(), setup, settings).receive(stream).await {
            Ok(received) => received,
            // Load balancers and monitors do this all day.
            Err(ReceiveError::Frame(FrameError::Closed)) => return,
            Err(cause) => {
                return node
                    .complaints
                    .error(format_args!("refused a connection from {peer}: {cause}"));
            }
        };
    let (name, uid) = (request.message.name(), request.sender.uid());
    debug!("{name} from uid {uid} at {peer}");
    match access::check(node, &request) {
        Ok(()) => handle(node, request, responder).await,
        Err(denial) => {
            denial.log(node, format_args!("{name} from uid {uid} at {peer}"));
            if let Message::Reattach(_) = request.message {
                responder.reply(attach::refusal(node, denial.code())).sent().await;
            } else {
                answer(responder, denial.code()).await;
            }
        }
    }
}

async fn answer(responder: Responder, code: ReturnCode) {
    responder.reply_code(code).sent().await;
}

async fn handle(node: &'static Node, request: Request, responder: Responder) {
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
        Message::HealthCheck | Message::NodeHealthCheck(_) => {
            tokio::task::spawn_local(memory::enforce(node));
            Message::ReturnCode(ReturnCode::SUCCESS)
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

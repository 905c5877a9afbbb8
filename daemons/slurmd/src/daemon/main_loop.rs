//! The main loop: connections and signals, until it is time to stop or to become another slurmd.

use std::time::Duration;
use std::{io, iter};

use slurmd_rpc::Admission;
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use crate::node::Node;
use crate::reconfigure::{self, OwnBinary};
use crate::status::{Awaited, waits};
use crate::{
    controller, cred_state, health, logging, programs, reboot, requests, startup, systemd,
};

/// How long requests that are under way get to finish when slurmd leaves.
const GRACE: Duration = Duration::from_secs(1);

pub struct Signals {
    stop: [Signal; 3],
    reconfigure: Signal,
    hand_back: Signal,
    reopen_logs: Signal,
    child_exit: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        // A stock slurmd that hands over leaves its own mask behind.
        let signals = Self {
            stop: [
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
                signal(SignalKind::quit())?,
            ],
            reconfigure: signal(SignalKind::hangup())?,
            hand_back: signal(SignalKind::user_defined1())?,
            reopen_logs: signal(SignalKind::user_defined2())?,
            child_exit: signal(SignalKind::child())?,
        };
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        Ok(signals)
    }
}

pub async fn serve(
    node: &'static Node,
    mut listener: TcpListener,
    mut signals: Signals,
    binary: OwnBinary,
) {
    spawn_local(cred_state::keep_written(node));
    controller::start(node);
    spawn_local(reboot::carry_out_requests(node));
    let admission = Admission::new(startup::most_descriptors());
    let mut requests = JoinSet::new();
    let mut reconfiguring = JoinSet::new();
    let (mut job_news, mut handing_back) = (node.job_news.subscribe(), false);
    let [terminate, interrupt, quit] = &mut signals.stop;
    let busy = || node.jobs.borrow().have_private_work() || reboot::is_pending(node);
    while !handing_back || busy() {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    requests.spawn_local(requests::serve(node, admission.admit(stream, peer).await));
                }
                Err(cause) => {
                    node.complaints.error(format_args!("cannot accept a connection: {cause}"));
                    sleep(Duration::from_millis(20)).await;
                }
            },
            Some(_) = requests.join_next() => {}
            _ = signals.child_exit.recv() => programs::reap(),
            _ = signals.reopen_logs.recv() => {
                logging::configure(&node.cli, &node.setup(), false).unwrap_or_else(|cause| error!("{cause}"));
                node.settings.send_modify(|_| {});
            }
            _ = signals.reconfigure.recv() => node.reconfigure_asked.notify_one(),
            () = node.reconfigure_asked.notified(), if reconfiguring.is_empty() => {
                systemd::reloading();
                reconfiguring.spawn_local(reconfigure::prepare(node, binary.clone()));
            }
            Some(Ok(prepared)) = reconfiguring.join_next() => {
                if reconfigure::apply(node, prepared, &mut listener) {
                    wind_down(node, &mut requests).await;
                    node.sack.pause().await;
                    error!("cannot execute the new slurmd: {}", binary.execute(node, &listener));
                    node.sack.resume();
                    node.leaving.send_replace(false);
                }
                systemd::ready();
            }
            _ = signals.hand_back.recv() => {
                info!("stopping as soon as no prolog, epilog or report is under way");
                waits::begin(Awaited::Rollback, "prologs, epilogs and reports to end, to stop then");
                handing_back = true;
            }
            _ = job_news.changed(), if handing_back => {}
            () = node.shutdown_asked.notified() => break,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = quit.recv() => break,
        }
    }
    handing_back &= !busy();
    systemd::stopping();
    // Callers try a refused connection again, but not one that was taken and then reset.
    if let Ok(listener) = listener.into_std() {
        let queue = iter::from_fn(|| listener.accept().ok()).take(startup::BACKLOG as usize);
        for (stream, peer) in queue {
            let Ok(stream) = adopt(stream) else { break };
            requests.spawn_local(requests::serve(node, admission.admit(stream, peer).await));
        }
    }
    wind_down(node, &mut requests).await;
    // The last requests may have begun something new.
    while handing_back && busy() {
        tokio::select! {
            _ = job_news.changed() => cred_state::write(node),
            _ = terminate.recv() => break,
        }
    }
    node.sack.pause().await;
}

fn adopt(stream: std::net::TcpStream) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    TcpStream::from_std(stream)
}

async fn wind_down(node: &Node, requests: &mut JoinSet<()>) {
    node.leaving.send_replace(true);
    let _ = timeout(GRACE, async { while requests.join_next().await.is_some() {} }).await;
    health::stop_all();
    cred_state::write(node);
    node.facilities().plugins.stop().await;
}

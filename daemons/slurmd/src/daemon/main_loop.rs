//! The main loop: connections and signals, until it is time to stop or to become another slurmd.

use std::time::Duration;
use std::{io, iter};

use slurmd_rpc::{Admission, Backoff};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::reconfigure::Outcome;
use super::{Daemon, process};
use crate::base::binary::SlurmdBinary;
use crate::base::log::complain;
use crate::base::words::Awaited;
use crate::base::{programs, runtime, systemd, waits};
use crate::rpc;

/// How long connections get to bring their requests when slurmd leaves.
const GRACE: Duration = Duration::from_secs(1);

/// The signals that end slurmd.
pub struct Stop([Signal; 3]);

impl Stop {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::quit())?,
        ]))
    }

    pub async fn recv(&mut self) {
        let [terminate, interrupt, quit] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = quit.recv() => {}
        }
    }
}

pub struct Signals {
    stop: Stop,
    reconfigure: Signal,
    hand_back: Signal,
    reopen_logs: Signal,
}

impl Signals {
    /// `early` may already hold a signal.
    pub fn listen(early: Option<Stop>) -> io::Result<Self> {
        // A stock slurmd that hands over leaves its own mask behind.
        let signals = Self {
            stop: early.map_or_else(Stop::listen, Ok)?,
            reconfigure: signal(SignalKind::hangup())?,
            hand_back: signal(SignalKind::user_defined1())?,
            reopen_logs: signal(SignalKind::user_defined2())?,
        };
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        Ok(signals)
    }
}

impl Daemon {
    pub(super) async fn serve(
        &'static self,
        mut listener: TcpListener,
        mut signals: Signals,
        binary: SlurmdBinary,
    ) {
        self.start_tasks();
        let control = self.control;
        let admission = Admission::new(runtime::most_descriptors());
        let (mut requests, mut reconfiguring, mut retry) =
            (JoinSet::new(), JoinSet::new(), JoinSet::new());
        let mut retry_pauses = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        let (mut job_news, mut handing_back) = (self.jobs.watch(), false);
        let busy = || self.jobs.table().have_private_work() || self.node.is_reboot_pending();
        while !handing_back || busy() {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        requests.spawn_local(rpc::serve(self.rpc, admission.admit(stream, peer).await));
                    }
                    Err(cause) => {
                        complain(format_args!("cannot accept a connection: {cause}"));
                        sleep(Duration::from_millis(20)).await;
                    }
                },
                Some(_) = requests.join_next() => {}
                _ = signals.reopen_logs.recv() => self.config.apply_logging(),
                _ = signals.reconfigure.recv() => control.reconfigure.notify_one(),
                Some(Ok(())) = retry.join_next() => control.reconfigure.notify_one(),
                () = control.reconfigure.notified(), if reconfiguring.is_empty() => {
                    systemd::reloading();
                    retry.abort_all();
                    reconfiguring.spawn_local(self.prepare(binary.clone()));
                }
                Some(Ok(prepared)) = reconfiguring.join_next() => {
                    match self.apply(prepared, &mut listener) {
                        Outcome::Settled => retry_pauses.reset(),
                        Outcome::TryAgain => drop(retry.spawn_local(sleep(retry_pauses.next_delay()))),
                        Outcome::HandOver(command) => {
                            self.wind_down(&mut requests).await;
                            self.sack.pause().await;
                            error!("cannot execute the new slurmd: {}", self.execute(*command, &listener));
                            self.sack.resume();
                            control.leaving.send_replace(false);
                        }
                    }
                    systemd::ready();
                }
                _ = signals.hand_back.recv() => {
                    info!("stopping as soon as no prolog, epilog or report is under way");
                    waits::begin(Awaited::Rollback, "prologs, epilogs and reports to end, to stop then");
                    handing_back = true;
                }
                _ = job_news.changed(), if handing_back => {}
                () = control.shutdown.notified() => break,
                () = signals.stop.recv() => break,
            }
        }
        handing_back &= !busy();
        systemd::stopping();
        // Callers try a refused connection again, but not one that was taken and then reset.
        if let Ok(listener) = listener.into_std() {
            let queue = iter::from_fn(|| listener.accept().ok()).take(process::BACKLOG as usize);
            for (stream, peer) in queue {
                let Ok(stream) = adopt(stream) else { break };
                requests.spawn_local(rpc::serve(self.rpc, admission.admit(stream, peer).await));
            }
        }
        self.wind_down(&mut requests).await;
        // The last requests may have begun something new.
        while handing_back && busy() {
            tokio::select! {
                _ = job_news.changed() => self.write_cred_state(),
                () = signals.stop.recv() => break,
            }
        }
        self.sack.pause().await;
    }

    async fn wind_down(&self, requests: &mut JoinSet<()>) {
        self.control.leaving.send_replace(true);
        let _ = timeout(GRACE, async { while requests.join_next().await.is_some() {} }).await;
        // A launch that is cut off fails its job, though it may only be waiting for a slow file.
        let patience = self.config.setup().config.message_timeout / 2;
        let _ = timeout(patience.saturating_sub(GRACE), self.control.requests.closed()).await;
        programs::stop_all();
        self.write_cred_state();
        self.features.get().plugins.stop().await;
    }
}

fn adopt(stream: std::net::TcpStream) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    TcpStream::from_std(stream)
}

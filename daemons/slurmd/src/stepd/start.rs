//! Starting a stepd, and handing it its work.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use slurmd_link::{Command, Error, Launch, Progress, Reply, Work};
use slurmd_wire::ReturnCode;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tracing::error;

use super::supervise::Supervisor;
use crate::controller;
use crate::http::metrics;
use crate::job::LaunchFailure;

const START_PATIENCE: Duration = Duration::from_secs(120);

impl Supervisor {
    /// Starts a stepd and follows it until the link breaks. An error means that it ran nothing.
    pub(super) async fn launch(
        &mut self,
        work: Work,
        salvage: Option<Progress>,
    ) -> Result<(), LaunchFailure> {
        let (node, begun) = (self.node, Instant::now());
        node.stepd.refresh().await;
        let keeper = || crate::facilities::start_keeper(&node.stepd);
        let home = node.facilities().cgroups.ensure_home(keeper).await;
        home.map_err(|cause| self.failure(-1, cause))?;
        let (pid, stream) = self
            .execute()
            .map_err(|cause| self.failure(cause.raw_os_error().unwrap_or(-1), cause))?;
        let mut settings = node.settings.subscribe();
        let launch = Launch {
            serial: self.serial,
            settings: settings.borrow_and_update().clone(),
            work,
            salvage,
            cgroup_home: node.facilities().cgroups.home().cloned(),
        };
        let handshake = async {
            let (mut sender, mut receiver) = slurmd_link::negotiate(stream).await?;
            sender.send(&Command::Launch(Box::new(launch))).await?;
            Ok::<_, Error>((receiver.receive().await?, sender, receiver))
        };
        match timeout(START_PATIENCE, handshake).await {
            Ok(Ok((Reply::Refused(refusal), ..))) => {
                return Err(self.failure(refusal.code, refusal.cause));
            }
            Ok(Ok((_, sender, receiver))) => {
                node.jobs.borrow_mut().announce_start(self.serial, Ok(()));
                node.job_news.send_replace(());
                metrics::record(node, |totals| totals.time_launch(begun.elapsed()));
                self.relay(sender, receiver, Some(settings)).await;
            }
            Ok(Err(cause)) => {
                error!("the slurmstepd of {} did not take its launch: {cause}", self.identity)
            }
            Err(_) => {
                error!("the slurmstepd of {} is stuck in its start, and is killed", self.identity);
                let _ = slurmd_sys::processes::signal(pid, nix::libc::SIGKILL);
            }
        }
        Ok(())
    }

    fn execute(&self) -> io::Result<(u32, UnixStream)> {
        let (listener, stream) = self.open_link()?;
        let mut command = self.node.stepd.command();
        command.arg0(format!("slurmstepd: [{}]", self.identity));
        Ok((command.stdin(OwnedFd::from(listener)).spawn()?.id(), stream))
    }

    /// The socket listens before the stepd exists, so that from here on a refused connection means a dead stepd.
    fn open_link(&self) -> io::Result<(UnixListener, UnixStream)> {
        let socket = self.node.spool.socket(self.serial);
        let listener = UnixListener::bind(&socket).or_else(|_| {
            let _ = std::fs::remove_file(&socket);
            UnixListener::bind(&socket)
        })?;
        let stream = std::os::unix::net::UnixStream::connect(&socket)?;
        stream.set_nonblocking(true)?;
        Ok((listener, UnixStream::from_std(stream)?))
    }

    fn failure(&self, code: i32, cause: impl ToString) -> LaunchFailure {
        let failure = LaunchFailure::new(ReturnCode(code), cause);
        controller::drain_if_spool_full(self.node, &failure);
        failure
    }
}

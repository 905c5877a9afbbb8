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
use crate::base::{LaunchFailure, programs};

const START_PATIENCE: Duration = Duration::from_secs(120);

impl Supervisor {
    /// Starts a stepd and follows it until the link breaks. An error means that it ran nothing.
    pub(super) async fn launch(
        &mut self,
        work: Work,
        salvage: Option<Progress>,
    ) -> Result<(), LaunchFailure> {
        let (jobs, begun) = (self.jobs, Instant::now());
        jobs.stepd.refresh().await;
        jobs.features.get().ensure_cgroup_home().await;
        let (listener, stream) =
            self.open_link().map_err(|cause| self.spool_failure(code(&cause), cause))?;
        let pid = self.execute(listener)?;
        let mut settings = jobs.config.settings.subscribe();
        let launch = Launch {
            serial: self.serial,
            settings: settings.borrow_and_update().clone(),
            work,
            salvage,
            cgroup_home: jobs.features.get().cgroups.home().cloned(),
        };
        let handshake = async {
            let (mut sender, mut receiver) = slurmd_link::negotiate(stream).await?;
            sender.send(&Command::Launch(Box::new(launch))).await?;
            Ok::<_, Error>((receiver.receive().await?, sender, receiver))
        };
        match timeout(START_PATIENCE, handshake).await {
            Ok(Ok((Reply::Refused(refusal), ..))) => {
                return Err(self.spool_failure(refusal.code, refusal.cause));
            }
            Ok(Ok((_, sender, receiver))) => {
                jobs.table.borrow_mut().announce_start(self.serial, Ok(()));
                jobs.news.send_replace(());
                jobs.recorder.measure(|totals| totals.time_launch(begun.elapsed()));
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

    fn execute(&mut self, listener: UnixListener) -> Result<u32, LaunchFailure> {
        let mut command = self.jobs.stepd.command();
        command.arg0(format!("slurmstepd: [{}]", self.identity)).stdin(OwnedFd::from(listener));
        let stepd = programs::start(&mut command)
            .map_err(|cause| LaunchFailure::new(ReturnCode(code(&cause)), cause))?;
        Ok(self.stepd.insert(stepd).pid)
    }

    /// The socket listens before the stepd exists, so that from here on a refused connection means a dead stepd.
    fn open_link(&self) -> io::Result<(UnixListener, UnixStream)> {
        let spool = &self.jobs.store.spool;
        let listener = spool.bind(self.serial)?;
        let stream = std::os::unix::net::UnixStream::connect(spool.socket(self.serial))?;
        stream.set_nonblocking(true)?;
        Ok((listener, UnixStream::from_std(stream)?))
    }

    /// One that may be the spool's fault.
    fn spool_failure(&self, code: i32, cause: impl ToString) -> LaunchFailure {
        let failure = LaunchFailure::new(ReturnCode(code), cause);
        self.jobs.note_unstored(&failure);
        failure
    }
}

fn code(cause: &io::Error) -> i32 {
    cause.raw_os_error().unwrap_or(-1)
}

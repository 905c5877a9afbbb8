//! The step's side of its PMIx server: the process for libpmix, aborts, and the end.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use slurmd_link::{Mpi, Pmix, StepState};
use slurmd_namespace::Disowning;
use slurmd_pmix::{Event, Server, Start, host};
use slurmd_wire::KillFlags;
use slurmd_wire::signal::TERM_KILL;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::ending::LAST_CALL;
use super::{Step, TaskShare, TaskState, Urgency, mpi};
use crate::children::{SIGKILL, describe_status};
use crate::task::become_owner;

/// A task's exit can overtake the server's word of its cause, such as the death of the host.
const LATE_NEWS: Duration = Duration::from_millis(500);

fn has_failure(tasks: &[TaskState]) -> bool {
    tasks.iter().any(|task| task.status.is_some_and(|status| status != 0))
}

impl Step {
    pub(super) async fn start_pmix(
        &'static self,
        layout: &'static Mpi,
        settings: &'static Pmix,
    ) -> io::Result<Vec<TaskShare>> {
        let (server, events) = Server::open(Start {
            layout,
            name: self.mailbox_name(layout),
            node: &self.stepd.node,
            user: &self.spec.user,
            spool: &self.stepd.spool_dir,
            courier: self.courier(layout)?,
            auth: self.stepd.peers.auth.clone(),
        })?;
        let _ = self.mpi.set(mpi::Server::Pmix(server));
        let mut by_rank: HashMap<_, _> = server.engage(self.start_host(settings).await?).await?;
        spawn_local(self.heed_pmix(events, settings));
        let share = |task: &slurmd_link::Task| {
            let own = by_rank.remove(&task.id.saturating_add(layout.task_offset));
            let own =
                own.ok_or_else(|| io::Error::other(format!("task {} has no rank", task.id)))?;
            let variables = settings.task_environment.iter().cloned().chain(own).collect();
            Ok(TaskShare { variables, ..TaskShare::default() })
        };
        self.spec.tasks.iter().map(share).collect()
    }

    /// The host is no descendant, so signals to the step and waits for its end pass it by. It is a
    /// fresh run of this program, which keeps our secrets out of a process of the user's.
    async fn start_host(&self, settings: &Pmix) -> io::Result<UnixStream> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let null = File::options().write(true).open("/dev/null")?;
        let site = settings.library_environment.iter().cloned();
        let environment: HashMap<_, _> = std::env::vars_os().chain(site).collect();
        let environment = Vec::from_iter(environment);
        let _disowning = Disowning::begin()?;
        let mut starter = self.stepd.children.spawn(|child| {
            let streams = [theirs.as_fd(), null.as_fd(), null.as_fd()];
            let entered = self.surroundings.enter_mounts(child);
            let cause = child.take_streams(streams).and(entered).err().unwrap_or_else(|| {
                let arguments = ["slurmstepd".into(), host::MODE.into()];
                child.exec("/proc/self/exe".as_ref(), &arguments, &environment)
            });
            let _ = rustix::io::write(io::stdin(), cause.to_string().as_bytes());
            1
        })?;
        let status = starter.exit().await;
        ours.set_nonblocking(true)?;
        if status != 0 {
            let mut cause = String::new();
            let _ = io::Read::read_to_string(&mut &ours, &mut cause);
            let cause = if cause.is_empty() { describe_status(status) } else { cause };
            return Err(io::Error::other(format!("no process for libpmix: {cause}")));
        }
        UnixStream::from_std(ours)
    }

    async fn heed_pmix(&'static self, mut events: mpsc::UnboundedReceiver<Event>, settings: &Pmix) {
        // Once the step is ending, tasks vanish and nodes go, and that is no news.
        while let Some(event) = events.recv().await
            && *self.urgency.borrow() < Urgency::Doomed
        {
            match event {
                Event::Complaint(text) => {
                    warn!("{text}");
                    self.voice.say(text).await;
                }
                Event::Failure(text) => return self.abort_mpi(&text).await,
                Event::Desertion if *self.stepd.state.borrow() != StepState::Running => {}
                Event::Desertion => return self.end_after_crash().await,
                Event::Abort { status, reason } => {
                    info!("{reason}");
                    if let Err(cause) = self.tell_srun_of_abort(status, settings).await {
                        error!("cannot tell srun the status of the abort: {cause}");
                    }
                    let flags =
                        if status == 0 { KillFlags::NO_SIGNAL_FAIL } else { KillFlags::empty() };
                    let signal = if self.release.aborts_gently { TERM_KILL } else { mpi::KILL };
                    return self.end_all_ranks_with(signal, flags).await;
                }
            }
        }
    }

    /// The other ranks would wait for one that has gone.
    async fn end_after_crash(&self) {
        if *self.urgency.borrow() < Urgency::Doomed {
            self.abort_mpi(&self.crash_notice()).await;
        }
    }

    fn crash_notice(&self) -> String {
        format!("PMIx: a task on node {} has ended without finalizing", self.stepd.node)
    }

    fn has_crashed(&self, server: &Server) -> bool {
        server.is_missed() && has_failure(&self.tasks.borrow())
    }

    /// For when the node's last task is gone and its output still open, since the step is ended for
    /// a crash only after that.
    pub(super) async fn tell_of_pmix_crash(&self) {
        let Some(mpi::Server::Pmix(server)) = self.mpi.get() else { return };
        if self.has_crashed(server)
            && timeout(LATE_NEWS, self.urgent(Urgency::Doomed)).await.is_err()
            && self.has_crashed(server)
        {
            self.voice.say(self.crash_notice()).await;
        }
    }

    /// srun exits with the status, which it echoes once it has noted it.
    async fn tell_srun_of_abort(&self, status: i32, settings: &Pmix) -> io::Result<()> {
        let srun = self.spec.srun.as_ref().and_then(|srun| srun.messages);
        let Some((srun, port)) = srun.zip(settings.abort_port) else { return Ok(()) };
        let tell = async {
            let mut stream = TcpStream::connect(SocketAddr::new(srun.ip(), port)).await?;
            stream.write_i32(status).await?;
            stream.read_i32().await.map(drop)
        };
        timeout(self.stepd.settings().controller.message_timeout, tell).await?
    }

    pub(super) async fn stop_pmix(&self, server: &Server) {
        if self.launched.get() {
            let outstay = async {
                if self.has_crashed(server) {
                    self.end_after_crash().await;
                } else {
                    server.outstay_tasks().await;
                }
            };
            tokio::select! {
                biased;
                () = self.urgent(Urgency::Doomed) => {}
                () = outstay => {}
            }
        }
        if let Some(folder) = server.close().await {
            self.remove_as_user(&folder).await;
        }
    }

    async fn remove_as_user(&self, folder: &Path) {
        let remover = self.stepd.children.spawn(|child| {
            let entered = self.surroundings.enter_mounts(child);
            let null = entered.and_then(|()| File::open("/dev/null")).map(ManuallyDrop::new);
            null.and_then(|null| child.take_streams([null.as_fd(); 3]))
                .and_then(|()| become_owner(child, &self.spec))
                .and_then(|()| fs::remove_dir_all(folder))
                .is_err()
                .into()
        });
        if let Ok(mut remover) = remover
            && timeout(LAST_CALL, remover.exit()).await.is_err()
        {
            let _ = slurmd_sys::processes::signal(remover.pid, SIGKILL);
        }
    }
}

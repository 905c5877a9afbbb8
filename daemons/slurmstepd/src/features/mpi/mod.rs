//! The step's PMI server, of whichever `--mpi` type.

mod pmi2;
mod pmix;

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::os::fd::{BorrowedFd, RawFd};

use async_trait::async_trait;
use nix::fcntl::{FcntlArg, fcntl};
use slurmd_cgroup::Member;
use slurmd_pmi::{Courier, MailboxName, Protocol};
use slurmd_sys::child::Child;
use slurmd_wire::signal::TERM_KILL;
use slurmd_wire::{KillFlags, ReturnCode, StepId, Version, mpi_plugin};
use tracing::error;

use super::Feature;
use crate::lifecycle::{Event, Failure, Urgency};
use crate::process::{Parent, Place, Provision};
use crate::step::{KILL, Step};
use crate::task::Environment;
use crate::waiting::{self, Awaited};

const NAME: &str = "MPI";
/// Above the descriptors that shell scripts name.
const LOWEST_DESCRIPTOR: RawFd = 10;

#[derive(Default)]
pub struct Mpi {
    server: OnceCell<Server>,
    /// What each task has yet to get from the server. A descriptor is its PMI socket.
    shares: RefCell<Vec<Provision>>,
    /// In a task, the number of that socket.
    socket: Cell<Option<RawFd>>,
}

enum Server {
    Pmi2(pmi2::Running),
    Pmix(pmix::Running),
}

/// A step that has MPI.
#[derive(Clone, Copy)]
struct Ranks {
    step: &'static Step,
    layout: &'static slurmd_link::Mpi,
}

#[async_trait(?Send)]
impl Feature for Mpi {
    fn name(&self) -> &'static str {
        NAME
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        let Some(ranks) = Ranks::of(step) else { return Ok(()) };
        let _waiting = waiting::on(Awaited::Setup, "its MPI server");
        self.shares.replace(self.start(ranks).await.map_err(|cause| {
            let text =
                format!("Failed mpi_g_slurmstepd_prefork: cannot start the PMI server: {cause}");
            Failure::new(ReturnCode::EXECVE_FAILED, text)
        })?);
        Ok(())
    }

    async fn provide(&'static self, _: &'static Step, place: Place) -> io::Result<Provision> {
        let Some(Member::Task(task)) = place.cgroups else { return Ok(Provision::default()) };
        Ok(self.shares.borrow_mut().get_mut(task).map(std::mem::take).unwrap_or_default())
    }

    fn enter(&self, _: &Child, socket: &[BorrowedFd<'_>]) -> io::Result<()> {
        let inherited =
            socket.first().map(|socket| fcntl(socket, FcntlArg::F_DUPFD(LOWEST_DESCRIPTOR)));
        self.socket.set(inherited.transpose()?);
        Ok(())
    }

    fn set_variables(&self, environment: &mut Environment) {
        self.socket.get().inspect(|number| environment.set("PMI_FD", number.to_string()));
    }

    fn assist(
        &self,
        step: &Step,
        child: &Child,
        duty: (&[u8], &[BorrowedFd<'_>]),
        parent: Parent<'_>,
    ) -> i32 {
        parent.report(pmix::assist(step, child, duty, parent));
        0
    }

    async fn ended(&'static self, step: &'static Step) {
        if let (Some(Server::Pmix(running)), Some(ranks)) = (self.server.get(), Ranks::of(step)) {
            running.tell_of_crash(ranks).await;
        }
    }

    async fn clean_up(&'static self, step: &'static Step) {
        let Some(ranks) = Ranks::of(step) else { return };
        let _waiting = waiting::on(Awaited::Setup, "its MPI server to end");
        match self.server.get() {
            Some(Server::Pmi2(running)) => running.stop(step).await,
            Some(Server::Pmix(running)) => running.stop(ranks).await,
            None => {}
        }
        let _ = std::fs::remove_file(ranks.mailbox_name().path(&step.stepd.spool_dir));
        if ranks.layout.pmix.is_some() {
            slurmd_pmix::remove_leftovers(&step.stepd.spool_dir, ranks.mailbox_name()).await;
        }
    }

    /// The other nodes would wait for ever for them.
    async fn tasks_lost(&'static self, step: &'static Step) {
        if let Some(ranks) = Ranks::of(step).filter(|ranks| ranks.layout.nodes.len() > 1) {
            ranks.end_all(KILL, KillFlags::empty()).await;
        }
    }
}

impl Mpi {
    async fn start(&'static self, ranks: Ranks) -> io::Result<Vec<Provision>> {
        if let Some(settings) = &ranks.layout.pmix {
            let running = pmix::Running::open(ranks, settings)?;
            return match self.server.get_or_init(|| Server::Pmix(running)) {
                Server::Pmix(running) => running.start(ranks).await,
                Server::Pmi2(_) => Err(io::ErrorKind::AlreadyExists.into()),
            };
        }
        let (running, shares) = match ranks.layout.plugin {
            mpi_plugin::PMI2 => pmi2::Running::start(ranks)?,
            other => return Err(io::Error::other(format!("there is none for MPI type {other}"))),
        };
        let _ = self.server.set(Server::Pmi2(running));
        Ok(shares)
    }
}

impl Ranks {
    fn of(step: &'static Step) -> Option<Self> {
        Some(Self { step, layout: step.spec.mpi.as_ref()? })
    }

    fn mailbox_name(self) -> MailboxName {
        let is_pmi2 = self.layout.plugin == mpi_plugin::PMI2;
        let protocol = if is_pmi2 { Protocol::Pmi2 } else { Protocol::Pmix };
        MailboxName { protocol, job: self.layout.job, step: self.step.id.step }
    }

    fn courier(self) -> io::Result<Courier> {
        let (stepd, spec) = (self.step.stepd, &self.step.spec);
        let protocol = spec.srun.as_ref().map_or(spec.release, |srun| srun.protocol);
        let version = Version::from_wire(protocol).map_err(io::Error::other)?;
        Ok(Courier::new(
            stepd.peers.client.clone(),
            self.layout,
            self.mailbox_name(),
            version,
            &stepd.settings(),
        ))
    }

    fn is_at_least(self, urgency: Urgency) -> bool {
        self.step.machine().is_at_least(urgency)
    }

    /// Tells the user why, and ends the step on all of its nodes. The job and the node go on.
    async fn fail(self, reason: &str) {
        if !self.is_at_least(Urgency::Killed) {
            error!("{reason}");
            self.step.say(reason);
            self.end_all(KILL, KillFlags::empty()).await;
        }
    }

    /// As a rank has asked.
    async fn abort(self, flags: KillFlags) {
        self.end_all(if self.step.release.aborts_gently { TERM_KILL } else { KILL }, flags).await;
    }

    /// This node's ranks end even if the controller is away.
    async fn end_all(self, signal: u16, flags: KillFlags) {
        // The controller passes only SIGKILL on from a leader to the other components.
        let (id, signal) = match self.layout.components.len() {
            2.. => (StepId::new(self.layout.job, self.step.id.step), KILL),
            _ => (self.step.id, signal),
        };
        if !self.step.signal_everywhere(id, signal, flags).await {
            self.step.tell(Event::Hurry(Urgency::Killed));
        }
    }
}

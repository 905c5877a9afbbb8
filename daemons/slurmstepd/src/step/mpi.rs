//! The step's PMI server, of whichever `--mpi` type. A step without one has nothing of this.

use std::io;
use std::os::fd::OwnedFd;

use slurmd_link::{Mpi, Variable};
use slurmd_pmi::{Courier, Mailbox, MailboxName, Protocol};
use slurmd_wire::{KillFlags, StepId, Version, mpi_plugin};
use tracing::error;

use super::{Step, Urgency};

pub const KILL: u16 = 9;

pub enum Server {
    Pmi2(super::pmi2::Running),
    Pmix(&'static slurmd_pmix::Server),
}

/// What one task gets from the server.
#[derive(Default)]
pub struct TaskShare {
    pub variables: Vec<Variable>,
    /// Variables that srun meant for the server alone.
    pub withheld: &'static [&'static str],
    /// Left open in the task, with its number in the variable of this name.
    pub descriptor: Option<(&'static str, OwnedFd)>,
}

impl Step {
    /// Starts the server before the tasks are forked, and returns the share of each.
    pub(super) async fn start_mpi(&'static self) -> io::Result<Vec<TaskShare>> {
        let Some(layout) = &self.spec.mpi else { return Ok(Vec::new()) };
        if let Some(settings) = &layout.pmix {
            return self.start_pmix(layout, settings).await;
        }
        let (server, shares) = match layout.plugin {
            mpi_plugin::PMI2 => self.start_pmi2(layout)?,
            other => return Err(io::Error::other(format!("there is none for MPI type {other}"))),
        };
        let _ = self.mpi.set(server);
        Ok(shares)
    }

    /// For when the tasks are gone. A salvage has no server, but its leftovers.
    pub(super) async fn stop_mpi(&self) {
        let Some(layout) = &self.spec.mpi else { return };
        if let Some(server) = self.mpi.get() {
            match server {
                Server::Pmi2(server) => self.stop_pmi2(server).await,
                Server::Pmix(server) => self.stop_pmix(server).await,
            }
        }
        let _ = std::fs::remove_file(self.mailbox_name(layout).path(&self.stepd.spool_dir));
        if layout.pmix.is_some() {
            slurmd_pmix::remove_leftovers(&self.stepd.spool_dir, self.mailbox_name(layout)).await;
        }
    }

    pub(super) fn mailbox_name(&self, layout: &Mpi) -> MailboxName {
        let is_pmi2 = layout.plugin == mpi_plugin::PMI2;
        let protocol = if is_pmi2 { Protocol::Pmi2 } else { Protocol::Pmix };
        MailboxName { protocol, job: layout.job, step: self.id.step }
    }

    /// The server's two ends of the way to its peers.
    pub(super) fn open_post(&self, layout: &'static Mpi) -> io::Result<(Mailbox, Courier)> {
        let name = self.mailbox_name(layout);
        Ok((Mailbox::open(&self.stepd.spool_dir, name, self.spec.user.uid)?, self.courier(layout)?))
    }

    pub(super) fn courier(&self, layout: &'static Mpi) -> io::Result<Courier> {
        let (stepd, name) = (self.stepd, self.mailbox_name(layout));
        let protocol = self.spec.srun.as_ref().map_or(self.spec.release, |srun| srun.protocol);
        let version = Version::from_wire(protocol).map_err(io::Error::other)?;
        let client = stepd.peers.client.clone();
        Ok(Courier::new(client, layout, name, version, &stepd.settings()))
    }

    /// Tells the user why, and ends the step on all of its nodes. The job and the node go on.
    pub(super) async fn abort_mpi(&self, reason: &str) {
        if *self.urgency.borrow() >= Urgency::Killed {
            return;
        }
        error!("{reason}");
        self.voice.say(reason).await;
        self.end_all_ranks(KILL).await;
    }

    /// The other nodes would wait for ever for a server that died with its slurmstepd.
    pub(super) async fn release_mpi_peers(&self) {
        if self.spec.mpi.as_ref().is_some_and(|layout| layout.nodes.len() > 1) {
            self.end_all_ranks(KILL).await;
        }
    }

    /// This node's ranks end even if the controller is away.
    pub(super) async fn end_all_ranks(&self, signal: u16) {
        self.end_all_ranks_with(signal, KillFlags::empty()).await;
    }

    pub(super) async fn end_all_ranks_with(&self, signal: u16, flags: KillFlags) {
        let (id, signal) = match &self.spec.mpi {
            // The controller passes only SIGKILL on from a leader to the other components.
            Some(layout) if layout.components.len() > 1 => {
                (StepId::new(layout.job, self.id.step), KILL)
            }
            _ => (self.id, signal),
        };
        if !self.signal_everywhere(id, signal, flags).await {
            self.kill(Urgency::Killed);
        }
    }
}

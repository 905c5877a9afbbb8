//! The step's PMI server, of whichever `--mpi` type. A step without one has nothing of this.

use std::io;
use std::os::fd::OwnedFd;

use slurmd_link::{Mpi, Variable};
use slurmd_pmi::{Courier, Mailbox, MailboxName, Protocol};
use slurmd_wire::{KillFlags, Version, mpi_plugin};
use tracing::error;

use super::{Step, Urgency};

pub enum Server {}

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
        Err(io::Error::other(format!("this slurmstepd has no server for type {}", layout.plugin)))
    }

    /// `index` is the task's place on this node, and `status` its wait status.
    pub(super) fn tell_mpi_of_exit(&self, _index: usize, _status: u32) {
        if let Some(server) = self.mpi.get() {
            match *server {}
        }
    }

    /// For when the tasks are gone. A salvage has no server, but its leftovers.
    pub(super) async fn stop_mpi(&self) {
        let Some(layout) = &self.spec.mpi else { return };
        if let Some(server) = self.mpi.get() {
            match *server {}
        }
        let _ = std::fs::remove_file(self.mailbox_name(layout).path(&self.stepd.spool_dir));
    }

    fn mailbox_name(&self, layout: &Mpi) -> MailboxName {
        let is_pmi2 = layout.plugin == mpi_plugin::PMI2;
        let protocol = if is_pmi2 { Protocol::Pmi2 } else { Protocol::Pmix };
        MailboxName { protocol, job: layout.job, step: self.id.step }
    }

    /// The server's two ends of the way to its peers.
    pub(super) fn open_post(&self, layout: &'static Mpi) -> io::Result<(Mailbox, Courier)> {
        let (stepd, name) = (self.stepd, self.mailbox_name(layout));
        let protocol = self.spec.srun.as_ref().map_or(self.spec.release, |srun| srun.protocol);
        let version = Version::from_wire(protocol).map_err(io::Error::other)?;
        let mailbox = Mailbox::open(&stepd.spool_dir, name, self.spec.user.uid)?;
        let client = stepd.peers.client.clone();
        Ok((mailbox, Courier::new(client, layout, name, version, &stepd.settings())))
    }

    /// Tells the user why, and ends the step on all of its nodes. The job and the node go on.
    pub(super) async fn abort_mpi(&self, reason: &str) {
        if *self.urgency.borrow() >= Urgency::Killed {
            return;
        }
        error!("{reason}");
        self.voice.say(reason).await;
        // This node's part ends even if the controller is away.
        if !self.cancel_everywhere(KillFlags::empty()).await {
            self.kill(Urgency::Killed);
        }
    }
}

//! The PMI-2 server's place in the step.

use std::cell::Cell;
use std::io;

use slurmd_link::Mpi;
use slurmd_pmi::server::{Handout, SERVER_VARIABLES, Server, Setup, Verdict};
use slurmd_wire::signal::TERM_KILL;
use tokio::task::{JoinHandle, spawn_local};
use tracing::info;

use super::mpi::{self, KILL};
use super::{Step, TaskShare, Urgency};

/// How many times `MessageTimeout` another node may be out of reach.
const PEER_PATIENCE: u32 = 6;

pub struct Running {
    server: &'static Server,
    /// Carries out the server's verdict.
    bailiff: Cell<Option<JoinHandle<()>>>,
}

impl Step {
    pub(super) fn start_pmi2(
        &'static self,
        layout: &'static Mpi,
    ) -> io::Result<(mpi::Server, Vec<TaskShare>)> {
        let (mailbox, courier) = self.open_post(layout)?;
        let (server, handouts) = Server::start(Setup {
            step: &self.spec,
            layout,
            step_number: self.id.step,
            node: &self.stepd.node,
            mailbox,
            courier,
            auth: self.stepd.peers.auth.clone(),
            patience: self.stepd.settings().controller.message_timeout * PEER_PATIENCE,
        })?;
        let share = |Handout { variables, socket }| TaskShare {
            variables,
            withheld: SERVER_VARIABLES,
            descriptor: Some(("PMI_FD", socket)),
        };
        let bailiff = Cell::new(Some(spawn_local(self.carry_out_verdict(server))));
        Ok((
            mpi::Server::Pmi2(Running { server, bailiff }),
            handouts.into_iter().map(share).collect(),
        ))
    }

    async fn carry_out_verdict(&self, server: &Server) {
        match server.verdict().await {
            Some(Verdict::Aborted { rank }) => {
                info!("rank {rank} aborts the step");
                self.end_all_ranks(if self.release.aborts_gently { TERM_KILL } else { KILL }).await;
            }
            Some(Verdict::Failed(cause)) => self.abort_mpi(&format!("mpi/pmi2: {cause}")).await,
            None => {}
        }
    }

    /// A task that aborts exits at once, and the other nodes must still hear of it.
    pub(super) async fn stop_pmi2(&self, running: &Running) {
        running.server.close();
        let Some(bailiff) = running.bailiff.take() else { return };
        tokio::select! {
            _ = bailiff => {}
            () = self.urgent(Urgency::Killed) => {}
        }
    }
}

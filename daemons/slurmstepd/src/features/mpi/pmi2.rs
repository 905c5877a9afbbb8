//! The PMI-2 server's place in the step.

use std::cell::Cell;
use std::io;

use slurmd_pmi::Mailbox;
use slurmd_pmi::server::{Handout, SERVER_VARIABLES, Server, Setup, Verdict};
use slurmd_wire::KillFlags;
use tokio::task::{JoinHandle, spawn_local};
use tracing::info;

use super::Ranks;
use crate::lifecycle::Urgency;
use crate::process::Provision;
use crate::step::Step;

/// How many times `MessageTimeout` another node may be out of reach.
const PEER_PATIENCE: u32 = 6;

pub struct Running {
    server: &'static Server,
    /// Carries out the server's verdict.
    follower: Cell<Option<JoinHandle<()>>>,
}

impl Running {
    pub fn start(ranks: Ranks) -> io::Result<(Self, Vec<Provision>)> {
        let Ranks { step, layout } = ranks;
        let (server, handouts) = Server::start(Setup {
            step: &step.spec,
            layout,
            step_number: step.id.step,
            node: &step.stepd.node,
            mailbox: Mailbox::open(
                &step.stepd.spool_dir,
                ranks.mailbox_name(),
                step.spec.user.uid,
            )?,
            courier: ranks.courier()?,
            auth: step.stepd.peers.auth.clone(),
            patience: step.stepd.settings().controller.message_timeout * PEER_PATIENCE,
        })?;
        let share = |Handout { variables, socket }| {
            // srun meant these for the server alone.
            let withheld = SERVER_VARIABLES.iter().map(|name| (name.into(), None));
            let set = variables.into_iter().map(|(name, value)| (name, Some(value)));
            Provision { descriptors: vec![socket], variables: withheld.chain(set).collect() }
        };
        let follower = spawn_local(async move {
            match server.verdict().await {
                Some(Verdict::Aborted { rank }) => {
                    info!("rank {rank} aborts the step");
                    ranks.abort(KillFlags::empty()).await;
                }
                Some(Verdict::Failed(cause)) => ranks.fail(&format!("mpi/pmi2: {cause}")).await,
                None => {}
            }
        });
        Ok((
            Self { server, follower: Some(follower).into() },
            handouts.into_iter().map(share).collect(),
        ))
    }

    /// A task that aborts exits at once, and the other nodes must still hear of it.
    pub async fn stop(&self, step: &Step) {
        self.server.close();
        let Some(follower) = self.follower.take() else { return };
        tokio::select! {
            _ = follower => {}
            () = step.urgent(Urgency::Killed) => {}
        }
    }
}

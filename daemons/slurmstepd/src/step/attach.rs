//! Serving sattach: each client gets the step's output and its tasks' exits, in its own version.

use std::cell::RefCell;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use slurmd_auth::Reader;
use slurmd_link::{Attach, Attached, AttachedTask, Reply, StepState};
use slurmd_rpc::Peer;
use slurmd_wire::stdio::IoInit;
use slurmd_wire::{ReturnCode, Version};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{info, warn};

use super::Step;
use super::ending::LAST_CALL;
use crate::refusal;
use crate::stdio::{Audience, Phase, Seat};

#[derive(Default)]
pub struct Onlookers {
    pub audience: Rc<Audience>,
    attendants: RefCell<JoinSet<()>>,
}

impl Onlookers {
    /// For when srun has been seen off. They get a moment, whether or not the job lives.
    pub async fn dismiss(&self) {
        self.audience.enter(Phase::Over);
        let mut attendants = self.attendants.take();
        let _ = timeout(LAST_CALL, async { while attendants.join_next().await.is_some() {} }).await;
    }
}

impl Step {
    /// Answers before the client is reached, so that a dead address holds up no other command.
    pub fn attach(&'static self, client: Attach) -> Reply {
        let refused = |code, cause: &dyn std::fmt::Display| {
            warn!("cannot attach uid {} at {}: {cause}", client.uid, client.address);
            Reply::Refused(refusal(code, cause))
        };
        if *self.stepd.state.borrow() != StepState::Running {
            return Reply::NotRunning;
        }
        let version = match Version::from_wire(client.protocol) {
            Ok(version) => version,
            Err(cause) => return refused(ReturnCode::PROTOCOL_VERSION_ERROR, &cause),
        };
        let Some(seat) = self.onlookers.audience.seat() else {
            return refused(ReturnCode(nix::libc::EBUSY), &"too many clients are attached");
        };
        info!("uid {} attaches from {}", client.uid, client.address);
        let mut attendants = self.onlookers.attendants.borrow_mut();
        while attendants.try_join_next().is_some() {}
        attendants.spawn_local(self.attend(client, version, seat));
        let tasks = self.spec.tasks.iter().zip(self.task_table()).map(|(task, row)| {
            let arguments = task.arguments.as_ref().unwrap_or(&self.spec.program.arguments);
            let program = arguments.first().cloned().unwrap_or_default();
            AttachedTask { id: task.id, pid: row.pid, program }
        });
        Reply::Attached(Attached { tasks: tasks.collect() })
    }

    async fn attend(&self, client: Attach, version: Version, seat: Seat<'_>) {
        let [messages, Some(stdio)] = client.addresses(self.node_index()) else { return };
        let init = IoInit {
            version,
            node_id: self.node_index().saturating_add(self.spec.node_offset.unwrap_or_default()),
            key: client.stdio_key.as_bytes().into(),
            ..Default::default()
        };
        let patience = self.stepd.settings().controller.message_timeout;
        let serving = async {
            match seat.serve(stdio, init, patience).await {
                Err(cause) => {
                    warn!("an sattach is given up: {cause}");
                    Err(())
                }
                Ok(()) if self.onlookers.audience.is_over() => Ok(()),
                // It has died, and wants no exits either.
                Ok(()) => Err(()),
            }
        };
        let telling = async {
            let Some(address) = messages else { return Ok(()) };
            let peer = Peer { address, version, reader: Reader::Uid(client.uid) };
            let (mut changes, mut told) = (self.tasks.subscribe(), Vec::new());
            loop {
                // sattach never answers.
                for exit in self.untold_exits(&mut told) {
                    if let Err(cause) = self.stepd.peers.client.send(peer, &exit, patience).await {
                        warn!("cannot send {} to sattach at {address}: {cause}", exit.name());
                    }
                }
                if told.iter().all(|told| *told) || changes.changed().await.is_err() {
                    return Ok(());
                }
            }
        };
        let _ = tokio::try_join!(serving, telling);
    }
}

//! What only an extern step does, since it holds the mounts that the job's other steps use.

use std::time::Duration;

use slurmd_link::StepState;
use slurmd_wire::{EpilogComplete, Message, ReturnCode, StepId};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Step, Urgency};
use crate::script;

/// A job may leave millions of files in its private folders.
const NAMESPACE_PATIENCE: Duration = Duration::from_secs(600);
const SIBLING_POLL: Duration = Duration::from_millis(200);

impl Step {
    /// Takes the place of a slurmstepd that died, until the job ends.
    pub(super) async fn stand_in(&'static self) {
        warn!("the job's extern step goes on under a new slurmstepd");
        self.set_up_display().await;
        self.launched.set(true);
        self.enter(StepState::Running);
        self.urgent(Urgency::Killed).await;
    }

    /// Removes the mounts. Returns the report of the epilog, if a stock slurmd has left that to us.
    pub(super) async fn vacate(&self) -> Option<Message> {
        let mut report = None;
        // Our own slurmd ends this step last, and runs the epilog itself.
        if self.under_stock.get() {
            while self.has_siblings().await {
                sleep(SIBLING_POLL).await;
            }
            if let Some(epilog) = &self.spec.epilog_for_stock {
                let status = script::run_all(
                    &self.stepd.children,
                    epilog,
                    self.surroundings.cgroups.as_ref(),
                )
                .await;
                report = Some(Message::EpilogComplete(EpilogComplete {
                    job_id: self.id.with_step(StepId::WHOLE_JOB),
                    return_code: if status == 0 {
                        ReturnCode::SUCCESS
                    } else {
                        ReturnCode::EPILOG_FAILED
                    },
                    node_name: self.stepd.node.clone(),
                }));
            }
        }
        self.withdraw_display().await;
        let _ = timeout(NAMESPACE_PATIENCE, self.surroundings.remove_namespace()).await;
        report
    }

    async fn has_siblings(&self) -> bool {
        let (spool, node) = (&self.stepd.spool_dir, &self.stepd.node);
        for id in slurmd_step_socket::list_steps(spool, node).unwrap_or_default() {
            let socket = slurmd_step_socket::socket_path(spool, node, id);
            if id.job == self.id.job
                && id.step != self.id.step
                && UnixStream::connect(socket).await.is_ok()
            {
                return true;
            }
        }
        false
    }
}

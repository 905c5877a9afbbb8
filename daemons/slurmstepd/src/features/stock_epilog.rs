//! What an extern step does for a stock slurmd after a rollback. Our own ends this step last, and runs
//! the epilog itself.

use std::cell::Cell;
use std::time::Duration;

use async_trait::async_trait;
use slurmd_wire::{EpilogComplete, Message, ReturnCode, StepId};
use tokio::net::UnixStream;
use tokio::time::sleep;

use super::{Feature, usual_plan};
use crate::lifecycle::FeaturePlan;
use crate::script;
use crate::step::Step;

const SIBLING_POLL: Duration = Duration::from_millis(200);
/// The other steps and the epilog have limits of their own.
const PATIENCE: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Default)]
pub struct StockEpilog {
    has_passed: Cell<Option<bool>>,
}

#[async_trait(?Send)]
impl Feature for StockEpilog {
    fn name(&self) -> &'static str {
        "epilog for stock"
    }

    fn plan(&self, spec: &slurmd_link::Step) -> FeaturePlan {
        FeaturePlan { patience: PATIENCE, ..usual_plan(self.name(), spec) }
    }

    /// The job's other steps use its mounts, so they end first.
    async fn clean_up(&'static self, step: &'static Step) {
        if !step.stepd.is_under_stock.get() {
            return;
        }
        while has_siblings(step).await {
            sleep(SIBLING_POLL).await;
        }
        if let Some(epilog) = &step.spec.epilog_for_stock {
            let status =
                script::run_all(&step.stepd.children, epilog, step.processes.cgroups.as_ref())
                    .await;
            self.has_passed.set(Some(status.is_success()));
        }
    }

    /// The controller must hear of the step's end before the job's.
    async fn outlast(&'static self, step: &'static Step) {
        let Some(has_passed) = self.has_passed.get() else { return };
        let report = EpilogComplete {
            job_id: step.id.with_step(StepId::WHOLE_JOB),
            return_code: if has_passed { ReturnCode::SUCCESS } else { ReturnCode::EPILOG_FAILED },
            node_name: step.stepd.node.clone(),
        };
        step.deliver(&Message::EpilogComplete(report)).await;
    }
}

async fn has_siblings(step: &Step) -> bool {
    let (spool, node) = (&step.stepd.spool_dir, &step.stepd.node);
    for id in slurmd_step_socket::list_steps(spool, node).unwrap_or_default() {
        let socket = slurmd_step_socket::socket_path(spool, node, id);
        if id.job == step.id.job
            && id.step != step.id.step
            && UnixStream::connect(socket).await.is_ok()
        {
            return true;
        }
    }
    false
}

//! Clearing away the cgroups of steps whose slurmstepd is gone.

use std::time::Duration;

use slurmd_wire::StepId;
use tokio::time::Instant;

use super::NodeCgroups;
use crate::Error;
use crate::group::Group;
use crate::layout;

const PATIENCE: Duration = Duration::from_secs(1);

impl NodeCgroups {
    /// Kills and removes every step's group but those of `running`, which must be complete, so no
    /// step may be starting meanwhile. Returns what could not be removed within a second.
    pub async fn sweep(&self, running: &[StepId]) -> Vec<Error> {
        let Some(home) = self.home.as_ref().filter(|_| !self.borrowed) else { return Vec::new() };
        let deadline = Instant::now() + PATIENCE;
        let mut failures = Vec::new();
        for (controller, job) in layout::jobs(home) {
            let alive: Vec<_> = running.iter().filter(|id| is_job_of(&job, **id)).collect();
            let mut dead = job.children();
            dead.retain(|step| !alive.iter().any(|id| layout::step_name(**id) == step.name()));
            // A stepd that the caller has missed.
            dead.retain(|step| step.child("slurm").own_pids().is_empty());
            for step in dead {
                failures.extend(step.discard(deadline).await.err());
            }
            if alive.is_empty() {
                let shared = job.lineage(&layout::base(home, controller));
                let _ = shared.iter().rev().try_for_each(Group::remove);
            }
        }
        failures
    }
}

/// Where a step's SLUID is not known, any group that is named by one may be its job's.
pub fn is_job_of(job: &Group, id: StepId) -> bool {
    match job.name() {
        name if layout::is_sluid(name) => id.sluid == 0 || name == layout::sluid_name(id),
        name => name == layout::job_name(id),
    }
}

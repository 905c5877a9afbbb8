//! Clearing away the cgroups of steps whose slurmstepd is gone.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use slurmd_wire::StepId;
use tokio::time::Instant;

use super::NodeCgroups;
use crate::Error;
use crate::group::Group;
use crate::layout;

const PATIENCE: Duration = Duration::from_secs(1);
/// Where a step's SLUID is not known, any group that is named by one may be its job's.
const ANY_SLUID: &str = "";

impl NodeCgroups {
    /// Kills and removes every step's group but those of `running`, which must be complete, so no
    /// step may be starting meanwhile. Returns what could not be removed within a second.
    pub async fn sweep(&self, running: &[StepId]) -> Vec<Error> {
        let Some(home) = self.home.as_ref().filter(|_| !self.borrowed) else { return Vec::new() };
        let deadline = Instant::now() + PATIENCE;
        let mut failures = Vec::new();
        let by_job = StepsByJob::new(running);
        for (controller, job) in layout::jobs(home) {
            let alive = by_job.of(&job);
            let mut dead = job.children();
            dead.retain(|step| !alive.contains(step.name()));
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

/// The names of steps' groups, under each name that their job's group may have.
pub struct StepsByJob(HashMap<String, HashSet<String>>);

impl StepsByJob {
    pub fn new(steps: &[StepId]) -> Self {
        let mut by_job: HashMap<_, HashSet<_>> = HashMap::new();
        for &id in steps {
            let by_sluid = if id.sluid == 0 { ANY_SLUID.into() } else { layout::sluid_name(id) };
            for job in [layout::job_name(id), by_sluid] {
                by_job.entry(job).or_default().insert(layout::step_name(id));
            }
        }
        Self(by_job)
    }

    pub fn of(&self, job: &Group) -> HashSet<&str> {
        let names = [Some(job.name()), layout::is_sluid(job.name()).then_some(ANY_SLUID)];
        names
            .into_iter()
            .filter_map(|name| self.0.get(name?))
            .flatten()
            .map(String::as_str)
            .collect()
    }
}

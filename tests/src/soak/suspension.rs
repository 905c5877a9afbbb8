//! Suspending a node's jobs.

use serde_json::Value;

use crate::*;

/// The jobs that the controller was asked to suspend. Some may have ended first.
pub struct Suspension {
    node: &'static str,
    pub jobs: Vec<u32>,
}

impl Suspension {
    pub fn order(node: &'static str) -> Self {
        let running = run(&format!("squeue -h -t running -w {node} -o %i")).stdout;
        let suspension = Self { node, jobs: running.lines().flat_map(str::parse).collect() };
        suspension.tell("suspend");
        suspension
    }

    fn tell(&self, verb: &str) {
        let jobs: Vec<_> = self.jobs.iter().map(u32::to_string).collect();
        let _ = sh(&format!("scontrol {verb} {}", jobs.join(","))).user("root").run();
    }

    /// Waits until no job that the controller calls suspended runs on the node.
    pub fn wait_obeyed(&self) {
        retry(|| {
            let suspended = out("squeue -h -t suspended -o %i");
            let shown = root(&format!("slurmd --status --json -N {}", self.node));
            let report: Value = serde_json::from_str(&shown).expect("JSON");
            let mut jobs = report["jobs"].as_array().into_iter().flatten();
            let disobeys = |job: &&Value| {
                job["stage"] == "running"
                    && suspended.lines().flat_map(str::parse::<u64>).any(|id| job["job"] == id)
            };
            jobs.find(disobeys).map_or(Ok(()), |job| Err(format!("a suspended job runs: {job}")))
        });
    }

    pub fn lift(&self) {
        until("the controller has resumed the jobs", || {
            self.tell("resume");
            out("squeue -h -t suspended").is_empty()
        });
    }
}

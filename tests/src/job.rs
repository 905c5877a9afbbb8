//! A job, as its owner sees it.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::wait::retry;
use crate::{out, read, run, script, until_contains, until_eq};

/// Displays as the job id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job(pub u32);

impl Job {
    /// Has alice submit a bash script.
    #[track_caller]
    pub fn submit(options: &str, body: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let path = format!("job{}.sh", COUNT.fetch_add(1, Ordering::Relaxed));
        Self::from_id(&out(&format!("sbatch --parsable {options} {}", script(&path, body))))
    }

    /// From the output of `sbatch --parsable`.
    #[track_caller]
    pub fn from_id(id: &str) -> Self {
        Self(id.trim().parse().unwrap_or_else(|_| panic!("{id:?} is no job id")))
    }

    /// One value from `scontrol -d show job`.
    #[track_caller]
    pub fn field(self, key: &str) -> String {
        field(&out(&format!("scontrol -d show job {self}")), key)
    }

    #[track_caller]
    pub fn wait_state(self, state: &str) -> Self {
        retry(|| match self.field("JobState") {
            found if found == state => Ok(self),
            found => Err(format!("job {self} is {found}, not {state}:\n{}", self.output())),
        })
    }

    /// Waits until it is back in the queue, where it must not be held.
    #[track_caller]
    pub fn wait_requeued(self) -> Self {
        until_eq(|| self.field("Restarts"), "1");
        assert_ne!(self.wait_state("PENDING").field("Priority"), "0", "job {self} is held");
        self
    }

    /// Spares a requeued job the two minutes that the controller would keep it back.
    pub fn hurry(self) -> Self {
        run(&format!("scontrol update JobId={self} StartTime=now"));
        self
    }

    /// The default output file so far, without srun's notices that it has queued.
    pub fn output(self) -> String {
        crate::shell::without_queue_notices(&read(format!("slurm-{self}.out")))
    }

    /// Returns the output once it contains `part`.
    #[track_caller]
    pub fn wait_output(self, part: &str) -> String {
        until_contains(|| self.output(), part)
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One value from scontrol's `Key=value` output.
#[track_caller]
pub fn field(shown: &str, key: &str) -> String {
    let value = shown.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {key} in:\n{shown}")).to_owned()
}

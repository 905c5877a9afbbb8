//! The node gate: orders prologs and epilogs between jobs.

use std::collections::{BTreeMap, BTreeSet};

use slurmd_link::Serial;

#[derive(Debug, Default)]
pub struct Gate {
    /// `PrologFlags=Serial`: one script at a time, in the order in which they were asked for.
    pub one_at_a_time: bool,
    running: BTreeSet<Serial>,
    waiting: BTreeMap<Serial, u32>,
}

impl Gate {
    /// Whether the script may start now. If not, it keeps its place until it asks again.
    pub fn enter(&mut self, script: Serial, job: u32) -> bool {
        self.waiting.insert(script, job);
        let its_turn = self.running.is_empty() && self.waiting.keys().next() == Some(&script);
        let open = its_turn || !self.one_at_a_time;
        if open {
            self.note_running(script);
        }
        open
    }

    pub fn note_running(&mut self, script: Serial) {
        self.waiting.remove(&script);
        self.running.insert(script);
    }

    pub fn leave(&mut self, script: Serial) {
        self.waiting.remove(&script);
        self.running.remove(&script);
    }

    /// The job that should ask again, if there is room for it.
    pub fn next_job(&self) -> Option<u32> {
        self.waiting
            .values()
            .next()
            .copied()
            .filter(|_| self.running.is_empty() || !self.one_at_a_time)
    }
}

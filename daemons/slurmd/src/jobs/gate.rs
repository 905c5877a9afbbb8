//! The node gate: orders prologs, epilogs and reboots between jobs.

use std::collections::{BTreeMap, BTreeSet};

use slurmd_link::Serial;

#[derive(Debug, Default)]
pub struct Gate {
    /// `PrologFlags=Serial`: one script at a time, in the order in which they were asked for.
    pub one_at_a_time: bool,
    /// Features are changing or the node is rebooting, so no script and no new job starts.
    pub closed: bool,
    running: BTreeSet<Serial>,
    waiting: BTreeMap<Serial, u32>,
    /// Jobs that are leaving the node and have a script still to run or running.
    departing: BTreeSet<u32>,
    /// New jobs that wait for those.
    held: BTreeSet<u32>,
}

impl Gate {
    /// Whether the script may start now. If not, it keeps its place until it asks again.
    pub fn enter(&mut self, script: Serial, job: u32) -> bool {
        self.waiting.insert(script, job);
        let its_turn = !self.one_at_a_time || self.waiting.keys().next() == Some(&script);
        let open = its_turn && self.has_room();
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

    pub fn note_job(&mut self, job: u32, departing: bool, held: bool) {
        for (set, member) in [(&mut self.departing, departing), (&mut self.held, held)] {
            if member {
                set.insert(job)
            } else {
                set.remove(&job)
            };
        }
    }

    pub fn departing(&self) -> impl Iterator<Item = u32> {
        self.departing.iter().copied()
    }

    /// No script runs, and none is owed by a job that is leaving.
    pub fn is_quiet(&self) -> bool {
        self.running.is_empty() && self.departing.is_empty()
    }

    /// The jobs that would get further if they asked again.
    pub fn jobs_to_wake(&self) -> BTreeSet<u32> {
        let turns = match self.has_room() {
            true if self.one_at_a_time => 1,
            true => usize::MAX,
            false => 0,
        };
        let held = self.held.iter().filter(|_| !self.closed && self.departing.is_empty());
        self.waiting.values().take(turns).chain(held).copied().collect()
    }

    fn has_room(&self) -> bool {
        !self.closed && (self.running.is_empty() || !self.one_at_a_time)
    }
}

//! The node gate: orders prologs, epilogs and reboots between jobs.

use std::collections::{BTreeMap, BTreeSet};

use slurmd_link::Serial;

#[derive(Debug, Default)]
pub struct Gate {
    /// `PrologFlags=Serial`: one script at a time, in the order in which they were asked for.
    pub one_at_a_time: bool,
    /// Features are changing or the node is rebooting, so no script and no new job starts.
    pub closed: bool,
    /// Nothing starts but epilogs, not even a running job's step.
    pub paused: bool,
    running: BTreeSet<Serial>,
    waiting: BTreeMap<Serial, u32>,
    /// Jobs that are leaving the node and have a script still to run or running, each with the
    /// time before which other jobs must have started to have shared the node with it.
    departing: BTreeMap<u32, i64>,
    /// New jobs that wait for those, each with its start.
    held: BTreeMap<u32, i64>,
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

    pub fn note_departing(&mut self, job: u32, shared_until: Option<i64>) {
        self.departing.remove(&job);
        self.departing.extend(shared_until.map(|time| (job, time)));
    }

    pub fn note_held(&mut self, job: u32, is_held: bool, started: i64) {
        self.held.remove(&job);
        self.held.extend(is_held.then_some((job, started)));
    }

    /// The jobs that are leaving, but for those that had the node together with one that `started` then.
    pub fn ahead_of(&self, started: i64) -> Vec<u32> {
        let has_shared = |until: &i64| started < *until;
        self.departing.iter().filter(|(_, until)| !has_shared(until)).map(|(job, _)| *job).collect()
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
        let is_free = |started| !self.closed && self.ahead_of(started).is_empty();
        let held = self.held.iter().filter(|(_, started)| is_free(**started)).map(|(job, _)| job);
        self.waiting.values().take(turns).chain(held).copied().collect()
    }

    fn has_room(&self) -> bool {
        !self.closed && (self.running.is_empty() || !self.one_at_a_time)
    }
}

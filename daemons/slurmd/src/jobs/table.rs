//! The jobs that the node knows, with their stepds and the requests that wait for them.

use std::collections::{BTreeMap, HashMap, HashSet};

use slurmd_link::{Identity, JobRecord, RecordError, Serial, Spool, Work};
use slurmd_wire::StepId;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::Job;
use super::gate::Gate;
use super::stepd::Handle;
use crate::base::LaunchFailure;

#[derive(Default)]
pub struct Table {
    pub(super) entries: BTreeMap<u32, Entry>,
    pub gate: Gate,
    last_serial: u64,
    pub(super) stepds: HashMap<Serial, Handle>,
    /// The works whose stepd has not yet taken its launch.
    pub(super) starting: HashSet<Serial>,
    /// The last launch that was stored. Most start at once, and need not be read back.
    pub(super) last_stored: Option<(Serial, Work)>,
    /// The requests that wait for their work to start.
    launches: HashMap<Serial, oneshot::Sender<Result<(), LaunchFailure>>>,
}

pub(super) struct Entry {
    pub job: Job,
    stored: Option<JobRecord>,
    /// An order to end a job cannot be refused, so this waits until the spool takes it.
    pub unstored_epilog: Option<(Serial, Work)>,
    pub alarm: Option<(i64, AbortHandle)>,
    pub orders: Orders,
}

/// The orders to suspend and resume that this slurmd has had for a job.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Orders {
    pub count: u64,
    /// The last one made no sense, so the next may be one that it has overtaken.
    pub are_disordered: bool,
}

/// A step on this node, with its stepd unless it is still held.
pub struct StepEntry {
    pub identity: Identity,
    pub stepd: Option<Handle>,
}

impl Table {
    pub fn get(&self, job: u32) -> Option<&Job> {
        self.entries.get(&job).map(|entry| &entry.job)
    }

    /// A job that is new here is kept only if an update follows.
    pub(super) fn get_or_new(&mut self, job: u32) -> &mut Entry {
        let new = || Entry::new(JobRecord { job, ..Default::default() }, None);
        self.entries.entry(job).or_insert_with(new)
    }

    pub fn all(&self) -> impl Iterator<Item = &Job> {
        self.entries.values().map(|entry| &entry.job)
    }

    pub fn steps(&self, job: u32) -> Vec<StepEntry> {
        let steps = self.get(job).into_iter().flat_map(Job::steps);
        steps
            .map(|(serial, identity)| StepEntry {
                identity: *identity,
                stepd: self.stepds.get(&serial).cloned(),
            })
            .collect()
    }

    /// The stepd of one step. Of a requeued job's two, that of the earlier run is the one that has one.
    pub fn stepd(&self, id: StepId) -> Option<Handle> {
        let role = slurmd_bridge::role(id);
        self.steps(id.job)
            .into_iter()
            .filter(|step| step.identity.role == role)
            .find_map(|step| step.stepd)
    }

    pub fn step_ids(&self) -> Vec<StepId> {
        self.all()
            .flat_map(Job::steps)
            .map(|(_, identity)| slurmd_bridge::step_id(identity))
            .collect()
    }

    pub fn have_private_work(&self) -> bool {
        !self.starting.is_empty() || self.all().any(Job::has_private_work)
    }

    pub fn is_stock(&self, serial: Serial) -> bool {
        self.stepds.get(&serial).is_some_and(|stepd| stepd.is_stock)
    }

    pub fn is_starting(&self, serial: Serial) -> bool {
        self.starting.contains(&serial)
    }

    pub(super) fn next_serial(&mut self) -> Serial {
        self.last_serial += 1;
        Serial(self.last_serial)
    }

    /// Keeps new serials clear of one that the spool has.
    pub(super) fn reserve(&mut self, serial: Serial) {
        self.last_serial = self.last_serial.max(serial.0);
    }

    pub(super) fn restore(&mut self, record: JobRecord, is_stored: bool) {
        let stored = is_stored.then(|| record.clone());
        self.entries.insert(record.job, Entry::new(record, stored));
    }

    pub(super) fn await_start(
        &mut self,
        serial: Serial,
    ) -> oneshot::Receiver<Result<(), LaunchFailure>> {
        let (sender, receiver) = oneshot::channel();
        self.launches.insert(serial, sender);
        receiver
    }

    pub(super) fn announce_start(&mut self, serial: Serial, result: Result<(), LaunchFailure>) {
        self.starting.remove(&serial);
        if let Some(request) = self.launches.remove(&serial) {
            let _ = request.send(result);
        }
    }

    pub(super) fn take_last_stored(&mut self, serial: Serial) -> Option<Work> {
        self.last_stored.take_if(|(last, _)| *last == serial).map(|(_, work)| work)
    }

    pub(super) fn awaits_storing(&self, job: u32, serial: Serial) -> bool {
        let unstored = self.entries.get(&job).and_then(|entry| entry.unstored_epilog.as_ref());
        unstored.is_some_and(|(epilog, _)| *epilog == serial)
    }

    pub fn identity(&self, job: u32, serial: Serial) -> Option<Identity> {
        self.get(job)?.identity(serial)
    }
}

impl Entry {
    fn new(record: JobRecord, stored: Option<JobRecord>) -> Self {
        Self {
            job: Job::new(record),
            stored,
            unstored_epilog: None,
            alarm: None,
            orders: Orders::default(),
        }
    }

    /// The epilog first: an ended job that is found without one is taken to need none.
    pub(super) fn save(&mut self, spool: &Spool) -> Result<(), RecordError> {
        if let Some((serial, epilog)) = &self.unstored_epilog {
            spool.store(serial, epilog)?;
            self.unstored_epilog = None;
        }
        let record = self.job.record();
        if self.stored.as_ref() != Some(record) {
            spool.store(&record.job, record)?;
            self.stored = Some(record.clone());
        }
        Ok(())
    }
}

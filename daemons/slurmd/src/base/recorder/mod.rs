//! What is kept of the past for an administrator: each job's timeline, and the node's totals.

mod metrics;
mod timeline;

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::path::Path;

use slurmd_log::printable;

use self::metrics::Totals;
pub use self::metrics::{Failure, Label};
use self::timeline::{Change, Timelines};
use super::words::{Entry, Happening, JobStage, Time};

const LONGEST_TEXT: usize = 400;

pub struct Recorder {
    timelines: RefCell<Timelines>,
    totals: OnceCell<Totals>,
    pub has_metrics: Cell<bool>,
}

impl Recorder {
    /// Takes up the timelines that an earlier slurmd left in `directory`.
    pub fn load(directory: &Path, has_metrics: bool) -> Self {
        let timelines = Timelines::load(directory).into();
        Self { timelines, totals: OnceCell::new(), has_metrics: has_metrics.into() }
    }

    /// Costs nothing where metrics are off.
    pub fn measure(&self, change: impl FnOnce(&Totals)) {
        if self.has_metrics.get() {
            change(self.totals.get_or_init(Totals::new));
        }
    }

    pub fn count(&self, failure: Failure) {
        self.measure(|totals| totals.count_failure(failure));
    }

    pub fn timelines(&self) -> Ref<'_, Timelines> {
        self.timelines.borrow()
    }

    pub fn set_owner(&self, job: u32, uid: u32) {
        self.timelines.borrow_mut().change(Change { job, uid: Some(uid), ..Default::default() });
    }

    pub fn enter(&self, job: u32, stage: JobStage) {
        let stage = Some((stage, Time::now()));
        self.timelines.borrow_mut().change(Change { job, stage, ..Default::default() });
    }

    /// `detail` is for root and SlurmUser alone.
    pub fn note(
        &self,
        job: u32,
        step: Option<String>,
        event: Happening,
        text: &str,
        detail: Option<String>,
    ) {
        let (text, detail) = (Self::brief(text), detail.as_deref().map(printable));
        let entry = Some(Entry { time: Time::now(), step, event, text, detail });
        self.timelines.borrow_mut().change(Change { job, entry, ..Default::default() });
    }

    /// A text as a timeline keeps it.
    pub fn brief(text: &str) -> String {
        slurmd_log::abridged(text, LONGEST_TEXT)
    }
}

//! What a job shows of itself to `--status`.

use super::*;
use crate::base::words::JobStage;

#[derive(Clone, Copy, Debug)]
pub struct WorkState {
    pub serial: Serial,
    pub identity: Identity,
    pub started: bool,
    pub suspended: bool,
}

impl Job {
    /// Its steps and scripts, held ones too, oldest first.
    pub fn works(&self) -> impl Iterator<Item = WorkState> {
        self.works.iter().map(|(&serial, slot)| WorkState {
            serial,
            identity: slot.identity,
            started: slot.started,
            suspended: slot.suspended == Some(true),
        })
    }

    /// Unknown for a step that was taken up from stock and has not answered yet.
    pub fn owner(&self) -> Option<u32> {
        let owed = self.record.epilog_owed.as_ref().map(|owed| owed.uid);
        self.works().map(|work| work.identity.uid).chain(owed).find(|uid| *uid != u32::MAX)
    }

    pub fn shown_stage(&self) -> JobStage {
        let record = &self.record;
        let gave_up =
            record.owed.iter().any(|report| matches!(report, Report::LaunchFailed { .. }));
        match self.stage() {
            Some(EndingStage::Ordered | EndingStage::Signalled { .. }) => JobStage::Ending,
            Some(EndingStage::Epilog) => JobStage::Epilog,
            Some(EndingStage::Over { .. }) if !record.owed.is_empty() => JobStage::Reporting,
            Some(EndingStage::Over { .. }) => JobStage::Ended,
            None if !self.has_live_run() && !self.has_works() => JobStage::Ended,
            None if gave_up || record.prolog == PrologState::Failed => JobStage::Failed,
            None if record.hold.is_some() => JobStage::Held,
            None if self.is_in_prolog() => JobStage::Prolog,
            None if record.suspended == Some(true) => JobStage::Suspended,
            None => JobStage::Running,
        }
    }
}

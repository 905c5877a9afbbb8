//! When srun hears that the tasks have started, and how they ended. It waits for ever for both.

use std::time::Duration;

use slurmd_wire::ReturnCode;

use super::stages::Stage;
use super::{LAST_CALL, Machine, Operation, Origin, Pending, Time, Urgency};

/// Tasks that end within this time of each other are reported together.
const GATHERING: Duration = Duration::from_millis(100);
/// Enough to leave a message where a stopped srun finds it.
const POSTING: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub(super) struct Messages {
    pub pending: Option<Pending>,
    /// When the exits that are known by then are sent, while other tasks still run.
    due: Option<Time>,
    /// It has let its time go by once.
    pub is_given_up: bool,
    pub is_controller_away: bool,
}

impl Machine {
    pub(super) fn inform_srun(&mut self) {
        if self.answer_limit().is_some_and(|limit| limit <= self.now) {
            let unanswered = self.srun.pending.take();
            unanswered.iter().for_each(|pending| self.note_told(&pending.operation));
            self.abandon(unanswered);
            self.srun.is_given_up = true;
        }
        if self.plan.has_srun && self.srun.pending.is_none() {
            self.srun.pending = self.next_message().map(|message| self.start(message));
        }
    }

    fn next_message(&mut self) -> Option<Operation> {
        let due = self.srun.due.take();
        let code = ReturnCode(self.record.outcome.map_or(0, |outcome| outcome.launch_code));
        if !self.record.launch_told {
            let is_due = self.origin == Origin::Launched || self.stage >= Stage::Telling;
            return is_due.then_some(Operation::TellLaunch(code));
        }
        let exits = self.exits(&self.record.told);
        let is_due = match self.stage {
            _ if exits.is_empty() || code != ReturnCode::SUCCESS => false,
            Stage::Running | Stage::TaskExit(_) => {
                let due = due.unwrap_or(self.now + GATHERING);
                self.srun.due = Some(due).filter(|due| *due > self.now);
                self.srun.due.is_none()
            }
            // The last exits wait for the output, since srun stops reading soon after it has them all.
            Stage::Telling => !self.holds_last_exits(),
            stage => {
                stage == Stage::TellingTheRest
                    || self.srun.is_controller_away && stage > Stage::Telling
            }
        };
        is_due.then_some(Operation::TellExits(exits))
    }

    /// srun ends its job once it has every exit, and the epilog is to see the step's exit code. Waiting
    /// for other nodes too is for the releases that do so, unless the failure is to end their tasks.
    fn holds_last_exits(&self) -> bool {
        let has_failed = self.record.out_of_memory || self.has_failed_task();
        let waits =
            self.plan.reports_before_last_exits && !(has_failed && self.plan.ends_on_failure);
        let is_timely = self.origin == Origin::Launched && !self.srun.is_given_up;
        is_timely && (waits || has_failed && self.have_ranks_reported())
    }

    pub(super) fn note_told(&mut self, message: &Operation) {
        match message {
            Operation::TellExits(exits) => {
                exits
                    .iter()
                    .flat_map(|(_, tasks)| tasks)
                    .for_each(|task| self.record.told[*task] = true);
                self.store_soon();
            }
            // srun ignores a second one, so this is not worth a write of its own.
            _ => self.record.launch_told = true,
        }
    }

    /// While the job lives, or the tasks do, srun may take as long as it likes.
    fn answer_limit(&self) -> Option<Time> {
        let pending = self.srun.pending.as_ref().filter(|_| self.stage >= Stage::Telling)?;
        let patience = if self.srun.is_given_up { POSTING } else { LAST_CALL };
        Some(self.since(Urgency::Doomed)?.max(pending.since) + patience)
    }

    pub(super) fn srun_deadline(&self) -> Option<Time> {
        self.answer_limit().or(self.srun.due)
    }
}

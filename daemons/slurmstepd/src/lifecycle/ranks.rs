//! The nodes below this one in the completion tree, and the report that includes them.

use slurmd_link::{RanksDone, Reply, StepOutcome};

use super::stages::Stage;
use super::{Detached, Kind, Machine, Report};

impl Machine {
    /// Refuses news that this node will not pass on, so that its sender tells the controller.
    pub(super) fn note_ranks(&mut self, ranks: &RanksDone) -> Reply {
        let is_open = self.stage < Stage::Reporting && self.detached != Detached::Outlasted;
        let place = |rank: u32| {
            Some(rank.checked_sub(self.plan.tree.as_ref()?.rank)?.checked_sub(1)? as usize)
        };
        let range =
            place(ranks.first).zip(place(ranks.last)).filter(|_| is_open && !self.record.reported);
        let record = &mut self.record;
        let Some(done) = range.and_then(|(first, last)| record.ranks_done.get_mut(first..=last))
        else {
            return Reply::NotRunning;
        };
        // A message whose answer was lost comes again.
        if let Some(usage) = ranks.usage.as_ref().filter(|_| !done.contains(&true)) {
            slurmd_usage::merge(record.ranks_usage.get_or_insert_default(), usage);
        }
        done.fill(true);
        record.ranks_status = record.ranks_status.max(ranks.status);
        self.store_now();
        Reply::Done
    }

    pub(super) fn have_ranks_reported(&self) -> bool {
        !self.record.ranks_done.contains(&false)
    }

    pub fn awaits_ranks(&self) -> bool {
        self.stage == Stage::Gathering
    }

    /// `None` if none is owed.
    pub(super) fn report(&self) -> Option<Report> {
        let outcome = Some(self.outcome()).filter(|_| !self.record.reported)?;
        if self.plan.kind == Kind::Batch {
            return Some(Report { outcome, ranks: Vec::new() });
        }
        let own = self.plan.tree.as_ref()?.rank;
        let mut ranks = vec![own..=own];
        for (rank, _) in (own + 1..).zip(&self.record.ranks_done).filter(|(_, done)| **done) {
            match ranks.last_mut() {
                Some(run) if *run.end() + 1 == rank => *run = *run.start()..=rank,
                _ => ranks.push(rank..=rank),
            }
        }
        let status = outcome.status.max(self.record.ranks_status);
        Some(Report { outcome: StepOutcome { status, ..outcome }, ranks })
    }

    pub(super) fn note_reported(&mut self) {
        self.record.reported = true;
        self.store_soon();
    }
}

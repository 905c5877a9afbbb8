//! What the controller is asked where its orders may have been missed, or have overtaken each other:
//! whether a job is suspended, whether it has left this node, and whether its client is still alive.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use slurmd_link::{EndingKind, JobRecord, PrologState};
use slurmd_rpc::Backoff;
use slurmd_sys::unix_time;
use slurmd_wire::{ReturnCode, Version, job_state};
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::{Instrument, info, warn};

use super::ending::Exit;
use super::machine::FIRST_UNALLOCATED_JOB;
use super::{Event, Job, Jobs, work};
use crate::controller::JobStanding;
use crate::features::spank::Stage;

/// How long after our start an abort that we missed may still be on the controller's retry list.
const RETRY_SECONDS: i64 = 180;
/// Orders that are on their way arrive first.
const SETTLING: Duration = Duration::from_secs(1);
const LATER: Duration = Duration::from_secs(30);

/// The jobs to ask about.
#[derive(Default)]
pub(super) struct Doubts {
    jobs: RefCell<BTreeSet<u32>>,
    raised: Notify,
}

/// What the node has missed of a job.
#[derive(Debug, PartialEq)]
enum Missed {
    Suspension(bool),
    End(Exit),
}

/// The controller itself ends a job that is completing, or that has a step in our registration.
fn missed(job: &Job, standing: JobStanding) -> Option<Missed> {
    let state = match standing {
        JobStanding::Known(summary)
            if job.record().restarts.is_some_and(|own| own < summary.restarts)
                && summary.state & job_state::COMPLETING == 0 =>
        {
            return (!job.has_works()).then_some(Missed::End(Exit::Unknown));
        }
        JobStanding::Known(summary) if summary.state & job_state::COMPLETING == 0 => {
            Some(summary.state & job_state::BASE_MASK)
        }
        JobStanding::Forgotten => None,
        _ => return None,
    };
    match state {
        Some(state @ (job_state::RUNNING | job_state::SUSPENDED)) => {
            let is_suspended = state == job_state::SUSPENDED;
            (job.record().suspended != Some(is_suspended))
                .then_some(Missed::Suspension(is_suspended))
        }
        _ => (!job.has_works()).then(|| Missed::End(Exit::from(standing))),
    }
}

impl Jobs {
    pub fn order_suspension(&'static self, job: u32, suspend: bool) {
        let mut table = self.table.borrow_mut();
        let entry = table.get_or_new(job);
        let is_repeat = entry.job.record().suspended.unwrap_or(false) == suspend;
        entry.orders.count += 1;
        let follows_repeat = std::mem::replace(&mut entry.orders.are_disordered, is_repeat);
        if is_repeat || follows_repeat || entry.job.record().issued == 0 {
            self.doubt([job]);
        }
        drop(table);
        self.update(job, [Event::Suspended(suspend)]);
    }

    pub(super) fn doubt(&self, jobs: impl IntoIterator<Item = u32>) {
        self.doubts.jobs.borrow_mut().extend(jobs);
        self.doubts.raised.notify_one();
    }

    /// For after a time in which orders may have been lost.
    pub fn doubt_all(&self) {
        self.doubt(self.table().all().map(|job| job.record().job));
    }

    /// The controller asks for a registration after it could not reach the node, but also of all nodes
    /// at once, so the questions are spread out unless a job is known to be at stake.
    pub fn doubt_after_silence(&'static self) {
        for (&job, entry) in &self.table().entries {
            let is_at_stake = entry.orders.count > 0 || entry.job.record().suspended == Some(true);
            match is_at_stake {
                true => self.doubt([job]),
                false if entry.job.has_live_run() => self.doubt_later(job),
                false => {}
            }
        }
    }

    fn doubt_later(&'static self, job: u32) {
        spawn_local(async move {
            sleep(Backoff::new(LATER, LATER).next_delay()).await;
            self.doubt([job]);
        });
    }

    /// One question at a time, since all nodes may have them at once.
    pub async fn settle_doubts(&'static self) {
        let mut outages = self.uplink.watch_outages();
        loop {
            tokio::select! {
                () = self.doubts.raised.notified() => {}
                Ok(()) = outages.changed() => self.doubt_all(),
            }
            sleep(SETTLING).await;
            for job in self.doubts.jobs.take() {
                self.catch_up(job).instrument(slurmd_log::about(job)).await;
            }
        }
    }

    async fn catch_up(&'static self, id: u32) {
        let mark = || {
            let table = self.table();
            let entry = table.entries.get(&id).filter(|entry| entry.job.has_live_run())?;
            Some((entry.job.record().issued, entry.orders))
        };
        let Some(before) = mark().filter(|_| id < FIRST_UNALLOCATED_JOB) else { return };
        let standing = self.uplink.job(id).await;
        if let Some(summary) = standing.summary() {
            self.owe_epilog(id, summary.uid).await;
        }
        if mark() != Some(before) {
            return self.doubt([id]);
        }
        let missed = self.table().get(id).and_then(|job| missed(job, standing));
        match missed {
            Some(Missed::Suspension(suspend)) => self.update(id, [Event::Suspended(suspend)]),
            Some(Missed::End(exit)) => {
                warn!("job {id} has ended without this node having heard of it");
                self.write_off(id, EndingKind::Abort, before.0, exit);
            }
            // A node that was down gets no order, and the job's other nodes may take a while.
            None if standing.summary().is_some_and(|it| it.state & job_state::COMPLETING != 0) => {
                self.doubt_later(id)
            }
            None => {}
        }
    }

    /// Stock leaves no record from which an epilog could be run without an order, so one is made of
    /// the little that the controller tells.
    async fn owe_epilog(&'static self, id: u32, uid: u32) {
        let lacks_it = || {
            let lacks = |job: &Job| {
                job.has_live_run() && job.has_begun() && job.record().epilog_owed.is_none()
            };
            self.has_script(Stage::Epilog) && self.table().get(id).is_some_and(lacks)
        };
        if !lacks_it() {
            return;
        }
        let name = work::user_name(&self.config.setup(), uid).await;
        let can_shrink =
            self.uplink.nodes_of(id).await.is_some_and(|it| it.is_ok_and(|nodes| nodes.len() > 1));
        if lacks_it() {
            let owed = self.site(Version::NEWEST).bare_epilog_owed(id, uid, &name, can_shrink);
            self.update(id, [Event::EpilogOwed(owed.into())]);
        }
    }

    /// Whether an order for the job may have come while no slurmd listened, and be repeated now.
    pub(super) fn was_unwatched(&self, record: &JobRecord) -> bool {
        let started = self.uplink.started;
        unix_time() < started + RETRY_SECONDS && record.issued < started
    }

    /// The jobs that may be gone, given that the controller has sent job `new` to `cores`. That it
    /// hands out their cores again is the sign, so an ordinary launch suspects none.
    pub(super) fn suspects(&self, new: u32, cores: &[u32]) -> Vec<u32> {
        let has_epilog = self.has_script(Stage::Epilog);
        let suspect = |job: &&Job| {
            let record = job.record();
            let Some(owed) = record.epilog_owed.as_ref().filter(|owed| owed.can_shrink) else {
                return false;
            };
            let could_matter = record.job != new
                && job.has_begun()
                && (has_epilog || record.prolog == PrologState::Pending);
            could_matter
                && (self.was_unwatched(record)
                    || owed.cores.iter().any(|core| cores.contains(core)))
        };
        self.table().all().filter(suspect).map(|job| job.record().job).collect()
    }

    pub(super) async fn ask_before_start(&'static self, job: u32, confirm: bool) {
        let Some(own) = self.record(job) else { return };
        if confirm && self.was_queued(job).await {
            let waited = own.hold.map_or(Duration::ZERO, |hold| self.store.since(hold.since));
            sleep(self.uplink.verdict_time().saturating_sub(waited)).await;
            if let Some((kind, exit)) = self.departure(job).await {
                info!("job {job} was dropped before its prolog, which is skipped");
                return self.write_off(job, kind, own.issued, exit);
            }
        }
        for other in self.suspects(job, own.epilog_owed.as_ref().map_or(&[], |owed| &owed.cores)) {
            let run = || self.record(other).map(|record| (record.issued, record.revoked));
            let Some(before) = run() else { continue };
            if let Some((kind, exit)) = self.departure(other).await
                && run() == Some(before)
            {
                let _about = slurmd_log::about(other).entered();
                warn!(
                    "job {other} has left this node unannounced; its epilog runs before job {job} starts"
                );
                self.write_off(other, kind, before.0.max(own.issued), exit);
            }
        }
    }

    /// How the job's run here is to be ended, if it is over or no longer has this node.
    async fn departure(&self, job: u32) -> Option<(EndingKind, Exit)> {
        let nodes = self.uplink.nodes_of(job).await?;
        match nodes.map(|nodes| nodes.position(&self.config.name()).is_some()) {
            Ok(false) | Err(ReturnCode::JOB_PENDING) => Some((EndingKind::Abort, Exit::NotOver)),
            // Its steps get their warning, and the controller may be waiting for our report.
            Err(ReturnCode::ALREADY_DONE) => {
                Some((EndingKind::Terminate, self.uplink.job(job).await.into()))
            }
            Err(ReturnCode::INVALID_JOB_ID) => Some((EndingKind::Abort, Exit::Unknown)),
            _ => None,
        }
    }

    /// Whether the job is an srun or salloc that had to wait for its nodes. When in doubt, it is.
    async fn was_queued(&self, job: u32) -> bool {
        let summary = self.uplink.job(job).await.summary();
        summary.is_none_or(|job| !job.is_batch && (job.accrued || job.submitted < job.started))
    }
}

#[cfg(test)]
mod tests {
    use slurmd_wire::JobSummary;

    use super::*;

    #[test]
    fn only_what_the_controller_will_not_order_is_made_up_for() {
        const FAILED: u32 = job_state::FAILED;
        let job =
            Job::new(JobRecord { suspended: Some(true), restarts: Some(0), ..Default::default() });
        let known = |state| {
            JobStanding::Known(JobSummary {
                state,
                exit_code: 768,
                derived_exit_code: 1,
                ..Default::default()
            })
        };
        for (standing, expected) in [
            (known(job_state::SUSPENDED), None),
            (known(job_state::RUNNING), Some(Missed::Suspension(false))),
            (known(FAILED), Some(Missed::End(Exit::Codes(768, 1)))),
            (known(FAILED | job_state::COMPLETING), None),
            (known(job_state::PENDING), Some(Missed::End(Exit::Unknown))),
            (JobStanding::Forgotten, Some(Missed::End(Exit::Unknown))),
            (JobStanding::Unclear, None),
            (
                JobStanding::Known(JobSummary {
                    state: job_state::RUNNING,
                    restarts: 1,
                    ..Default::default()
                }),
                Some(Missed::End(Exit::Unknown)),
            ),
        ] {
            assert_eq!(missed(&job, standing), expected, "{standing:?}");
        }
    }
}

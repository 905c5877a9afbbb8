//! Stock's `cred_state`: read when we take over from stock, and kept current for a rollback. Without
//! it, stock would run prologs again and accept revoked credentials.

#![expect(clippy::disallowed_methods, reason = "the file is in the spool")]

use std::fs;
use std::time::Duration;

use slurmd_link::{
    Ending, EndingKind, EndingStage, Identity, JobRecord, PrologState, UsedCredential,
};
use slurmd_sys::{unix_milliseconds, unix_time};
use slurmd_wire::cred_state::{self as stock, CredState, StateFile};
use slurmd_wire::{StepId, Version};
use tracing::error;

use super::Daemon;
use crate::base::log::complain;
use crate::base::{Store, atomic};
use crate::config::Setup;
use crate::jobs::Job;

const FILE: &str = "cred_state";
/// A clean stop writes at once. This only bounds what a rollback after a crash can miss.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);

/// The file's format and its jobs, if a stock slurmd wrote it last.
pub fn left_by_stock(setup: &Setup, store: &Store) -> Option<(Version, Vec<JobRecord>)> {
    let path = setup.spool_dir.join(FILE);
    let file = StateFile::decode(&fs::read(&path).ok()?)
        .inspect_err(|cause| error!("{}: {cause}", path.display()))
        .ok()?;
    if file.written_by_us {
        return None;
    }
    let lead = lead(store);
    Some((
        file.format,
        file.state.jobs.iter().map(|job| import(job, &file.state.used, lead)).collect(),
    ))
}

/// The seconds by which the spool's clock is ahead of the date, which stock goes by.
fn lead(store: &Store) -> i64 {
    (store.now() - unix_milliseconds()) / 1000
}

fn import(job: &stock::JobRecord, used: &[stock::UsedCredential], lead: i64) -> JobRecord {
    // Stock sets the expiry as it starts the epilog. Without one, the controller will ask again.
    let ending = job.revoked.and(job.expires).map(|expires| Ending {
        kind: EndingKind::Terminate,
        stage: EndingStage::Over { forget_at: expires.saturating_add(lead).saturating_mul(1000) },
        reason: None,
        details: None,
        stagger: 0,
    });
    let own = used.iter().filter(|used| used.step_id.job == job.job.job);
    JobRecord {
        job: job.job.job,
        sluid: job.job.sluid,
        revoked: job.revoked.unwrap_or_default(),
        prolog: PrologState::Passed,
        ending,
        used: own
            .map(|used| UsedCredential {
                role: slurmd_bridge::role(used.step_id),
                issued: used.created,
            })
            .collect(),
        ..Default::default()
    }
}

fn export(job: &Job, credential_life: i64, lead: i64, state: &mut CredState) {
    let record = job.record();
    let expires = record.ending.as_ref().and_then(|ending| match ending.stage {
        EndingStage::Over { forget_at } => Some(forget_at / 1000 - lead),
        EndingStage::Epilog => Some(unix_time() + credential_life),
        EndingStage::Ordered | EndingStage::Signalled { .. } => None,
    });
    let revoked = (!job.has_live_run()).then_some(record.revoked);
    let id = StepId { sluid: record.sluid, ..StepId::whole_job(record.job) };
    if revoked.is_some() || record.prolog != PrologState::NotAsked {
        state.jobs.push(stock::JobRecord {
            job: id,
            revoked,
            created: record.issued,
            expires: revoked.and(expires),
            reject_before: None,
        });
    }
    state.used.extend(record.used.iter().map(|used| stock::UsedCredential {
        step_id: slurmd_bridge::step_id(&Identity {
            job: id.job,
            sluid: id.sluid,
            role: used.role,
            uid: 0,
            issued: 0,
        }),
        created: used.issued,
        expires: used.issued.saturating_add(credential_life),
    }));
}

/// That of the release that we replaced, unless it could not work under today's controller.
fn format(replaced: Option<Version>, controller: Version) -> Version {
    // The releases up to 24.05 share one format.
    replaced
        .filter(|format| (*format).max(Version::V24_05) >= *controller.window().start())
        .unwrap_or(controller)
}

impl Daemon {
    pub(super) fn write_cred_state(&self) {
        let setup = self.config.setup();
        let mut state = CredState::default();
        let credential_life = setup.config.auth_info.cred_expire.as_secs().cast_signed();
        self.jobs
            .table()
            .all()
            .for_each(|job| export(job, credential_life, lead(self.store), &mut state));
        let replaced =
            self.store.node().stock_format.and_then(|number| Version::from_wire(number).ok());
        let bytes = state.encode(format(
            replaced,
            self.uplink.release_or(replaced.unwrap_or(Version::OLDEST)).version,
        ));
        let (path, draft) = (
            setup.spool_dir.join(FILE),
            setup.spool_dir.join(format!("{FILE}.{}", setup.node.name)),
        );
        if let Err(cause) = atomic::write(&path, &draft, 0o600, &bytes) {
            complain(format_args!("cannot write {}: {cause}", path.display()));
            // Stock's old file would pass for news at our next start.
            let _ = fs::remove_file(&path);
        }
    }

    pub(super) async fn keep_cred_state(&self) {
        let (mut jobs, mut settings) = (self.jobs.watch(), self.config.settings.subscribe());
        loop {
            tokio::select! {
                _ = jobs.changed() => {}
                _ = settings.changed() => {}
            }
            self.write_cred_state();
            tokio::time::sleep(WRITE_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_the_replaced_release_s_while_that_could_come_back() {
        assert_eq!(format(Some(Version::V22_05), Version::V25_11), Version::V22_05);
        assert_eq!(format(Some(Version::V22_05), Version::V26_05), Version::V26_05);
        assert_eq!(format(Some(Version::V24_11), Version::V26_05), Version::V24_11);
        assert_eq!(format(None, Version::V24_11), Version::V24_11);
    }

    #[test]
    fn stock_s_jobs_go_back_as_they_came() {
        let job = |id, revoked, expires| stock::JobRecord {
            job: StepId::whole_job(id),
            revoked,
            expires,
            ..Default::default()
        };
        let used =
            vec![stock::UsedCredential { step_id: StepId::new(1, 4), created: 50, expires: 170 }];
        let original = CredState {
            jobs: vec![job(1, None, None), job(2, Some(60), None), job(3, Some(60), Some(190))],
            used,
        };
        let mut state = CredState::default();
        for record in &original.jobs {
            export(&Job::new(import(record, &original.used, 7)), 120, 7, &mut state);
        }
        assert_eq!(state, original);
    }
}

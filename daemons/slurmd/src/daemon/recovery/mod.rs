//! The one way in, whether this is a first start, a crash, an upgrade or a takeover from stock.
//!
//! It only reads the spool and connects to sockets. Talking to the stepds is left to their
//! supervisors, all at once, so a stuck one delays nothing.

#![expect(clippy::disallowed_methods, reason = "all files are in the spool")]

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use slurmd_link::{
    Command, Drain, DrainCause, EndingStage, Error, Identity, JobRecord, PrologState, RecordError,
    Serial, Survey, Work,
};
use slurmd_wire::StepId;
use tokio::net::UnixStream;
use tracing::{error, info};

use super::{Daemon, cred_state};
use crate::base::{Fatal, OrFatal, Store};
use crate::config::Setup;
use crate::features::spank::Stage;
use crate::jobs::{Inheritance, LATE_ABORT, Table, is_script, stepd};

const DESCRIBE_PATIENCE: Duration = Duration::from_millis(500);

impl Daemon {
    /// `-b` and `-c` count only at a `fresh` start, not after a handover.
    pub async fn recover(&'static self, fresh: bool) -> Result<(), Fatal> {
        let (&Self { store, jobs, .. }, setup) = (self, self.config.setup());
        let survey = store.spool.survey().or_fatal("cannot list the spool")?;
        // If a stock slurmd has run since we last did, it knows better.
        let (stock_format, from_stock) = cred_state::left_by_stock(&setup, store).unzip();
        let left =
            inheritance(&setup, store, &survey, from_stock, jobs.has_script(Stage::Prolog)).await;
        let count = left.works.len() + left.stock_steps.len();
        for key in survey.drains {
            // Another process may now have the number and the start time.
            if let Some(drain @ Drain { cause: DrainCause::Processes(_), .. }) =
                store.load(&key).filter(|_| store.has_rebooted)
            {
                store.save(&key, &Drain { cause: DrainCause::Processes(Vec::new()), ..drain });
            }
            self.uplink.drains.take_up(key);
        }

        let has_booted = self.config.cli.rebooted && fresh;
        let is_rebooting = store.node().reboot.as_ref().is_some_and(|it| it.issued.is_some());
        jobs.set_gate_closed(is_rebooting && !has_booted);
        jobs.take_up(left);
        if fresh && self.config.cli.clean {
            let table = jobs.table();
            let steps = table.all().flat_map(|job| table.steps(job.record().job));
            steps.filter_map(|step| step.stepd).for_each(|stepd| stepd.tell(Command::Terminate));
        }
        sweep_batch_directories(&setup, &jobs.table());
        store.change_node(|node| {
            node.reboot.take_if(|_| has_booted);
            node.stock_format = stock_format.map(|format| format.to_wire()).or(node.stock_format);
        });
        store
            .spool
            .fill_reserve()
            .unwrap_or_else(|cause| error!("cannot reserve spool space: {cause}"));
        if store.spool.take_fault().is_some() {
            jobs.check_spool();
        }
        self.write_cred_state();
        if count > 0 {
            info!("took up {count} steps and scripts that an earlier slurmd left");
        }
        Ok(())
    }

    /// Steps that end on a read-only spool leave their scripts and sockets, which go once it is sound.
    pub(super) async fn sweep_after_spool_faults(&self) {
        let mut drains = self.uplink.drains.watch();
        let is_sick = || self.uplink.drains.any(|cause| *cause == DrainCause::Spool);
        loop {
            let was_sick = is_sick();
            let _ = drains.changed().await;
            if was_sick && !is_sick() {
                let (setup, known) = (self.config.setup(), self.jobs.table().step_ids());
                unknown_steps(&setup, known).await;
                sweep_batch_directories(&setup, &self.jobs.table());
            }
        }
    }

    /// Removes what jobs that are gone have left. For after recovery, and before any request is served.
    pub(super) async fn sweep(&self) {
        let (steps, present) = {
            let table = self.jobs.table();
            let present = table.all().filter(|job| job.has_works()).map(|job| job.record().clone());
            (table.step_ids(), present.collect())
        };
        self.features.get().sweep(&self.config.setup(), steps, present).await;
    }
}

/// What is of no more use is removed from the spool.
async fn inheritance(
    setup: &Setup,
    store: &Store,
    survey: &Survey,
    from_stock: Option<Vec<JobRecord>>,
    has_prolog: bool,
) -> Inheritance {
    let mut left = Inheritance::default();
    let is_trusted = !store.has_rebooted && from_stock.is_none();
    for &job in &survey.jobs {
        let stored = store.load::<JobRecord>(&job);
        let is_current = stored.is_some() && !store.has_rebooted;
        // Whether its prolog has passed must then be seen from its works.
        let prolog = if has_prolog { PrologState::NotAsked } else { PrologState::Passed };
        let record =
            stored.unwrap_or(JobRecord { job, prolog, was_lost: Some(()), ..Default::default() });
        let record =
            if store.has_rebooted { after_reboot(record, store.now()) } else { Some(record) };
        match record.filter(|_| from_stock.is_none()) {
            Some(record) => left.records.push((record, is_current)),
            None => store.spool.remove::<JobRecord>(&job),
        }
    }
    left.records.extend(from_stock.into_iter().flatten().map(|record| (record, false)));
    for &serial in &survey.works {
        left.works.extend(examine(store, serial, is_trusted).await);
    }
    let of_drains = survey.drains.iter().filter_map(|key| key.parse().map(Serial).ok());
    left.last_serial = survey.works.iter().copied().chain(of_drains).max();
    let ours = left.works.iter().filter(|(_, work, started)| *started && !is_script(work.role));
    let ours = ours.map(|(_, step, _)| slurmd_bridge::step_id(step)).collect();
    left.stock_steps = unknown_steps(setup, ours).await;
    left
}

/// Nothing of a job runs any more, but the controller may yet order its epilog, or wait for a report.
fn after_reboot(mut record: JobRecord, now: i64) -> Option<JobRecord> {
    match record.ending.as_mut().map(|ending| &mut ending.stage) {
        // That time is by the last boot's clock.
        Some(EndingStage::Over { forget_at }) => {
            *forget_at = (*forget_at).min(now + LATE_ABORT);
            return Some(record);
        }
        // An earlier reboot has ended it.
        None if record.revoked >= record.issued.max(1) => return None,
        _ => {}
    }
    let JobRecord { job, sluid, issued, revoked, prolog, was_lost, .. } = record;
    let revoked = revoked.max(issued).max(1);
    Some(JobRecord { job, sluid, issued, revoked, prolog, was_lost, ..Default::default() })
}

/// An error means that nothing listens.
async fn connect(socket: &Path) -> Result<Option<UnixStream>, ()> {
    match UnixStream::connect(socket).await {
        Err(cause)
            if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Err(())
        }
        // A full queue is a sign of life too.
        answer => Ok(answer.ok()),
    }
}

/// The work, and whether it has started. What is of no more use is swept away.
async fn examine(store: &Store, serial: Serial, trusted: bool) -> Option<(Serial, Identity, bool)> {
    let stepd = connect(&store.spool.socket(serial)).await;
    let stored = store.spool.load::<Work>(&serial).inspect_err(Store::report);
    let identity = match (stored, stepd) {
        (Ok(Some(work)), Ok(_)) => return Some((serial, work.identity, true)),
        (_, Ok(stream)) => {
            let description =
                tokio::time::timeout(DESCRIBE_PATIENCE, stepd::describe(stream?)).await.ok()??;
            return Some((serial, description.identity, true));
        }
        (Ok(Some(work)), Err(())) if trusted => work.identity,
        // A later release can still salvage it, but must not start a job that has been given back.
        (Err(RecordError { cause: Error::Unsupported(_), .. }), Err(()))
            if trusted && store.progress(serial).is_some() =>
        {
            return None;
        }
        (_, Err(())) => {
            store.spool.remove_work(serial);
            return None;
        }
    };
    // A step that has just finished removes its work first and its progress second.
    let started =
        store.progress(serial).is_some() || matches!(store.spool.load::<Work>(&serial), Ok(None));
    Some((serial, identity, started))
}

/// The live steps that only a stock socket tells of. Dead stepds' sockets are removed.
async fn unknown_steps(setup: &Setup, known: Vec<StepId>) -> Vec<StepId> {
    let known: HashSet<_> = known.into_iter().map(StepId::without_sluid).collect();
    let listed =
        slurmd_step_socket::list_steps(&setup.spool_dir, &setup.node.name).unwrap_or_default();
    let mut steps = Vec::new();
    for id in listed.into_iter().filter(|id| !known.contains(id)) {
        let socket = slurmd_step_socket::socket_path(&setup.spool_dir, &setup.node.name, id);
        match connect(&socket).await {
            Ok(_) => steps.push(id),
            Err(()) => drop(fs::remove_file(socket)),
        }
    }
    steps
}

/// Removes the scripts of jobs that no node in this spool has a step of.
fn sweep_batch_directories(setup: &Setup, jobs: &Table) {
    let Ok(entries) = fs::read_dir(&setup.spool_dir) else { return };
    let names: Vec<_> =
        entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let own_directory = format!("slurmd-rs.{}", setup.node.name);
    if names.iter().any(|name| name.starts_with("slurmd-rs.") && *name != own_directory) {
        return;
    }
    // A step's socket is named `<node>_<job>.<step>`.
    let job_of = |name: &String| name.rsplit_once('_')?.1.split_once('.')?.0.parse::<u32>().ok();
    let with_socket: HashSet<_> = names.iter().filter_map(job_of).collect();
    for name in &names {
        let Some(job) = name.strip_prefix("job").and_then(|number| number.parse::<u32>().ok())
        else {
            continue;
        };
        if !with_socket.contains(&job) && jobs.steps(job).is_empty() {
            let directory = setup.spool_dir.join(name);
            let _ = (fs::remove_file(directory.join("slurm_script")), fs::remove_dir(directory));
        }
    }
}

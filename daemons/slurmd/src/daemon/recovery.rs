//! The one way in, whether this is a first start, a crash, an upgrade or a takeover from stock.
//!
//! It only reads the spool and knocks on sockets. Talking to the stepds is left to their
//! supervisors, all at once, so a stuck one delays nothing.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use slurmd_link::{
    Command, EndingStage, Error, Identity, JobRecord, NodeRecord, Process, Progress, PrologState,
    Record, RecordError, Serial, Work,
};
use slurmd_sys::processes::Status;
use tokio::net::UnixStream;
use tracing::{error, info};

use crate::job::{self, is_script};
use crate::node::{Node, RECORD_KEY};
use crate::{Fatal, OrFatal, cred_state, stepd};

const DESCRIBE_PATIENCE: Duration = Duration::from_millis(500);

/// `-b` and `-c` count only at a `fresh` start, not after a handover.
pub async fn recover(node: &'static Node, fresh: bool) -> Result<(), Fatal> {
    let survey = node.spool.survey().or_fatal("cannot list the spool")?;
    let boot = boot_name();
    let old = load::<NodeRecord>(node, &RECORD_KEY.to_owned());
    let rebooted = old.as_ref().is_some_and(|old| old.boot != boot);
    let mut record = NodeRecord { boot, ..old.unwrap_or_default() };
    record.reboot.take_if(|_| rebooted || (node.cli.rebooted && fresh));
    node.jobs.borrow_mut().gate.closed =
        record.reboot.as_ref().is_some_and(|reboot| reboot.issued.is_some());
    node.record.replace(record);

    // If a stock slurmd has run since we last did, it knows better.
    let from_stock = cred_state::left_by_stock(node);
    let trusted = !rebooted && from_stock.is_none();
    for id in survey.jobs {
        // A record that cannot be read still shows that the job was here, and so had its prolog.
        let unread = || JobRecord { job: id, prolog: PrologState::Passed, ..Default::default() };
        let (record, is_stored) =
            load::<JobRecord>(node, &id).map_or_else(|| (unread(), false), |record| (record, true));
        match if rebooted { after_reboot(record) } else { Some(record) }
            .filter(|_| from_stock.is_none())
        {
            Some(record) => node.jobs.borrow_mut().restore(record, is_stored && !rebooted),
            None => node.spool.remove::<JobRecord>(&id),
        }
    }
    for record in from_stock.into_iter().flatten() {
        node.jobs.borrow_mut().restore(record, false);
    }

    let mut found = Vec::new();
    for serial in survey.works {
        node.jobs.borrow_mut().reserve(serial);
        found.extend(examine(node, serial, trusted).await);
    }
    // From here on nothing waits, so no supervisor sees a half-filled table.
    let stock_steps = stock_steps(node, &found).await;
    let count = found.len() + stock_steps.len();
    for (serial, identity, started) in found {
        let stepd = started.then(|| stepd::resume(node, serial, identity));
        node.jobs.borrow_mut().recover(serial, identity, stepd);
    }
    for identity in stock_steps {
        let serial = node.jobs.borrow_mut().next_serial();
        node.jobs.borrow_mut().recover(
            serial,
            identity,
            Some(stepd::adopt(node, serial, identity)),
        );
    }
    crate::status::history::take_up(node);
    let jobs: Vec<_> = node.jobs.borrow().all().map(|job| job.record().job).collect();
    for id in jobs {
        job::update(node, id, []);
        if fresh && node.cli.clean {
            node.jobs
                .borrow()
                .steps(id)
                .iter()
                .flat_map(|step| &step.stepd)
                .for_each(|stepd| stepd.tell(Command::Terminate));
        }
    }
    sweep_batch_folders(node);
    node.store_record();
    node.spool.fill_reserve().unwrap_or_else(|cause| error!("cannot reserve spool space: {cause}"));
    cred_state::write(node);
    if count > 0 {
        info!("took up {count} steps and scripts that an earlier slurmd left");
    }
    Ok(())
}

/// Nothing of a job runs any more, but the controller may yet order its epilog, or wait for a report.
fn after_reboot(record: JobRecord) -> Option<JobRecord> {
    let over = record
        .ending
        .as_ref()
        .is_some_and(|ending| matches!(ending.stage, EndingStage::Over { .. }));
    let ended_by_earlier_reboot = record.ending.is_none() && record.revoked >= record.issued.max(1);
    if over || ended_by_earlier_reboot {
        return over.then_some(record);
    }
    let JobRecord { job, sluid, issued, revoked, prolog, .. } = record;
    Some(JobRecord {
        job,
        sluid,
        issued,
        revoked: revoked.max(issued).max(1),
        prolog,
        ..Default::default()
    })
}

/// A container's restart ends every process too, but keeps the kernel's boot id.
fn boot_name() -> String {
    let kernel = procfs::sys::kernel::random::boot_id().unwrap_or_default();
    format!("{} {}", kernel.trim(), Status::of(1).map_or(0, |init| init.start_ticks))
}

fn load<R: Record>(node: &Node, key: &R::Key) -> Option<R> {
    node.spool.load(key).unwrap_or_else(|unreadable| {
        report(&unreadable);
        None
    })
}

/// A record of a later release is sound, so it is not set aside.
fn report(unreadable: &RecordError) {
    match matches!(unreadable.cause, Error::Damaged(_)).then(|| unreadable.set_aside()) {
        Some(Ok(aside)) => error!("{unreadable}; it is set aside as {}", aside.display()),
        _ => error!("{unreadable}; it is passed over"),
    }
}

/// A damaged record is replaced, not just set aside: something wrote it, so its work must not run again.
pub fn progress(node: &Node, serial: Serial) -> Option<Progress> {
    node.spool.load(&serial).unwrap_or_else(|unreadable| {
        report(&unreadable);
        let unknown = Progress {
            stepd: Process { pid: u32::MAX, start_ticks: 0 },
            status: None,
            verdict: None,
            step: None,
        };
        if matches!(unreadable.cause, Error::Damaged(_)) {
            node.spool.store(&serial, &unknown).unwrap_or_else(|cause| error!("{cause}"));
        }
        Some(unknown)
    })
}

async fn knock(socket: &Path) -> Result<Option<UnixStream>, ()> {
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
async fn examine(node: &Node, serial: Serial, trusted: bool) -> Option<(Serial, Identity, bool)> {
    let stepd = knock(&node.spool.socket(serial)).await;
    let stored = node.spool.load::<Work>(&serial).inspect_err(report);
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
            if trusted && progress(node, serial).is_some() =>
        {
            return None;
        }
        (_, Err(())) => {
            node.spool.remove_work(serial);
            return None;
        }
    };
    // A step that has just finished removes its work first and its progress second.
    let started =
        progress(node, serial).is_some() || matches!(node.spool.load::<Work>(&serial), Ok(None));
    Some((serial, identity, started))
}

/// The live steps that only a stock socket tells of. Dead stepds' sockets are removed.
async fn stock_steps(node: &Node, ours: &[(Serial, Identity, bool)]) -> Vec<Identity> {
    let setup = node.setup();
    let known: HashSet<_> = ours
        .iter()
        .filter(|(_, identity, started)| *started && !is_script(identity.role))
        .map(|(_, identity, _)| slurmd_bridge::step_id(identity).without_sluid())
        .collect();
    let listed =
        slurmd_step_socket::list_steps(&setup.spool_dir, &setup.node.name).unwrap_or_default();
    let mut steps = Vec::new();
    for id in listed.into_iter().filter(|id| !known.contains(id)) {
        let socket = slurmd_step_socket::socket_path(&setup.spool_dir, &setup.node.name, id);
        if knock(&socket).await.is_err() {
            let _ = fs::remove_file(socket);
            continue;
        }
        let (sluid, issued) = node
            .jobs
            .borrow()
            .get(id.job)
            .map_or((0, 0), |job| (job.record().sluid, job.record().issued));
        steps.push(Identity {
            job: id.job,
            sluid,
            role: slurmd_bridge::role(id),
            uid: u32::MAX,
            issued,
        });
    }
    steps
}

/// Removes the scripts of jobs that no node in this spool has a step of.
fn sweep_batch_folders(node: &Node) {
    let Ok(entries) = fs::read_dir(&node.setup().spool_dir) else { return };
    let names: Vec<_> =
        entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let own_folder = format!("slurmd-rs.{}", node.name());
    if names.iter().any(|name| name.starts_with("slurmd-rs.") && *name != own_folder) {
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
        if !with_socket.contains(&job) && node.jobs.borrow().steps(job).is_empty() {
            let folder = node.setup().spool_dir.join(name);
            let _ = (fs::remove_file(folder.join("slurm_script")), fs::remove_dir(folder));
        }
    }
}

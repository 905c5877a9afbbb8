//! The node's jobs. Each is a [`Job`] machine; this module feeds it events, stores its record, and
//! only then does what it asks.

mod gate;
mod machine;
mod perform;
mod roll_call;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use slurmd_link::{Identity, JobRecord, Payload, RecordError, Role, Script, Serial, Work};
use slurmd_sys::unix_milliseconds;
use slurmd_wire::{ReturnCode, StepId};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, spawn_local};

use self::gate::Gate;
pub use self::machine::{
    Action, Arrival, EndOrder, EndVerdict, Event, Job, Refusal, WorkState, is_script,
};
use self::machine::{Context, Rules};
pub use self::roll_call::{suspects, write_off};
use crate::node::Node;
use crate::status::history;
use crate::stepd::Handle;

/// srun waits ten minutes for its tasks.
pub const LONGEST_HOLD: Duration = Duration::from_secs(8 * 60);

/// In milliseconds, before a record that could not be stored is tried again.
const SAVE_PAUSE: i64 = 250;

/// From SIGTERM to SIGKILL. Stock never kills sooner than five seconds, whatever `KillWait` says.
pub fn kill_wait(config: &slurmd_conf::Config) -> Duration {
    config.kill_wait.max(Duration::from_secs(5))
}

/// Why a launch started nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct LaunchFailure {
    pub code: ReturnCode,
    pub cause: String,
}

impl LaunchFailure {
    pub fn new(code: ReturnCode, cause: impl ToString) -> Self {
        Self { code, cause: cause.to_string() }
    }

    /// Whether the node lacks descriptors, processes or memory, which says nothing about the work.
    pub fn is_shortage(&self) -> bool {
        use nix::libc::{EAGAIN, EMFILE, ENFILE, ENOMEM};
        [EMFILE, ENFILE, EAGAIN, ENOMEM].contains(&self.code.0)
    }
}

impl From<RecordError> for LaunchFailure {
    fn from(cause: RecordError) -> Self {
        Self::new(cause.os_error().map_or(ReturnCode::ERROR, ReturnCode), cause)
    }
}

impl From<Refusal> for LaunchFailure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Revoked => ReturnCode::CREDENTIAL_REVOKED,
            Refusal::Replayed => ReturnCode::CREDENTIAL_REPLAYED,
            Refusal::AlreadyRunning => ReturnCode::DUPLICATE_JOB_ID,
            Refusal::PrologFailed => ReturnCode::PROLOG_FAILED,
        };
        Self::new(code, refusal)
    }
}

#[derive(Default)]
pub struct Jobs {
    table: BTreeMap<u32, Entry>,
    pub gate: Gate,
    last_serial: u64,
    stepds: HashMap<Serial, Handle>,
    /// The works whose stepd has not yet taken its launch.
    starting: HashSet<Serial>,
    /// The last launch that was stored. Most start at once, and need not be read back.
    last_stored: Option<(Serial, Work)>,
    /// The requests that wait for their work to start.
    launches: HashMap<Serial, oneshot::Sender<Result<(), LaunchFailure>>>,
}

struct Entry {
    job: Job,
    stored: Option<JobRecord>,
    /// An order to end a job cannot be refused, so this waits until the spool takes it.
    unstored_epilog: Option<(Serial, Work)>,
    alarm: Option<(i64, AbortHandle)>,
}

/// A step on this node, with its stepd unless it is still held.
pub struct StepEntry {
    pub identity: Identity,
    pub stepd: Option<Handle>,
}

impl Jobs {
    pub fn get(&self, job: u32) -> Option<&Job> {
        self.table.get(&job).map(|entry| &entry.job)
    }

    /// A job that is new here is kept only if an [`update`] follows.
    pub fn get_or_new(&mut self, job: u32) -> &mut Job {
        let new = || Entry::new(JobRecord { job, ..Default::default() }, None);
        &mut self.table.entry(job).or_insert_with(new).job
    }

    pub fn all(&self) -> impl Iterator<Item = &Job> {
        self.table.values().map(|entry| &entry.job)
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

    pub fn next_serial(&mut self) -> Serial {
        self.last_serial += 1;
        Serial(self.last_serial)
    }

    /// Keeps new serials clear of one that the spool has.
    pub fn reserve(&mut self, serial: Serial) {
        self.last_serial = self.last_serial.max(serial.0);
    }

    pub fn restore(&mut self, record: JobRecord, is_stored: bool) {
        let stored = is_stored.then(|| record.clone());
        self.table.insert(record.job, Entry::new(record, stored));
    }

    /// `stepd` is absent for a work that has yet to start.
    pub fn recover(&mut self, serial: Serial, identity: Identity, stepd: Option<Handle>) {
        self.get_or_new(identity.job);
        if let Some(entry) = self.table.get_mut(&identity.job) {
            entry.job.recover(serial, identity, stepd.is_some(), &mut self.gate);
        }
        self.stepds.extend(stepd.map(|stepd| (serial, stepd)));
    }

    pub fn await_start(&mut self, serial: Serial) -> oneshot::Receiver<Result<(), LaunchFailure>> {
        let (sender, receiver) = oneshot::channel();
        self.launches.insert(serial, sender);
        receiver
    }

    pub fn announce_start(&mut self, serial: Serial, result: Result<(), LaunchFailure>) {
        self.starting.remove(&serial);
        if let Some(request) = self.launches.remove(&serial) {
            let _ = request.send(result);
        }
    }

    pub fn take_last_stored(&mut self, serial: Serial) -> Option<Work> {
        self.last_stored.take_if(|(last, _)| *last == serial).map(|(_, work)| work)
    }

    pub fn awaits_storing(&self, job: u32, serial: Serial) -> bool {
        let unstored = self.table.get(&job).and_then(|entry| entry.unstored_epilog.as_ref());
        unstored.is_some_and(|(epilog, _)| *epilog == serial)
    }

    fn identity(&self, job: u32, serial: Serial) -> Option<Identity> {
        self.get(job)?.identity(serial)
    }
}

/// Stores a launch under a new serial, which is good even if storing fails.
pub fn store(node: &Node, work: Work) -> (Serial, Result<(), RecordError>) {
    let mut jobs = node.jobs.borrow_mut();
    let serial = jobs.next_serial();
    let stored = node.spool.store_if_room(&serial, &work);
    jobs.last_stored = stored.is_ok().then_some((serial, work));
    (serial, stored)
}

/// When this returns, the events' effect on the job will survive the process.
pub fn update(node: &'static Node, job: u32, events: impl IntoIterator<Item = Event>) {
    update_one(node, job, events);
    wake_waiting(node);
}

/// For after the gate has changed.
pub fn wake_waiting(node: &'static Node) {
    let mut woken = HashSet::new();
    while let Some(job) =
        { node.jobs.borrow().gate.jobs_to_wake() }.into_iter().find(|job| woken.insert(*job))
    {
        update_one(node, job, []);
    }
    node.job_news.send_replace(());
}

/// Ends a job's run, with `epilog` unless it has had one. `answerable` says that the caller could
/// tell the controller that nothing was left to do; the result says whether it must.
pub fn end(
    node: &'static Node,
    id: u32,
    order: EndOrder,
    epilog: Option<(u32, Script)>,
    answerable: bool,
) -> bool {
    let (verdict, issued, has_works, cgroups) = {
        let mut jobs = node.jobs.borrow_mut();
        let job = jobs.get_or_new(id);
        (
            job.judge(&order),
            job.revocation_time(&order),
            job.has_works(),
            job.record().epilog_cgroups.clone(),
        )
    };
    if verdict == EndVerdict::Stale {
        tracing::info!("an order to end an earlier run of job {id} is ignored");
    }
    let nothing_left = verdict == EndVerdict::Complete
        || (verdict == EndVerdict::First && !has_works && epilog.is_none());
    let sluid = order.sluid;
    let mut events = vec![Event::End(order)];
    if let Some((uid, script)) = epilog.filter(|_| verdict == EndVerdict::First) {
        let payload = Payload::Script(Box::new(Script { cgroups, ..script }));
        let identity = Identity { job: id, sluid, role: Role::Epilog, uid, issued };
        let mut jobs = node.jobs.borrow_mut();
        let serial = jobs.next_serial();
        if let Some(entry) = jobs.table.get_mut(&id) {
            entry.unstored_epilog = Some((serial, Work { identity, payload }));
        }
        events.push(Event::Stored(serial, identity));
    }
    events.extend((answerable && nothing_left).then_some(Event::EndAnswered));
    update(node, id, events);
    answerable && nothing_left
}

fn update_one(node: &'static Node, id: u32, events: impl IntoIterator<Item = Event>) {
    let _about = slurmd_log::about(id).entered();
    let config = &node.setup().config;
    let milliseconds = |duration: Duration| duration.as_millis().try_into().unwrap_or(i64::MAX);
    let rules = Rules {
        kill_wait: milliseconds(kill_wait(config)),
        credential_life: milliseconds(config.auth_info.cred_expire),
        longest_hold: milliseconds(LONGEST_HOLD),
    };
    let mut jobs = node.jobs.borrow_mut();
    let Jobs { table, gate, stepds, .. } = &mut *jobs;
    let Some(entry) = table.get_mut(&id) else { return };
    gate.one_at_a_time = config.prolog_flags.serial;
    let mut context = Context { now: unix_milliseconds(), rules, gate };
    for event in events {
        if let Event::Finished { serial, .. } | Event::NotStarted { serial, .. } = event {
            stepds.remove(&serial);
        }
        history::event(node, &entry.job, &event);
        entry.job.handle(event, &mut context);
    }
    let actions = entry.job.advance(&mut context);
    history::advanced(node, &entry.job, &actions);
    let unsaved = entry.save(node).err();
    let retry = unsaved.as_ref().map(|_| context.now + SAVE_PAUSE);
    let deadline = entry.job.deadline(rules).into_iter().chain(retry).min();
    entry.set_alarm(node, context.now, deadline);
    drop(jobs);
    if let Some(failure) = unsaved {
        node.complaints.error(format_args!(
            "job {id} goes on, but a restart of slurmd would not know how far it is: {failure}"
        ));
    }
    for action in actions {
        perform::perform(node, id, action);
    }
}

impl Entry {
    fn new(record: JobRecord, stored: Option<JobRecord>) -> Self {
        Self { job: Job::new(record), stored, unstored_epilog: None, alarm: None }
    }

    /// The epilog first: an ended job that is found without one is taken to need none.
    fn save(&mut self, node: &Node) -> Result<(), RecordError> {
        if let Some((serial, epilog)) = &self.unstored_epilog {
            node.spool.store(serial, epilog)?;
            self.unstored_epilog = None;
        }
        let record = self.job.record();
        if self.stored.as_ref() != Some(record) {
            node.spool.store(&record.job, record)?;
            self.stored = Some(record.clone());
        }
        Ok(())
    }

    fn set_alarm(&mut self, node: &'static Node, now: i64, deadline: Option<i64>) {
        if self.alarm.as_ref().map(|(time, _)| *time) == deadline {
            return;
        }
        if let Some((_, old)) = self.alarm.take() {
            old.abort();
        }
        let Some(time) = deadline else { return };
        let id = self.job.record().job;
        let alarm = spawn_local(async move {
            tokio::time::sleep(Duration::from_millis(
                time.saturating_sub(now).max(1).cast_unsigned(),
            ))
            .await;
            // If the clock was set back, the deadline still lies ahead and needs a new alarm.
            if let Some(entry) = node.jobs.borrow_mut().table.get_mut(&id) {
                entry.alarm = None;
            }
            update(node, id, []);
        });
        self.alarm = Some((time, alarm.abort_handle()));
    }
}

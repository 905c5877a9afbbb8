//! A step's life on this node: start, run, end, report.

mod attach;
mod batch;
mod clock;
mod commands;
mod container;
mod ending;
mod memory;
mod mpi;
mod options;
mod plugins;
mod pmi2;
mod pmix;
mod report;
mod srun;
mod start;
mod tree;
mod voice;
mod x11;

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;

use slurmd_link::{Refusal, StepState, Variable};
use slurmd_release::Release;
use slurmd_usage::Meter;
use slurmd_wire::{Message, ReturnCode, StepId, Version};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_local};
use tracing::{debug, info, warn};

pub use self::mpi::TaskShare;
use self::tree::Descendants;
use self::voice::Voice;
pub use self::voice::Wording;
use crate::children::{KILLED, describe_status};
use crate::stepd::Stepd;
use crate::task::Surroundings;
use crate::waiting::{self, Awaited};
use crate::{door, io_refusal, refusal};

pub struct Step {
    stepd: &'static Stepd,
    id: StepId,
    spec: slurmd_link::Step,
    release: Release,
    voice: Voice,
    display: x11::Display,
    onlookers: attach::Onlookers,
    surroundings: Surroundings,
    plugins: std::cell::OnceCell<slurmd_spank::Host>,
    /// Connected to srun, though the tasks could not be started.
    stranded_relay: Cell<Option<crate::stdio::Relay>>,
    /// Ends when srun closes a connection that has carried no output.
    srun_hangup: Cell<Option<JoinHandle<()>>>,
    /// For srun, after the step's report.
    held_exits: Cell<Vec<Message>>,
    meter: Option<RefCell<Meter>>,
    mpi: std::cell::OnceCell<mpi::Server>,
    /// The job's and the step's.
    memory_mib: Cell<(u64, u64)>,
    /// The kernel has killed one of the step's processes.
    out_of_memory: Cell<bool>,
    /// It has been found above its `OverMemoryKill` limit.
    over_memory: Cell<bool>,
    /// The last order came from a stock slurmd.
    pub under_stock: Cell<bool>,
    /// Task epilogs have had their time.
    out_of_time: Cell<bool>,
    /// Its cgroups still hold something that would not die.
    pub haunted: Cell<bool>,
    /// The tasks have been started, whatever has become of them.
    pub launched: Cell<bool>,
    login_environment: RefCell<Vec<Variable>>,
    tasks: watch::Sender<Vec<TaskState>>,
    /// The task epilog that is running. Killing the tasks does not end it.
    task_epilog: Cell<Option<u32>>,
    urgency: watch::Sender<Urgency>,
    suspension: Cell<Suspension>,
    /// The controller wants no report.
    aborted: Cell<bool>,
    /// Tasks that die of a signal count as successful.
    excused: Cell<bool>,
    kill_announced: Cell<bool>,
    descendants: watch::Sender<Descendants>,
}

#[derive(Clone, Copy, Debug, Default)]
struct TaskState {
    /// 0 if it never started.
    pid: u32,
    /// The wait status, once the task's epilog has run too.
    status: Option<u32>,
    /// It was told to end, so how it ended says nothing about the step.
    ordered_to_end: bool,
}

/// How much longer others may keep the step waiting. It only rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Patient,
    /// The job is over. Once the processes are gone, srun gets only a moment.
    Doomed,
    /// The processes are being killed.
    Killed,
    /// Nodes further down the completion tree get only a moment too.
    Terminated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Suspension {
    Awake,
    /// Told by SIGTSTP, and stopped for certain at this time.
    From(tokio::time::Instant),
}

/// How the step ended on this node.
#[derive(Clone, Copy, Debug)]
struct Outcome {
    status: u32,
    /// A fault of the node, which the controller drains it for.
    fault: ReturnCode,
}

impl Step {
    /// It lasts as long as the process.
    pub fn prepare(
        stepd: &'static Stepd,
        mut spec: slurmd_link::Step,
        salvage: bool,
    ) -> Result<&'static Self, Refusal> {
        let id = slurmd_bridge::step_id(&stepd.identity);
        let version = Version::from_wire(spec.release)
            .map_err(|error| refusal(ReturnCode::NOT_SUPPORTED, error))?;
        let release = Release::new(version);
        if let Some(batch) = spec.batch.as_mut().filter(|_| !salvage) {
            let script = std::mem::take(&mut batch.script);
            let path = batch::write_script(&stepd.spool_dir, id.job, &spec.user, &script).map_err(
                |error| {
                    batch::remove_script(&stepd.spool_dir, id.job);
                    io_refusal(
                        ReturnCode::CREATE_BATCH_DIR_ERROR,
                        &error,
                        format!("cannot store the batch script: {error}"),
                    )
                },
            )?;
            spec.program.arguments.splice(..spec.program.arguments.len().min(1), [path.into()]);
        }
        let step: &Self = Box::leak(Box::new(Self {
            stepd,
            id,
            release,
            voice: Voice::new(Wording::new(release, &stepd.settings()), &spec),
            display: Default::default(),
            onlookers: Default::default(),
            surroundings: Surroundings::new(&spec),
            plugins: Default::default(),
            stranded_relay: Cell::new(None),
            srun_hangup: Cell::new(None),
            held_exits: Cell::default(),
            meter: spec
                .accounting
                .clone()
                .map(|plan| Meter::new(plan, spec.tasks.iter().map(|task| task.id)).into()),
            mpi: Default::default(),
            memory_mib: Cell::new(spec.memory.unwrap_or_default()),
            out_of_memory: Cell::new(false),
            over_memory: Cell::new(false),
            under_stock: Cell::new(false),
            out_of_time: Cell::new(false),
            haunted: Cell::new(false),
            launched: Cell::new(false),
            login_environment: RefCell::default(),
            tasks: watch::Sender::new(vec![TaskState::default(); spec.tasks.len()]),
            task_epilog: Cell::new(None),
            urgency: watch::Sender::new(Urgency::Patient),
            suspension: Cell::new(Suspension::Awake),
            aborted: Cell::new(false),
            excused: Cell::new(false),
            kill_announced: Cell::new(!spec.policy.announces_kill),
            descendants: watch::Sender::new(Descendants::new(spec.tree.as_ref())),
            spec,
        }));
        // Jobs run without this socket. Only stock tools and a rollback miss it.
        match slurmd_step_socket::listen(&step.stock_socket()) {
            Ok(listener) => drop(spawn_local(door::stock::serve(stepd, step, listener))),
            Err(error) => warn!("cannot listen on {}: {error}", step.stock_socket().display()),
        }
        Ok(step)
    }

    pub async fn run(&'static self) {
        let asked = std::env::var("SLURMSTEPD_OOM_ADJ").ok();
        let score = self.release.stepd_oom_score(asked.as_deref());
        if let Err(error) = slurmd_sys::child::set_oom_score(score) {
            debug!("cannot shield the slurmstepd from the out-of-memory killer: {error}");
        }
        self.begin_options();
        let started = tokio::select! {
            biased;
            started = self.start() => started,
            () = self.urgent(Urgency::Killed) => Err(start::Failure::Killed),
        };
        let outcome = match started {
            Ok(running) => self.see_through(running).await,
            Err(failure) => self.fail(failure).await,
        };
        self.stop_plugins().await;
        let patience = self.spec.policy.unkillable_timeout;
        let closing = waiting::on(Awaited::Setup, "its PAM session to close");
        let _ = tokio::time::timeout(patience, self.surroundings.close_session()).await;
        drop(closing);

        self.finish(outcome).await;
        // Closing first could reset the connection, which srun would tell its user of.
        if let Some(hangup) = self.srun_hangup.take() {
            let _ = tokio::time::timeout(ending::LAST_CALL, hangup).await;
        }
    }

    async fn finish(&self, outcome: Outcome) {
        let how = match self.out_of_memory.get() {
            true => "ran out of memory".into(),
            false => format!("ended with {}", describe_status(outcome.status)),
        };
        self.stepd.conclude(outcome.status == 0 && !self.out_of_memory.get(), how, None);
        let _waiting = waiting::on(Awaited::Setup, "its cgroups and folders to be removed");
        self.stop_mpi().await;
        let epilog_report = if self.spec.container.is_some() { self.vacate().await } else { None };
        self.claim_clocks(clock::Claim::Release).await;
        self.haunted.set(!self.surroundings.remove_cgroups().await);
        if self.spec.batch.is_some() {
            batch::remove_script(&self.stepd.spool_dir, self.id.job);
        }
        let (reported, is_reported) = oneshot::channel();
        let report = async {
            self.report(outcome).await;
            let _ = reported.send(());
        };
        tokio::join!(report, self.tell_held_exits(is_reported), self.onlookers.dismiss());
        if let Some(report) = epilog_report {
            self.deliver(&report, None).await;
        }
        let _ = fs::remove_file(self.stock_socket());
        self.stepd.leave_spool();
        info!("done with step, {}", describe_status(outcome.status));
    }

    /// For when the step is over and reported, but [`haunted`](Self::haunted).
    pub async fn outlast_processes(&self) {
        while !self.surroundings.cgroups.iter().all(|cgroups| cgroups.pids().is_empty()) {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        self.surroundings.remove_cgroups().await;
    }

    fn stock_socket(&self) -> PathBuf {
        slurmd_step_socket::socket_path(&self.stepd.spool_dir, &self.stepd.node, self.id)
    }

    fn enter(&self, state: StepState) {
        self.stepd.enter(state);
    }

    fn hurry(&self, urgency: Urgency) {
        self.urgency.send_modify(|current| *current = urgency.max(*current));
    }

    async fn urgent(&self, urgency: Urgency) {
        let _ = self.urgency.subscribe().wait_for(|current| *current >= urgency).await;
    }

    /// Gives every task that has no status yet this one.
    fn write_off_tasks(&self, status: u32) {
        self.tasks.send_modify(|tasks| {
            tasks.iter_mut().for_each(|task| task.status = task.status.or(Some(status)))
        });
    }

    pub fn pids(&self) -> Vec<u32> {
        let descendants =
            || self.stepd.children.alive().iter().map(|process| process.pid).collect();
        self.surroundings.tracker().map_or_else(descendants, |cgroups| cgroups.pids())
    }

    /// One of its processes, preferably one that is stuck in the kernel.
    pub fn survivor(&self) -> Option<String> {
        let alive = self.pids().into_iter().filter_map(slurmd_sys::processes::Status::of);
        let found = alive.min_by_key(|process| process.state != 'D')?;
        Some(format!("pid {}, {:?}, state {}", found.pid, found.name, found.state))
    }

    pub fn spec(&self) -> &slurmd_link::Step {
        &self.spec
    }

    pub fn node_index(&self) -> u32 {
        let rank = self.spec.tree.as_ref().map_or(0, |tree| tree.rank);
        self.spec.srun.as_ref().map_or(rank, |srun| srun.node_index)
    }

    pub fn task_table(&self) -> Vec<slurmd_wire::step_socket::Task> {
        let tasks = self.tasks.borrow();
        let row = |((local_id, task), state): ((u32, &slurmd_link::Task), &TaskState)| {
            slurmd_wire::step_socket::Task {
                local_id,
                global_id: task.id,
                pid: state.pid,
                exited: state.status.is_some(),
                status: state.status.map_or(-1, u32::cast_signed),
            }
        };
        (0..).zip(&self.spec.tasks).zip(tasks.iter()).map(row).collect()
    }
}

/// A death by signal outranks any exit code. Tasks that were told to end count if all were, or if the
/// others have all succeeded, unless they are `excused`.
fn step_status(tasks: &[TaskState], excused: bool) -> u32 {
    let statuses = |ordered| {
        tasks
            .iter()
            .filter(move |task| task.ordered_to_end == ordered)
            .filter_map(|task| task.status)
    };
    match statuses(false).find(|status| status & 0x7f != 0).or_else(|| statuses(false).max()) {
        Some(0) => statuses(true).find(|status| *status != 0 && !excused).unwrap_or(0),
        Some(status) => status,
        None => tasks.first().and_then(|task| task.status).unwrap_or(KILLED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(tasks: &[(u32, bool)]) -> u32 {
        let state =
            |&(status, ordered_to_end)| TaskState { pid: 2, status: Some(status), ordered_to_end };
        step_status(&tasks.iter().map(state).collect::<Vec<_>>(), false)
    }

    #[test]
    fn the_step_takes_the_status_that_explains_its_end() {
        assert_eq!(status(&[(1 << 8, false), (3 << 8, false), (0, false)]), 3 << 8);
        assert_eq!(status(&[(3 << 8, false), (11, false)]), 11);
        assert_eq!(status(&[(15, true), (2 << 8, false)]), 2 << 8);
        assert_eq!(status(&[(15, true), (9, true)]), 15);
        assert_eq!(status(&[(0, false), (0, true), (9, true)]), 9);
    }
}

//! The stages of a step: what each does, how long it may take, and which comes next.

use std::time::Duration;

use nix::libc::{SIGSTOP, SIGTERM};
use slurmd_link::{SignalScope, StepOutcome};
use slurmd_sys::WaitStatus;
use slurmd_wire::ReturnCode;

use super::Urgency::{Doomed, Killed, Terminated};
use super::{
    Action, Detached, Failure, Finding, Kind, LAST_CALL, Machine, Operation, Origin, Remedy,
    Suspension, Time,
};

/// The most that leftover processes get after a normal end, however busy they are.
pub(super) const LEFTOVER_PATIENCE: Duration = Duration::from_secs(10);
/// How long an output file may take nothing before a doomed step goes on. The writing goes on too.
pub(super) const FLUSH_FILES_PATIENCE: Duration = Duration::from_secs(10);
/// For operations that keep a limit of their own, and may need a process that cannot be had.
const SAFETY_NET: Duration = Duration::from_secs(30);

/// In their order, though a step that has lingered comes back to kill and to clean up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Preparing(usize),
    Forking,
    Explaining,
    TakingOver,
    /// In the place of a dead extern step, until the job ends.
    StandingIn,
    Running,
    TaskExit(usize),
    Settling,
    KillingAttached,
    Killing,
    GivingUp,
    Sweeping,
    Ending,
    FlushingFiles,
    FlushingSrun,
    SavingOutput,
    /// Until srun has what it gets before the report.
    Telling,
    Escalating,
    CleaningUp(usize),
    /// Until the nodes below this one have reported.
    Gathering,
    Reporting,
    TellingTheRest,
    /// Until detached processes have ended, or the job has.
    Lingering,
    Left,
}

impl Machine {
    pub(super) fn enter(&mut self, stage: Stage) {
        let stage = match stage {
            Stage::Preparing(feature) if feature >= self.plan.features.len() => Stage::Forking,
            stage => stage,
        };
        (self.stage, self.entered) = (stage, self.now);
        if stage > Stage::GivingUp {
            let killing = self.killing.take();
            self.abandon(killing);
        }
        match stage {
            Stage::Preparing(feature) => self.origin = Origin::Starting(feature + 1),
            Stage::Lingering if self.is_at_least(Doomed) => {
                self.actions.push(Action::Signal(SIGTERM, SignalScope::Everything))
            }
            Stage::Left => self.actions.push(Action::Leave),
            _ => {}
        }
        self.pending = self.operation().map(|operation| self.start(operation));
    }

    /// `None` if the stage only waits, or has nothing to do.
    fn operation(&self) -> Option<Operation> {
        let has_srun = self.plan.has_srun && self.origin != Origin::Salvage;
        let failure =
            if let Origin::Failed(_, failure) = &self.origin { Some(failure) } else { None };
        Some(match self.stage {
            Stage::Preparing(feature) => Operation::Prepare(feature),
            Stage::Forking => Operation::Fork,
            Stage::Explaining => Operation::Explain(failure?.clone()),
            Stage::TakingOver => Operation::TakeOver,
            Stage::TaskExit(task) => {
                Operation::TaskExit(task, WaitStatus(self.record.statuses[task]?))
            }
            Stage::Settling => Operation::AwaitLeftovers { was_killed: !self.has_ended_normally() },
            Stage::KillingAttached => Operation::KillAttached,
            Stage::Killing => Operation::AwaitProcesses { is_reported: false },
            Stage::Lingering => Operation::AwaitProcesses { is_reported: true },
            Stage::GivingUp => Operation::GiveUp,
            Stage::Sweeping => Operation::Sweep { lost_tasks: self.has_lost_tasks() },
            Stage::Ending if self.origin == Origin::Launched => Operation::Ended,
            Stage::FlushingFiles => Operation::FlushFiles,
            Stage::FlushingSrun if has_srun => {
                Operation::FlushSrun { has_failed: failure.is_some() }
            }
            Stage::SavingOutput => Operation::SaveOutput,
            Stage::Escalating => {
                let is_wanted = |it: &Remedy| *it != Remedy::RequeueJob || !self.record.reported;
                Operation::Escalate(failure?.remedy.filter(is_wanted)?, failure?.clone())
            }
            Stage::CleaningUp(feature) if self.origin == Origin::Salvage => {
                Operation::Salvage(feature)
            }
            Stage::CleaningUp(feature) => Operation::CleanUp(feature),
            Stage::Reporting => Operation::Report(self.report()?),
            _ => return None,
        })
    }

    /// When the stage is left, whether or not it is done. Only what needs the controller, and the
    /// killing that keeps its own time, have none once the step is terminated.
    pub(super) fn stage_limit(&self) -> Option<Time> {
        let policy = &self.plan.policy;
        let active = self.pending.as_ref().map_or(self.entered, |pending| pending.since);
        let once = |urgency, patience| Some(self.since(urgency)?.max(active) + patience);
        let earliest = |limits: &[Option<Time>]| limits.iter().flatten().min().copied();
        let unkillable = || {
            let killing = self.killing.as_ref().filter(|it| it.operation == Operation::Kill)?;
            Some(killing.since + policy.unkillable_timeout)
        };
        match self.stage {
            Stage::Preparing(_) | Stage::Forking | Stage::TakingOver | Stage::StandingIn => {
                self.since(Killed)
            }
            Stage::TaskExit(_) => unkillable(),
            // A task epilog that has had its time must not pass for unkillable.
            Stage::Running => Some(unkillable()? + LAST_CALL),
            Stage::Killing => Some(unkillable()?.max(self.entered) + LAST_CALL),
            Stage::Settling => {
                let patience = match self.pending.as_ref().map(|pending| &pending.operation) {
                    Some(Operation::AwaitLeftovers { was_killed: true }) => {
                        policy.kill_wait.max(LAST_CALL)
                    }
                    _ => LEFTOVER_PATIENCE,
                };
                earliest(&[Some(self.entered + patience), self.since(Killed)])
            }
            Stage::KillingAttached => {
                earliest(&[Some(self.entered + SAFETY_NET), self.since(Killed)])
            }
            Stage::Explaining | Stage::Ending | Stage::SavingOutput => once(Doomed, SAFETY_NET),
            Stage::FlushingFiles => {
                // srun gives up 2 s after KillWait, and then exits with 0.
                let most =
                    (self.since(Doomed)? + policy.kill_wait).max(self.entered + LAST_CALL / 2);
                earliest(&[once(Doomed, FLUSH_FILES_PATIENCE), self.plan.has_srun.then_some(most)])
            }
            Stage::FlushingSrun => {
                // Or else a trickle could keep the node for ever.
                let most = self.since(Doomed)?.max(self.entered) + policy.unkillable_timeout;
                earliest(&[once(Doomed, LAST_CALL), Some(most)])
            }
            Stage::CleaningUp(feature) => once(Killed, self.plan.features[feature].patience),
            Stage::Gathering => earliest(&[
                Some(self.entered + self.plan.tree.as_ref()?.wait),
                once(Terminated, LAST_CALL),
            ]),
            Stage::Lingering => earliest(&[once(Doomed, LAST_CALL), self.since(Killed)]),
            Stage::GivingUp | Stage::Sweeping | Stage::Escalating | Stage::Reporting => None,
            Stage::Telling | Stage::TellingTheRest | Stage::Left => None,
        }
    }

    /// Says whether it has moved on.
    pub(super) fn try_next_stage(&mut self) -> bool {
        let is_done = match self.stage {
            Stage::Running => !self.exiting.is_empty() || self.have_all_exited(),
            Stage::Telling | Stage::TellingTheRest => self.srun.pending.is_none(),
            Stage::Gathering => self.record.reported || self.have_ranks_reported(),
            Stage::StandingIn | Stage::Left => false,
            _ => self.pending.is_none(),
        };
        if is_done {
            self.leave_stage(Some(Finding::Done));
        } else if self.stage_limit().is_some_and(|limit| limit <= self.now) {
            let pending = self.pending.take();
            self.abandon(pending);
            self.leave_stage(None);
        } else {
            return false;
        }
        true
    }

    /// There is no `finding` if the time has run out.
    pub(super) fn leave_stage(&mut self, finding: Option<Finding>) {
        use Finding::{Done, Failed, ProcessesLeft};
        let next = match (self.stage, finding) {
            (Stage::Preparing(_) | Stage::Forking, Some(Failed(failure))) => self.fail(failure),
            (Stage::Preparing(_) | Stage::Forking, None) => self.fail(Failure::killed()),
            (Stage::Preparing(feature), _) => Stage::Preparing(feature + 1),
            (Stage::Forking, _) => self.launch(),
            (Stage::Explaining, _) => Stage::Killing,
            (Stage::TakingOver, _) => Stage::StandingIn,
            (Stage::StandingIn, _) => Stage::Sweeping,
            (Stage::Running | Stage::Killing, None) => Stage::GivingUp,
            (Stage::Running, _) => self.after_running(),
            (Stage::TaskExit(_), _) => {
                self.exiting.pop_front();
                Stage::Running
            }
            (Stage::Settling | Stage::KillingAttached, Some(Done)) => Stage::Ending,
            (Stage::Settling, _) if self.plan.spares_detached && self.has_ended_normally() => {
                Stage::KillingAttached
            }
            (Stage::KillingAttached, Some(ProcessesLeft)) => {
                self.detached = Detached::Spared;
                Stage::Ending
            }
            (Stage::Settling | Stage::KillingAttached, _) => Stage::Killing,
            (Stage::Killing | Stage::GivingUp, _) if self.detached == Detached::Outlasted => {
                self.next_to_clean_up()
            }
            (Stage::Killing, _) => Stage::Ending,
            (Stage::GivingUp | Stage::Sweeping, finding) => {
                self.write_off_tasks(finding == Some(ProcessesLeft));
                Stage::Ending
            }
            (Stage::Ending, _) => Stage::FlushingFiles,
            (Stage::FlushingFiles, _) => Stage::FlushingSrun,
            (Stage::FlushingSrun, None | Some(Finding::OutputLost)) => {
                self.srun.is_given_up = true;
                Stage::SavingOutput
            }
            (Stage::FlushingSrun | Stage::SavingOutput, _) => self.conclude(),
            (Stage::Telling, _) => Stage::Escalating,
            (Stage::Escalating, _) => {
                let requeues = |failure: &Failure| failure.remedy == Some(Remedy::RequeueJob);
                if matches!(&self.origin, Origin::Failed(_, failure) if requeues(failure)) {
                    self.note_reported();
                }
                self.next_to_clean_up()
            }
            (Stage::CleaningUp(feature), _) => {
                self.record.cleaned_up.push(self.plan.features[feature].name.into());
                self.store_soon();
                self.next_to_clean_up()
            }
            (Stage::Gathering, _) => Stage::Reporting,
            (Stage::Reporting, _) => {
                self.note_reported();
                Stage::TellingTheRest
            }
            (Stage::TellingTheRest, _) if self.detached == Detached::Spared => Stage::Lingering,
            (Stage::Lingering, finding) => {
                self.detached = Detached::Outlasted;
                if finding.is_some() { self.next_to_clean_up() } else { Stage::Killing }
            }
            (Stage::TellingTheRest | Stage::Left, _) => Stage::Left,
        };
        self.enter(next);
    }

    fn launch(&mut self) -> Stage {
        self.origin = Origin::Launched;
        if self.suspension != Suspension::Awake {
            self.actions.push(Action::Signal(SIGSTOP, SignalScope::Everything));
        }
        Stage::Running
    }

    fn fail(&mut self, failure: Failure) -> Stage {
        let begun = if let Origin::Starting(begun) = self.origin { begun } else { 0 };
        self.record.outcome = Some(failure.outcome());
        self.origin = Origin::Failed(begun, failure);
        self.store_now();
        Stage::Explaining
    }

    fn after_running(&mut self) -> Stage {
        let is_late = self.stage_limit().is_some_and(|limit| limit - LAST_CALL <= self.now);
        if is_late {
            self.exiting.clear();
        }
        match self.exiting.front() {
            Some(&task) => Stage::TaskExit(task),
            None if !self.have_all_exited() => Stage::Running,
            None if self.is_at_least(Killed) || self.plan.kind == Kind::Extern => Stage::Killing,
            None => Stage::Settling,
        }
    }

    fn write_off_tasks(&mut self, has_survivors: bool) {
        if self.stage == Stage::GivingUp {
            self.hurry(Doomed);
        }
        self.exiting.clear();
        if self.record.outcome.is_none() {
            self.record.statuses.iter_mut().for_each(|it| *it = it.or(Some(WaitStatus::KILLED.0)));
        }
        if has_survivors {
            let outcome = self.outcome();
            let fault =
                if outcome.fault == 0 { ReturnCode::KILL_TASK_FAILED.0 } else { outcome.fault };
            self.record.outcome = Some(StepOutcome { fault, ..outcome });
        }
        self.store_now();
    }

    fn conclude(&mut self) -> Stage {
        let outcome = *self.record.outcome.insert(self.outcome());
        self.actions.push(Action::Conclude(outcome));
        self.store_soon();
        Stage::Telling
    }

    /// Backwards, unless a feature outlasts another.
    fn next_to_clean_up(&self) -> Stage {
        let begun = match self.origin {
            Origin::Failed(begun, _) => &self.plan.features[..begun],
            _ => &self.plan.features,
        };
        let is_due = |name: &str| {
            begun.iter().any(|it| it.name == name)
                && !self.record.cleaned_up.iter().any(|it| it == name)
        };
        let next = begun.iter().rposition(|it| is_due(it.name) && !it.outlasts.is_some_and(is_due));
        let must_stay =
            |place: usize| begun[place].holds_processes && self.detached == Detached::Spared;
        next.filter(|place| !must_stay(*place)).map_or(Stage::Gathering, Stage::CleaningUp)
    }

    /// Starts to kill once that is due. It stops with the stages that wait for processes.
    pub(super) fn keep_killing(&mut self) {
        let is_due = match self.stage {
            Stage::Running | Stage::TaskExit(_) => self.is_at_least(Killed),
            stage => stage == Stage::Killing,
        };
        if is_due && self.killing.is_none() {
            self.killing = Some(self.start(Operation::AwaitCoreDumps));
        }
    }
}

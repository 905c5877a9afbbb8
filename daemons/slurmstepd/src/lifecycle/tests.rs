//! The order of things in a few steps, one by one.

use nix::libc::{SIGCONT, SIGSTOP, SIGTERM, SIGTSTP};
use slurmd_link::{RanksDone, Reply, Signal};
use slurmd_wire::ReturnCode;

use super::Operation::*;
use super::stages::{FLUSH_FILES_PATIENCE, LEFTOVER_PATIENCE};
use super::*;

const UNKILLABLE: Duration = Duration::from_secs(60);
const PASSED: WaitStatus = WaitStatus::SUCCESS;

pub fn feature(name: &'static str) -> FeaturePlan {
    FeaturePlan { name, outlasts: None, holds_processes: false, patience: UNKILLABLE }
}

pub fn plan(kind: Kind, tasks: usize) -> Plan {
    let policy = Policy {
        kill_wait: Duration::from_secs(30),
        suspend_grace: Duration::from_secs(2),
        unkillable_timeout: UNKILLABLE,
        announces_kill: true,
        ..Policy::default()
    };
    Plan {
        kind,
        tasks,
        features: vec![FeaturePlan { holds_processes: true, ..feature("cgroups") }],
        policy,
        has_srun: kind == Kind::Tasks,
        tree: (kind != Kind::Batch)
            .then(|| Tree { wait: Duration::from_secs(60), ..Tree::default() }),
        spares_detached: false,
        oom_kills_step: false,
        ends_on_failure: false,
        reports_before_last_exits: false,
    }
}

pub fn signal(number: u16) -> Signal {
    Signal {
        number,
        scope: SignalScope::Everything,
        job_ended: false,
        excused: false,
        details: None,
    }
}

fn job_end() -> Order {
    Order::Signal(Signal { job_ended: true, ..signal(15) })
}

struct Bench {
    machine: Machine,
    now: Time,
    running: Vec<(Ticket, Operation)>,
    /// What is no operation.
    done: Vec<Action>,
}

impl Bench {
    fn of(machine: Machine) -> Self {
        let mut bench = Self { machine, now: Time::ZERO, running: Vec::new(), done: Vec::new() };
        bench.wait(Duration::ZERO);
        bench
    }

    fn launched(plan: Plan) -> Self {
        let mut bench = Self::of(Machine::new(plan));
        bench.finish_until(|_| false);
        bench
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        for action in self.machine.advance(self.now) {
            match action {
                Action::Start(ticket, operation) => self.running.push((ticket, operation)),
                Action::Abandon(ticket, _) => self.running.retain(|it| it.0 != ticket),
                other => self.done.push(other),
            }
        }
    }

    fn tell(&mut self, event: Event) {
        self.machine.handle(event, self.now);
        self.wait(Duration::ZERO);
    }

    fn exit(&mut self, task: usize, status: WaitStatus) {
        self.tell(Event::TaskEnded { task, status });
    }

    fn order(&mut self, order: Order) -> Reply {
        let reply = self.machine.obey(order, self.now);
        self.wait(Duration::ZERO);
        reply
    }

    fn finish(&mut self, finding: Finding) -> Operation {
        let place = self.running.iter().position(|it| it.1 != Kill).unwrap();
        let (ticket, operation) = self.running.remove(place);
        self.tell(Event::Finished(ticket, finding));
        operation
    }

    /// Returns what it has finished.
    fn finish_until(&mut self, is_it: impl Fn(&Operation) -> bool) -> Vec<Operation> {
        let mut finished = Vec::new();
        while self.running.iter().any(|it| it.1 != Kill)
            && !self.running.iter().any(|it| is_it(&it.1))
        {
            finished.push(self.finish(Finding::Done));
        }
        finished
    }

    fn runs(&self, operation: &Operation) -> bool {
        self.running.iter().any(|it| it.1 == *operation)
    }
}

fn reported(operations: &[Operation]) -> Vec<&super::Report> {
    operations
        .iter()
        .filter_map(|it| if let Report(report) = it { Some(report) } else { None })
        .collect()
}

#[test]
fn a_step_without_leftovers_waits_for_nothing_and_is_stored_once() {
    let mut step = Bench::launched(plan(Kind::Tasks, 1));
    step.exit(0, PASSED);
    let report = super::Report { outcome: StepOutcome::default(), ranks: vec![0..=0] };
    let expected = [
        TaskExit(0, PASSED),
        AwaitLeftovers { was_killed: false },
        Ended,
        FlushFiles,
        FlushSrun { has_failed: false },
        TellExits(vec![(PASSED, vec![0])]),
        CleanUp(0),
        Report(report),
    ];
    assert_eq!(step.finish_until(|_| false), expected);
    assert_eq!(step.done, [Action::Store, Action::Conclude(StepOutcome::default()), Action::Leave]);
}

#[test]
fn srun_hears_of_a_failure_after_the_controller_unless_that_is_away() {
    for is_away in [false, true] {
        let mut step = Bench::launched(plan(Kind::Tasks, 1));
        step.exit(0, WaitStatus::exited(3));
        let before = step.finish_until(|it| matches!(it, Report(_)));
        assert!(!before.iter().any(|it| matches!(it, TellExits(_))));
        if is_away {
            step.tell(Event::ControllerAway);
        } else {
            step.finish(Finding::Done);
        }
        assert!(step.runs(&TellExits(vec![(WaitStatus::exited(3), vec![0])])));
    }
}

#[test]
fn a_successor_loses_no_task_that_had_ended() {
    let mut step = Bench::launched(plan(Kind::Batch, 1));
    step.exit(0, PASSED);
    assert_eq!(step.machine.status_to_report(), Some(0));
    let record = step.machine.record().clone();
    let rest = Bench::of(Machine::salvage(plan(Kind::Batch, 1), Some(record), Some(0)))
        .finish_until(|_| false);
    assert_eq!(rest[0], Sweep { lost_tasks: false });
    assert_eq!(reported(&rest)[0].outcome.status, 0);
}

#[test]
fn the_first_release_s_record_is_taken_up() {
    for (status, lost_tasks, expected) in [(Some(3 << 8), false, 3 << 8), (None, true, 9)] {
        let rest =
            Bench::of(Machine::salvage(plan(Kind::Tasks, 2), None, status)).finish_until(|_| false);
        assert_eq!(rest[0], Sweep { lost_tasks });
        assert_eq!(rest.iter().any(|it| matches!(it, TellExits(_))), lost_tasks);
        assert_eq!(reported(&rest)[0].outcome.status, expected);
    }
}

#[test]
fn a_stock_step_whose_tasks_are_unknown_has_failed() {
    let rest =
        Bench::of(Machine::salvage(plan(Kind::Batch, 0), None, None)).finish_until(|_| false);
    assert_eq!((&rest[0], reported(&rest)[0].outcome.status), (&Sweep { lost_tasks: true }, 9));
}

#[test]
fn leftovers_are_killed_before_a_batch_job_is_reported() {
    let mut step = Bench::launched(plan(Kind::Batch, 1));
    step.exit(0, PASSED);
    step.finish(Finding::Done);
    step.wait(LEFTOVER_PATIENCE - Duration::from_millis(1));
    assert!(step.runs(&AwaitLeftovers { was_killed: false }));
    step.wait(Duration::from_millis(1));
    assert!(step.runs(&AwaitProcesses { is_reported: false }) && step.runs(&AwaitCoreDumps));
}

#[test]
fn detached_processes_keep_their_cgroups_until_the_job_ends() {
    let mut step = Bench::launched(Plan { spares_detached: true, ..plan(Kind::Tasks, 1) });
    step.exit(0, PASSED);
    step.finish(Finding::Done);
    step.finish(Finding::ProcessesLeft);
    assert_eq!(step.finish(Finding::ProcessesLeft), KillAttached);
    let before = step.finish_until(|it| *it == AwaitProcesses { is_reported: true });
    assert!(reported(&before).len() == 1 && !before.contains(&CleanUp(0)));
    step.wait(Duration::from_secs(1_000_000));
    assert_eq!(step.machine.deadline(), None);
    step.order(job_end());
    assert_eq!(step.done.last(), Some(&Action::Signal(SIGTERM, SignalScope::Everything)));
    step.wait(LAST_CALL);
    let after = step.finish_until(|_| false);
    assert!(after.contains(&CleanUp(0)) && reported(&after).is_empty());
    assert_eq!(step.done.last(), Some(&Action::Leave));
}

#[test]
fn task_exit_has_until_the_unkillable_timeout_and_drains_no_node() {
    let mut step = Bench::launched(plan(Kind::Batch, 1));
    step.order(Order::Terminate);
    step.finish(Finding::Done);
    step.exit(0, WaitStatus::KILLED);
    step.wait(UNKILLABLE - Duration::from_millis(1));
    assert!(step.runs(&TaskExit(0, WaitStatus::KILLED)));
    step.wait(Duration::from_millis(1));
    let rest = step.finish_until(|_| false);
    assert!(!rest.contains(&GiveUp) && reported(&rest)[0].outcome.fault == 0);
}

#[test]
fn a_process_that_will_not_die_is_the_node_s_fault() {
    let mut step = Bench::launched(plan(Kind::Batch, 1));
    step.order(Order::Terminate);
    step.finish(Finding::Done);
    step.wait(UNKILLABLE + LAST_CALL);
    assert_eq!(step.finish(Finding::ProcessesLeft), GiveUp);
    let outcome = reported(&step.finish_until(|_| false))[0].outcome;
    assert_eq!((outcome.status, outcome.fault), (9, ReturnCode::KILL_TASK_FAILED.0));
}

#[test]
fn a_reader_is_waited_for_while_the_job_lives_or_it_makes_progress() {
    for (flush, patience) in
        [(FlushFiles, FLUSH_FILES_PATIENCE), (FlushSrun { has_failed: false }, LAST_CALL)]
    {
        let mut step = Bench::launched(plan(Kind::Tasks, 1));
        step.exit(0, PASSED);
        step.finish_until(|it| *it == flush);
        step.wait(Duration::from_secs(1_000_000));
        step.order(job_end());
        for _ in 0..2 {
            step.wait(patience * 3 / 4);
            step.tell(Event::Progressed(step.running[0].0));
            assert!(step.runs(&flush));
        }
        step.wait(patience);
        assert_eq!((step.runs(&flush), step.runs(&SaveOutput)), (false, flush != FlushFiles));
    }
}

#[test]
fn a_slow_file_does_not_outlast_srun_s_patience() {
    let mut step = Bench::launched(plan(Kind::Tasks, 1));
    step.exit(0, PASSED);
    step.finish_until(|it| *it == FlushFiles);
    step.order(job_end());
    for _ in 0..5 {
        step.wait(Duration::from_secs(5));
        step.tell(Event::Progressed(step.running[0].0));
    }
    assert!(step.runs(&FlushFiles));
    step.wait(Duration::from_secs(5));
    assert!(!step.runs(&FlushFiles));
}

#[test]
fn a_cancel_is_announced_once_and_ahead_of_its_signal() {
    let mut step = Bench::launched(plan(Kind::Batch, 1));
    step.order(job_end());
    step.order(job_end());
    let term = Action::Signal(SIGTERM, SignalScope::Everything);
    assert_eq!(step.done, [Action::Announce(KillCause::Sigterm, None), term.clone(), term]);
}

#[test]
fn a_suspended_step_is_woken_to_be_killed() {
    let mut step = Bench::launched(plan(Kind::Batch, 1));
    step.order(Order::Suspend);
    step.wait(Duration::from_secs(2));
    assert_eq!(step.order(Order::Signal(signal(10))), Reply::Suspended);
    step.order(Order::Terminate);
    step.order(Order::Suspend);
    assert_eq!(
        step.done,
        [SIGTSTP, SIGSTOP, SIGCONT].map(|it| Action::Signal(it, SignalScope::Everything))
    );
}

#[test]
fn finished_ranks_are_passed_on_in_runs_and_others_refused() {
    let tree = Some(Tree { rank: 8, descendants: 6, wait: UNKILLABLE, ..Tree::default() });
    let mut step = Bench::launched(Plan { tree, ..plan(Kind::Tasks, 1) });
    let mut note = |first, last, status| {
        step.order(Order::RanksDone(RanksDone { first, last, status, usage: None }))
    };
    for (first, last, status) in [(9, 9, 0), (12, 13, 256), (9, 10, 0)] {
        assert_eq!(note(first, last, status), Reply::Done);
    }
    for (first, last) in [(8, 9), (0, 0), (14, 15), (13, 10), (9, u32::MAX)] {
        assert_eq!(note(first, last, 0), Reply::NotRunning, "{first} to {last}");
    }
    step.exit(0, PASSED);
    assert!(reported(&step.finish_until(|_| false)).is_empty());
    step.wait(UNKILLABLE);
    let outcome = StepOutcome { status: 256, ..StepOutcome::default() };
    assert!(step.runs(&Report(super::Report { outcome, ranks: vec![8..=10, 12..=13] })));
    let late = RanksDone { first: 11, last: 11, status: 0, usage: None };
    assert_eq!(step.order(Order::RanksDone(late)), Reply::NotRunning);
}

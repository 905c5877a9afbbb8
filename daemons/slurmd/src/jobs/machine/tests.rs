use super::*;

pub const RULES: Rules =
    Rules { kill_wait: 5_000, credential_life: 600_000, longest_hold: 480_000 };
const STEP: Role = Role::Step { step: 0, het_component: None };

pub fn identity(job: u32, role: Role, issued: i64) -> Identity {
    Identity { job, sluid: 0, role, uid: 1000, issued }
}

pub fn order(kind: EndingKind, time: i64) -> EndOrder {
    let ending =
        Ending { kind, stage: EndingStage::Ordered, reason: None, details: None, stagger: 0 };
    EndOrder { ending, sluid: 0, time, job_start: 0, is_timely: true }
}

/// Two jobs at one gate.
struct Bench {
    jobs: [Job; 2],
    gate: Gate,
    now: i64,
}

impl Bench {
    fn new() -> Self {
        Self {
            jobs: [0, 1].map(|job| Job::new(JobRecord { job, ..Default::default() })),
            gate: Gate::default(),
            now: 0,
        }
    }

    fn feed(&mut self, job: usize, events: impl IntoIterator<Item = Event>) -> Vec<Action> {
        let mut context = Context { now: self.now, date: 0, rules: RULES, gate: &mut self.gate };
        events.into_iter().for_each(|event| self.jobs[job].handle(event, &mut context));
        self.jobs[job].advance(&mut context)
    }

    /// A step as the first request of its run, with or without a prolog.
    fn launch(&mut self, step: Identity, serial: u64, prolog: Option<u64>) -> Vec<Action> {
        let due = Event::PrologDue {
            identity: step,
            script: prolog.map(Serial),
            arrival: Box::default(),
        };
        self.feed(step.job as usize, [due, Event::Stored(Serial(serial), step)])
    }
}

fn finished(serial: u64, passed: bool) -> Event {
    Event::Finished { serial: Serial(serial), passed }
}

#[test]
fn steps_are_warned_then_killed_and_the_end_is_reported() {
    let mut bench = Bench::new();
    bench.launch(identity(0, STEP, 10), 1, None);
    let actions = bench.feed(0, [Event::End(order(EndingKind::Terminate, 20))]);
    assert!(matches!(&actions[..], [Action::Warn { steps, .. }] if *steps == [Serial(1)]));
    assert_eq!(bench.feed(0, [Event::Warned]), []);
    assert_eq!(bench.jobs[0].deadline(RULES), Some(5_000));
    bench.now = 5_000;
    assert_eq!(bench.feed(0, []), [Action::Kill(Serial(1))]);
    assert_eq!(
        bench.feed(0, [finished(1, true)]),
        [Action::Send(Report::EpilogEnded { passed: true })]
    );
}

/// A prolog (1), an extern step (2) and a batch script (3), up to the start of the extern step.
fn contained_job() -> Bench {
    let mut bench = Bench::new();
    bench.launch(identity(0, Role::EXTERN, 10), 2, Some(1));
    bench.feed(0, [Event::PrologAwaited, Event::Stored(Serial(3), identity(0, Role::Batch, 10))]);
    assert_eq!(bench.feed(0, [finished(1, true)]), [Action::Start(Serial(2))]);
    bench
}

#[test]
fn the_extern_step_comes_first_and_goes_last() {
    let mut bench = contained_job();
    assert_eq!(
        bench.feed(0, [Event::Contained(Serial(2))]),
        [Action::Start(Serial(3)), Action::Send(Report::PrologEnded { passed: true })]
    );
    let actions = bench.feed(0, [Event::End(order(EndingKind::Terminate, 20))]);
    assert!(matches!(&actions[..], [Action::Warn { steps, .. }] if *steps == [Serial(3)]));
    assert_eq!(bench.feed(0, [Event::Warned]), []);
    assert_eq!(bench.feed(0, [finished(3, true)]), [Action::Kill(Serial(2))]);
}

#[test]
fn an_extern_step_that_cannot_start_gives_the_job_back() {
    let mut bench = contained_job();
    let actions = bench.feed(0, [finished(2, true)]);
    assert_eq!(actions[0], Action::Discard(Serial(3), Refusal::PrologFailed));
    assert_eq!(
        bench.jobs[0].record().owed,
        [Report::PrologEnded { passed: false }, Report::LaunchFailed { code: 4022 }]
    );
}

#[test]
fn a_failed_prolog_gives_the_job_back_and_drains_the_node() {
    let mut bench = Bench::new();
    assert_eq!(bench.launch(identity(0, Role::Batch, 10), 2, Some(1)), [Action::Start(Serial(1))]);
    let actions = bench.feed(0, [Event::PrologAwaited, finished(1, false)]);
    assert_eq!(actions[0], Action::Discard(Serial(2), Refusal::PrologFailed));
    let owed = [
        Report::PrologEnded { passed: false },
        Report::LaunchFailed { code: 4022 },
        Report::PrologFailed,
    ];
    assert_eq!(bench.jobs[0].record().owed, owed);
}

#[test]
fn credentials_work_once_and_not_after_the_end() {
    let mut bench = Bench::new();
    bench.launch(identity(0, STEP, 10), 1, None);
    bench.feed(0, [finished(1, true)]);
    assert_eq!(bench.jobs[0].admit(&identity(0, STEP, 10)), Err(Refusal::Replayed));
    bench.feed(0, [Event::End(order(EndingKind::Terminate, 20))]);
    assert_eq!(bench.jobs[0].admit(&identity(0, Role::Batch, 20)), Err(Refusal::Revoked));
    assert_eq!(bench.jobs[0].admit(&identity(0, Role::Batch, 21)), Ok(()));
}

#[test]
fn a_requeued_run_waits_for_the_last_and_ignores_its_late_order() {
    let mut bench = Bench::new();
    bench.launch(identity(0, Role::Batch, 10), 1, None);
    bench.feed(0, [Event::End(order(EndingKind::Terminate, 20)), Event::Warned]);
    assert_eq!(bench.launch(identity(0, Role::Batch, 30), 3, Some(2)), []);
    assert_eq!(bench.feed(0, [finished(1, true)]), [Action::Start(Serial(2))]);
    assert_eq!(bench.jobs[0].judge(&order(EndingKind::Terminate, 25)), EndVerdict::Stale);
    assert_eq!(bench.jobs[0].judge(&order(EndingKind::Terminate, 30)), EndVerdict::First);
}

#[test]
fn sluids_tell_apart_runs_of_the_same_second() {
    let mut bench = Bench::new();
    bench.launch(Identity { sluid: 7, ..identity(0, Role::Batch, 10) }, 1, None);
    bench.feed(0, [Event::End(EndOrder { sluid: 7, ..order(EndingKind::Terminate, 20) })]);
    assert_eq!([7, 8, 0].map(|sluid| bench.jobs[0].issue_time(sluid, None, 20)), [20, 21, 20]);
}

#[test]
fn restarts_tell_apart_runs_of_the_same_second() {
    let mut bench = Bench::new();
    bench.launch(identity(0, Role::Batch, 10), 1, None);
    bench.feed(0, [Event::End(order(EndingKind::Terminate, 20)), finished(1, true)]);
    let times = |bench: &Bench| [0, 1].map(|run| bench.jobs[0].issue_time(0, Some(run), 20));
    assert_eq!(times(&bench), [20, 21]);

    let (again, arrival) =
        (identity(0, Role::Batch, 21), Arrival { restarts: 1, ..Default::default() });
    let due = Event::PrologDue { identity: again, script: None, arrival: arrival.into() };
    assert_eq!(bench.feed(0, [due, Event::Stored(Serial(2), again)]), [Action::Start(Serial(2))]);
    assert_eq!(times(&bench), [20, 21]);
    let verdict = |job_start| {
        bench.jobs[0].judge(&EndOrder { job_start, ..order(EndingKind::Terminate, 20) })
    };
    assert_eq!([10, 20].map(verdict), [EndVerdict::Stale, EndVerdict::First]);
}

/// Job 0 came at 10, and its epilog runs.
fn with_epilog(order: EndOrder) -> Bench {
    let mut bench = Bench::new();
    bench.launch(identity(0, STEP, 10), 9, None);
    let epilog = Event::Stored(Serial(1), identity(0, Role::Epilog, order.time));
    bench.feed(0, [finished(9, true), Event::End(order), epilog]);
    bench
}

#[test]
fn a_job_behind_a_hung_epilog_is_given_back_and_never_starts() {
    let mut bench = with_epilog(order(EndingKind::Abort, 20));
    assert_eq!(bench.launch(identity(1, Role::Batch, 20), 2, None), [Action::Wait(vec![0])]);
    bench.now = bench.jobs[1].deadline(RULES).unwrap();
    let report = Report::LaunchFailed { code: HELD_TOO_LONG };
    assert_eq!(
        bench.feed(1, []),
        [
            Action::GiveUp(vec![0]),
            Action::Discard(Serial(2), Refusal::HeldTooLong),
            Action::Send(report)
        ]
    );
    bench.feed(0, [finished(1, true)]);
    assert_eq!(bench.feed(1, [Event::Acknowledged(report)]), []);
    assert_eq!((bench.jobs[1].deadline(RULES), bench.jobs[1].has_begun()), (None, false));
}

#[test]
fn a_paused_gate_starts_nothing_and_a_withdrawal_spares_what_runs() {
    let mut bench = Bench::new();
    bench.launch(identity(0, Role::Batch, 10), 1, None);
    bench.gate.paused = true;
    let step = Event::Stored(Serial(2), identity(0, STEP, 10));
    assert_eq!(bench.feed(0, [step, Event::Suspended(true)]), [Action::Suspend(Serial(1))]);
    assert_eq!(bench.launch(identity(1, Role::Batch, 10), 3, None), []);

    let cause = Refusal::PluginsChanged;
    assert_eq!(bench.feed(0, [Event::Withdrawn(cause)]), [Action::Discard(Serial(2), cause)]);
    let given_back = Action::Send(Report::LaunchFailed { code: HELD_TOO_LONG });
    assert_eq!(
        bench.feed(1, [Event::Withdrawn(cause)]),
        [Action::Discard(Serial(3), cause), given_back]
    );
}

#[test]
fn a_running_job_is_not_given_back_for_its_first_step() {
    let mut bench = with_epilog(order(EndingKind::Abort, 20));
    let (step, arrival) =
        (identity(1, STEP, 30), Arrival { started: Some(25), ..Default::default() });
    let due = Event::PrologDue { identity: step, script: Some(Serial(2)), arrival: arrival.into() };
    bench.feed(1, [due, Event::Stored(Serial(3), step)]);
    bench.now = RULES.longest_hold;
    let dropped = |serial| Action::Discard(Serial(serial), Refusal::HeldTooLong);
    assert_eq!(bench.feed(1, []), [Action::GiveUp(vec![0]), dropped(2), dropped(3)]);
    assert!(bench.jobs[1].needs_prolog(&identity(1, STEP, 40)));
}

#[test]
fn a_new_job_does_not_wait_for_one_that_left_after_it_came() {
    let mut bench = with_epilog(order(EndingKind::Terminate, 20));
    assert_eq!(bench.launch(identity(1, Role::Batch, 19), 2, None), [Action::Start(Serial(2))]);
}

#[test]
fn a_first_step_waits_only_for_a_job_that_left_before_its_own_began() {
    use EndingKind::{Abort, Terminate};
    for (kind, is_timely, started, is_held) in [
        (Terminate, true, 20, false),
        (Terminate, true, 21, true),
        (Abort, true, 19, false),
        (Abort, true, 20, true),
        (Abort, false, 15, true),
        (Abort, false, 9, false),
    ] {
        let mut bench = with_epilog(EndOrder { is_timely, ..order(kind, 20) });
        let (step, arrival) =
            (identity(1, STEP, 30), Arrival { started: Some(started), ..Default::default() });
        let due = Event::PrologDue { identity: step, script: None, arrival: arrival.into() };
        let expected = if is_held { Action::Wait(vec![0]) } else { Action::Start(Serial(2)) };
        assert_eq!(
            bench.feed(1, [due, Event::Stored(Serial(2), step)]),
            [expected],
            "{kind:?} {started}"
        );
    }
}

#[test]
fn a_lost_record_does_not_count_as_a_prolog_that_passed() {
    for (started, expected) in [(true, PrologState::Passed), (false, PrologState::Failed)] {
        let mut bench = Bench::new();
        bench.jobs[0].record.was_lost = Some(());
        assert!(bench.jobs[0].needs_prolog(&identity(0, STEP, 10)) && bench.jobs[0].has_begun());
        let context = &mut Context { now: 0, date: 0, rules: RULES, gate: &mut bench.gate };
        bench.jobs[0].recover(Serial(1), identity(0, Role::Batch, 10), started, context);
        assert!(!bench.feed(0, []).contains(&Action::Start(Serial(1))));
        assert_eq!(bench.jobs[0].record.prolog, expected);
    }
}

#[test]
fn a_suspension_holds_from_before_the_launch_and_across_a_restart() {
    let mut bench = Bench::new();
    bench.feed(0, [Event::Suspended(true)]);
    bench.jobs[0] = Job::new(bench.jobs[0].record.clone());
    let actions = bench.launch(identity(0, Role::Batch, 10), 1, None);
    assert_eq!(actions, [Action::Start(Serial(1)), Action::Suspend(Serial(1))]);
    bench.feed(0, [Event::End(order(EndingKind::Terminate, 20)), finished(1, true)]);
    assert_eq!(bench.launch(identity(0, Role::Batch, 30), 2, None), [Action::Start(Serial(2))]);
}

#[test]
fn a_step_that_starts_in_a_suspended_job_is_suspended() {
    let mut bench = Bench::new();
    bench.launch(identity(0, Role::Batch, 10), 2, Some(1));
    assert_eq!(bench.feed(0, [Event::Suspended(true)]), []);
    assert_eq!(
        bench.feed(0, [finished(1, true)]),
        [Action::Start(Serial(2)), Action::Suspend(Serial(2))]
    );
    assert_eq!(bench.feed(0, [Event::Suspended(false)]), [Action::Resume(Serial(2))]);
}

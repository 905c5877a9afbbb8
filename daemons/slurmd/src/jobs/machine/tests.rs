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
    EndOrder { ending, sluid: 0, time, job_start: 0 }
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
        let mut context = Context { now: self.now, rules: RULES, gate: &mut self.gate };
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
    assert_eq!([7, 8, 0].map(|sluid| bench.jobs[0].issue_time(sluid, 20)), [20, 21, 20]);
}

#[test]
fn a_hung_epilog_holds_the_next_job_only_so_long() {
    let mut bench = Bench::new();
    bench.feed(
        0,
        [
            Event::End(order(EndingKind::Abort, 20)),
            Event::Stored(Serial(1), identity(0, Role::Epilog, 20)),
        ],
    );
    assert_eq!(bench.launch(identity(1, STEP, 20), 2, None), [Action::Wait(vec![0])]);
    bench.now = bench.jobs[1].deadline(RULES).unwrap();
    assert_eq!(bench.feed(1, []), [Action::Overtake(vec![0]), Action::Start(Serial(2))]);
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

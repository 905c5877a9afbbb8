//! A world that treats the machine as badly as it can: events come late, twice or never, orders come
//! at any time, and the slurmstepd dies between any two actions and is salvaged from what it stored.

use nix::libc::{SIGCONT, SIGKILL, SIGTERM, SIGUSR1};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use slurmd_link::{RanksDone, Reply};
use slurmd_wire::{ReturnCode, signal as pseudo};

use super::tests::{feature, plan, signal};
use super::*;

#[derive(Clone, Debug)]
enum Move {
    /// With a number that decides what the operation finds.
    Finish(Index, u8),
    /// The operation takes effect, and its event never comes.
    Lose(Index),
    Repeat(Index),
    Exit(Index, u32),
    Order(Order),
    Tell(Event),
    Wait(Duration),
    /// After this many more actions.
    Die(usize),
}

/// Something that is to happen once.
#[derive(Clone, Debug, Default)]
struct Once {
    times: u32,
    /// The successors that could not know of it. Each may do it again.
    allowance: u32,
}

struct World {
    plan: Plan,
    machine: Machine,
    now: Time,
    stored: Option<StepProgress>,
    running: Vec<(Ticket, Operation)>,
    past: Vec<Event>,
    actions_to_live: Option<usize>,
    is_forked: bool,
    /// How each task really ended, and whether a slurmstepd has had the chance to store that.
    exits: Vec<Option<(WaitStatus, bool)>>,
    told: Vec<Once>,
    launch_codes: Vec<ReturnCode>,
    report: Once,
    reports: Vec<Report>,
    acknowledged_ranks: Vec<u32>,
    is_prepared: Vec<bool>,
    cleaned_up: Vec<Once>,
    /// Statuses are reported as they are, and the controller wants a report.
    is_plain: bool,
    has_left: bool,
}

impl World {
    fn new(plan: Plan) -> Self {
        Self {
            machine: Machine::new(plan.clone()),
            now: Time::ZERO,
            stored: None,
            running: Vec::new(),
            past: Vec::new(),
            actions_to_live: None,
            is_forked: false,
            exits: vec![None; plan.tasks],
            told: vec![Once::default(); plan.tasks],
            launch_codes: Vec::new(),
            report: Once::default(),
            reports: Vec::new(),
            acknowledged_ranks: Vec::new(),
            is_prepared: vec![false; plan.features.len()],
            cleaned_up: vec![Once::default(); plan.features.len()],
            is_plain: true,
            has_left: false,
            plan,
        }
    }

    /// False if the slurmstepd has died over it.
    fn advance(&mut self) -> bool {
        for action in self.machine.advance(self.now) {
            if self.actions_to_live == Some(0) {
                self.die();
                return false;
            }
            self.actions_to_live = self.actions_to_live.map(|left| left - 1);
            self.perform(action);
        }
        assert!(
            self.machine.deadline().is_none_or(|deadline| deadline > self.now) || self.has_left
        );
        // A status is stored as soon as it is known.
        for (task, status) in self.machine.record().statuses.iter().enumerate() {
            if status.is_some() && !self.has_left {
                assert_eq!(self.stored.as_ref().map(|it| it.statuses[task]), Some(*status));
            }
        }
        // Only what was done in the last moment may be done again.
        let done = |it: &StepProgress| {
            (it.told.contains(&true).then(|| it.told.clone()), it.cleaned_up.len(), it.reported)
        };
        if done(self.machine.record()) != done(&self.stored.clone().unwrap_or_default())
            && !self.has_left
        {
            assert!(self.machine.deadline().is_some_and(|due| due <= self.now + STORE_DELAY));
        }
        true
    }

    fn die(&mut self) {
        let stored = self.stored.clone().unwrap_or_default();
        let allow = |once: &mut Once, is_known: bool| {
            once.allowance += u32::from(!is_known && once.times > 0)
        };
        for (task, once) in self.told.iter_mut().enumerate() {
            allow(once, stored.told.get(task) == Some(&true));
        }
        for (feature, once) in self.plan.features.iter().zip(&mut self.cleaned_up) {
            allow(once, stored.cleaned_up.iter().any(|name| name == feature.name));
        }
        allow(&mut self.report, stored.reported);
        // A task that nobody has seen end is killed by the salvage.
        for (task, exit) in self.exits.iter_mut().enumerate() {
            if stored.statuses.get(task).is_none_or(Option::is_none) {
                *exit = Some((WaitStatus::KILLED, true));
            }
        }
        (self.running, self.past, self.actions_to_live, self.now) =
            (vec![], vec![], None, Time::ZERO);
        self.machine = Machine::salvage(self.plan.clone(), self.stored.clone(), None);
        self.advance();
    }

    fn perform(&mut self, action: Action) {
        assert!(!self.has_left, "{action:?} after the end");
        match action {
            Action::Store => self.stored = Some(self.machine.record().clone()),
            Action::Start(ticket, operation) => {
                self.begin(&operation);
                self.running.push((ticket, operation));
            }
            Action::Abandon(ticket, _) => self.running.retain(|(running, _)| *running != ticket),
            Action::Leave => self.has_left = true,
            _ => {}
        }
    }

    /// An operation may take effect at any time from its start.
    fn begin(&mut self, operation: &Operation) {
        let has_processes =
            |(_, it): &(Ticket, Operation)| matches!(it, Operation::Kill | Operation::TaskExit(..));
        match operation {
            Operation::Prepare(feature) => {
                assert!(
                    self.is_prepared[..*feature].iter().all(|it| *it)
                        && !self.is_prepared[*feature]
                );
                self.is_prepared[*feature] = true;
            }
            Operation::Fork => assert!(!std::mem::replace(&mut self.is_forked, true)),
            Operation::CleanUp(feature) | Operation::Salvage(feature) => {
                assert!(self.is_prepared[*feature] || matches!(operation, Operation::Salvage(_)));
                assert!(
                    !self.running.iter().any(has_processes),
                    "{operation:?} beside {:?}",
                    self.running
                );
                let is_done =
                    |place: usize| !self.is_prepared[place] || self.cleaned_up[place].times > 0;
                let features = &self.plan.features;
                let outlasted =
                    |it: usize| features.iter().position(|f| Some(f.name) == features[it].outlasts);
                let mut earlier = (feature + 1..features.len())
                    .filter(|it| outlasted(*it).is_none_or(|o| o > *feature));
                assert!(
                    earlier.all(is_done) && outlasted(*feature).is_none_or(is_done),
                    "{operation:?} too soon"
                );
                self.cleaned_up[*feature].times += 1;
            }
            Operation::TellLaunch(code) => self.launch_codes.push(*code),
            Operation::TellExits(exits) => {
                assert_eq!(self.launch_codes.last(), Some(&ReturnCode::SUCCESS));
                for (status, task) in exits
                    .iter()
                    .flat_map(|(status, tasks)| tasks.iter().map(move |it| (*status, *it)))
                {
                    self.told[task].times += 1;
                    // One that would not die is written off.
                    let real = self.exits[task]
                        .filter(|(_, is_seen)| *is_seen)
                        .map_or(WaitStatus::KILLED, |it| it.0);
                    assert!(
                        status == real || !self.is_plain,
                        "task {task}: {status:?} for {real:?}"
                    );
                }
            }
            Operation::Report(report) => {
                self.report.times += 1;
                self.reports.push(report.clone());
            }
            Operation::Escalate(Remedy::RequeueJob, _) => self.is_plain = false,
            _ => {}
        }
    }

    fn tell(&mut self, event: Event) {
        self.past.push(event.clone());
        self.machine.handle(event, self.now);
    }

    fn finish(&mut self, place: usize, luck: u8) {
        let (ticket, operation) = self.running[place].clone();
        let failure = Failure::new(ReturnCode::IO_ERROR, "it failed");
        let remedy =
            [None, Some(Remedy::DrainNode), Some(Remedy::RequeueJob)][usize::from(luck % 3)];
        let finding = match operation {
            Operation::Kill => return,
            Operation::Prepare(_) | Operation::Fork if luck > 245 => {
                Finding::Failed(Failure { remedy, ..failure })
            }
            Operation::AwaitLeftovers { .. } | Operation::KillAttached if luck > 80 => {
                Finding::ProcessesLeft
            }
            Operation::GiveUp | Operation::Sweep { .. } if luck > 200 => Finding::ProcessesLeft,
            Operation::FlushSrun { .. } if luck > 200 => Finding::OutputLost,
            _ => Finding::Done,
        };
        self.running.remove(place);
        self.tell(Event::Finished(ticket, finding));
    }

    fn play(&mut self, next: Move) {
        let pick = |index: Index, len: usize| (len > 0).then(|| index.index(len));
        match next {
            Move::Finish(index, luck) => {
                pick(index, self.running.len()).map_or((), |place| self.finish(place, luck))
            }
            Move::Lose(index) => {
                let place = pick(index, self.running.len());
                place
                    .filter(|place| can_be_lost(&self.running[*place].1))
                    .map(|place| self.running.remove(place));
            }
            Move::Repeat(index) => {
                let event = pick(index, self.past.len()).map(|place| self.past[place].clone());
                event.into_iter().for_each(|event| self.machine.handle(event, self.now));
            }
            Move::Exit(index, status) => {
                let (task, status) = (index.index(self.exits.len()), WaitStatus(status));
                if self.is_forked && self.exits[task].is_none() {
                    self.tell(Event::TaskEnded { task, status });
                    let is_seen = self.machine.record().statuses[task] == Some(status.0);
                    // Only a step that has failed, or has written the task off, may ignore it.
                    assert!(
                        is_seen
                            || self.machine.stage > Stage::Forking
                                && self.machine.stage != Stage::Running
                    );
                    self.exits[task] = Some((status, is_seen));
                }
            }
            Move::Order(order) => {
                let is_odd = |it: &slurmd_link::Signal| it.excused || it.number == pseudo::ABORT;
                self.is_plain &= !matches!(&order, Order::Signal(it) if is_odd(it));
                let rank =
                    if let Order::RanksDone(ranks) = &order { Some(ranks.first) } else { None };
                let reply = self.machine.obey(order, self.now);
                if self.advance() && reply == Reply::Done {
                    self.acknowledged_ranks.extend(rank);
                }
            }
            Move::Tell(event) => {
                self.is_plain &= event != Event::OutOfMemory;
                self.tell(event);
            }
            Move::Wait(time) => self.now += time,
            Move::Die(actions) => self.actions_to_live = Some(actions),
        }
        self.advance();
    }

    /// slurmd terminates the step, and from then on only what cannot be lost is answered.
    fn end(&mut self) {
        for _ in 0..200 {
            if self.has_left {
                return;
            }
            self.play(Move::Order(Order::Terminate));
            match self.running.iter().position(|(_, it)| !can_be_lost(it) && *it != Operation::Kill)
            {
                _ if self.has_left => return,
                // It has died over that, and its successor is told again.
                _ if !self.machine.is_at_least(Urgency::Terminated) => {}
                Some(place) => self.finish(place, 0),
                None => self.now = self.machine.deadline().expect("the step waits for ever"),
            }
            self.advance();
        }
        panic!("the step does not end: {:#?}", self.machine);
    }

    fn check(&self) {
        let check = |once: &Once, is_due: bool, what: &str| {
            assert!(
                once.times >= u32::from(is_due) && once.times <= 1 + once.allowance,
                "{what}: {once:?}"
            );
        };
        for (feature, once) in self.cleaned_up.iter().enumerate() {
            check(once, self.is_prepared[feature], "a clean-up");
        }
        let has_launched = self.launch_codes.last() == Some(&ReturnCode::SUCCESS);
        assert_eq!(self.launch_codes.is_empty(), !self.plan.has_srun);
        self.told.iter().for_each(|once| check(once, has_launched, "an exit"));
        check(&self.report, self.is_plain, "the report");
        let Some(report) = self.reports.last().filter(|_| self.is_plain) else { return };
        assert!(
            self.acknowledged_ranks
                .iter()
                .all(|rank| report.ranks.iter().any(|run| run.contains(rank)))
        );
        // The step succeeds exactly if each of its tasks has, whatever has become of the slurmstepd since.
        let has_passed = self.exits.iter().all(|exit| *exit == Some((WaitStatus::SUCCESS, true)));
        if report.outcome.launch_code == 0 && self.plan.kind != Kind::Extern {
            assert_eq!(report.outcome.status == 0, has_passed, "{report:?} for {:?}", self.exits);
        }
    }
}

/// The others need the controller, or keep their own time.
fn can_be_lost(operation: &Operation) -> bool {
    use Operation::{AwaitCoreDumps, Escalate, GiveUp, Kill, Report, Sweep};
    !matches!(operation, AwaitCoreDumps | Kill | GiveUp | Sweep { .. } | Escalate(..) | Report(_))
}

fn plans() -> impl Strategy<Value = Plan> {
    let kinds =
        prop_oneof![Just(Kind::Batch), Just(Kind::Tasks), Just(Kind::Tasks), Just(Kind::Extern)];
    (kinds, 1..4_usize, 0..3_u32, any::<[bool; 4]>()).prop_map(
        |(kind, tasks, descendants, flags)| {
            let features = vec![
                feature("mounts"),
                FeaturePlan { holds_processes: true, ..feature("cgroups") },
                feature("plugins"),
                FeaturePlan { outlasts: Some("plugins"), ..feature("session") },
                feature("display"),
            ];
            let mut plan = Plan {
                features,
                spares_detached: kind == Kind::Tasks && flags[0],
                oom_kills_step: flags[1],
                ends_on_failure: flags[2],
                reports_before_last_exits: flags[3],
                ..plan(kind, if kind == Kind::Tasks { tasks } else { 1 })
            };
            plan.tree.iter_mut().for_each(|tree| tree.descendants = descendants);
            plan
        },
    )
}

fn moves() -> impl Strategy<Value = Move> {
    let numbers = [SIGTERM, SIGKILL, SIGCONT, SIGUSR1].map(|number| number.try_into().unwrap());
    let numbers = [&numbers[..], &[pseudo::TIME_LIMIT, pseudo::TERM_KILL, pseudo::ABORT]].concat();
    let signals = (prop::sample::select(numbers), any::<bool>(), prop::bool::weighted(0.1))
        .prop_map(|(number, job_ended, excused)| slurmd_link::Signal {
            job_ended,
            excused,
            ..signal(number)
        });
    let ranks =
        (1..3_u32).prop_map(|rank| RanksDone { first: rank, last: rank, status: 0, usage: None });
    let orders = prop_oneof![
        3 => signals.prop_map(Order::Signal),
        3 => ranks.prop_map(Order::RanksDone),
        2 => prop::sample::select(vec![Order::Terminate, Order::Suspend, Order::Resume]),
    ];
    let events = vec![Event::ControllerAway, Event::OutOfMemory, Event::Hurry(Urgency::Doomed)];
    let statuses = prop::sample::select(vec![0, 0, 0, 3 << 8, 11, 15]);
    let waits = prop::sample::select(vec![10, 60, 150, 2500, 70_000]);
    prop_oneof![
        120 => any::<(Index, u8)>().prop_map(|(index, luck)| Move::Finish(index, luck)),
        2 => any::<Index>().prop_map(Move::Lose),
        15 => any::<Index>().prop_map(Move::Repeat),
        50 => (any::<Index>(), statuses).prop_map(|(index, status)| Move::Exit(index, status)),
        10 => orders.prop_map(Move::Order),
        1 => prop::sample::select(events).prop_map(Move::Tell),
        12 => waits.prop_map(|time| Move::Wait(Duration::from_millis(time))),
        4 => (0..20_usize).prop_map(Move::Die),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Something is done twice only if a slurmstepd has died between doing it and storing that.
    #[test]
    fn each_status_is_reported_once_and_as_it_was_and_each_feature_cleaned_up_once(
        plan in plans(),
        moves in prop::collection::vec(moves(), 0..90),
    ) {
        let mut world = World::new(plan);
        world.advance();
        for next in moves {
            if !world.has_left {
                world.play(next);
            }
        }
        world.end();
        world.check();
    }
}

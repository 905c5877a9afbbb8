//! A node made of job machines, the gate and a pretend spool, under a controller whose messages are
//! reordered, repeated and lost, and a slurmd that dies between any two writes.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::tests::{RULES, identity, order};
use super::*;

const JOBS: u32 = 3;
/// This one has an extern step.
const CONTAINED: u32 = 3;

#[derive(Clone, Copy, Debug)]
enum Move {
    Launch(u32, Role),
    End(u32, EndingKind),
    /// The nth running work ends.
    Finish(usize, bool),
    /// The nth of slurmd's tasks in flight gets its answer.
    Answer(usize),
    Wait(i64),
    Reboot(bool),
    /// slurmd dies after so many more writes.
    Doom(u32),
    Restart,
}

fn moves() -> impl Strategy<Value = Move> {
    let step = (0..3u32).prop_map(|step| Role::Step { step, het_component: None });
    let role = prop_oneof![Just(Role::Prolog), Just(Role::Batch), step];
    let kind = prop_oneof![Just(EndingKind::Terminate), Just(EndingKind::Abort)];
    prop_oneof![
        5 => (1..=JOBS, role).prop_map(|(job, role)| Move::Launch(job, role)),
        2 => (1..=JOBS, kind).prop_map(|(job, kind)| Move::End(job, kind)),
        4 => (0..8usize, prop::bool::weighted(0.9)).prop_map(|(nth, passed)| Move::Finish(nth, passed)),
        4 => (0..8usize).prop_map(Move::Answer),
        1 => (0..3000i64).prop_map(Move::Wait),
        1 => any::<bool>().prop_map(Move::Reboot),
        1 => (0..4u32).prop_map(Move::Doom),
        1 => Just(Move::Restart),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Stored,
    Running,
    Result(bool),
}

#[derive(Default)]
struct World {
    now: i64,
    serial_scripts: bool,
    rebooting: bool,
    // What survives slurmd.
    records: BTreeMap<u32, JobRecord>,
    spool: BTreeMap<Serial, (Identity, Stage)>,
    last_serial: u64,
    // What does not.
    jobs: BTreeMap<u32, Job>,
    gate: Gate,
    in_flight: Vec<(u32, Event)>,
    writes_left: Option<u32>,
    // What an observer saw.
    started: Vec<(u32, Role)>,
    prolog_passed: BTreeSet<u32>,
    contained: BTreeSet<u32>,
    told_of_end: BTreeSet<u32>,
    acknowledged: Vec<(u32, Role)>,
}

struct Died;

impl World {
    fn write(&mut self) -> Result<(), Died> {
        self.writes_left =
            self.writes_left.map(|left| left.checked_sub(1).ok_or(Died)).transpose()?;
        Ok(())
    }

    fn store(&mut self, identity: Identity) -> Result<Serial, Died> {
        self.write()?;
        self.last_serial += 1;
        self.spool.insert(Serial(self.last_serial), (identity, Stage::Stored));
        Ok(Serial(self.last_serial))
    }

    fn job(&mut self, job: u32) -> &mut Job {
        self.jobs.entry(job).or_insert_with(|| Job::new(JobRecord { job, ..Default::default() }))
    }

    fn update(&mut self, job: u32, events: Vec<Event>) -> Result<(), Died> {
        self.update_one(job, events)?;
        let mut woken = BTreeSet::new();
        while let Some(job) = self.gate.jobs_to_wake().into_iter().find(|job| woken.insert(*job)) {
            self.update_one(job, Vec::new())?;
        }
        Ok(())
    }

    fn update_one(&mut self, id: u32, events: Vec<Event>) -> Result<(), Died> {
        (self.gate.one_at_a_time, self.gate.closed) = (self.serial_scripts, self.rebooting);
        let Some(job) = self.jobs.get_mut(&id) else { return Ok(()) };
        let mut context = Context { now: self.now, date: 100, rules: RULES, gate: &mut self.gate };
        events.into_iter().for_each(|event| job.handle(event, &mut context));
        let (actions, record) = (job.advance(&mut context), job.record().clone());
        self.write()?;
        self.records.insert(id, record);
        for action in actions {
            self.write()?;
            match action {
                Action::Start(serial) => self.start(serial),
                Action::Discard(serial, _) => drop(self.spool.remove(&serial)),
                Action::Ask { .. } => self.in_flight.push((id, Event::Cleared)),
                Action::Warn { .. } => self.in_flight.push((id, Event::Warned)),
                Action::Send(report) => self.in_flight.push((id, Event::Acknowledged(report))),
                Action::GiveUp(_) => panic!("no run here is long enough for a hold to expire"),
                Action::Forget => drop((self.records.remove(&id), self.jobs.remove(&id))),
                Action::Kill(serial) if self.spool[&serial].0.role == Role::EXTERN => {
                    let running = self
                        .spool
                        .values()
                        .filter(|(work, stage)| work.job == id && *stage == Stage::Running);
                    assert!(running.count() <= 1, "the extern step is killed before the others");
                }
                Action::Wait(_) | Action::Kill(_) | Action::Suspend(_) | Action::Resume(_) => {}
            }
        }
        Ok(())
    }

    /// Everything that is promised about order is checked here.
    fn start(&mut self, serial: Serial) {
        let (Identity { job, role, .. }, stage) = self.spool[&serial];
        assert_eq!(stage, Stage::Stored, "a work starts twice");
        assert!(!self.started.contains(&(job, role)), "{role:?} of job {job} runs twice");
        let unfinished =
            || self.spool.values().filter(|(_, stage)| !matches!(stage, Stage::Result(_)));
        let running =
            || unfinished().filter(|(_, stage)| *stage == Stage::Running).map(|(other, _)| other);
        if is_script(role) {
            assert!(!self.rebooting, "a script overlaps a reboot");
            assert!(
                running().all(|other| other.job != job),
                "a script overlaps its job's other work"
            );
            assert!(
                !self.serial_scripts || running().all(|other| !is_script(other.role)),
                "two scripts at once"
            );
        } else {
            assert!(self.prolog_passed.contains(&job), "a step overtakes its prolog");
            let has_extern_step =
                self.spool.values().any(|(work, _)| (work.job, work.role) == (job, Role::EXTERN));
            assert!(
                role == Role::EXTERN || !has_extern_step || self.contained.contains(&job),
                "a step overtakes the extern step"
            );
        }
        if role == Role::EXTERN {
            self.in_flight.push((job, Event::Contained(serial)));
        }
        assert_eq!(
            self.told_of_end.contains(&job),
            role == Role::Epilog,
            "{role:?} of job {job} is on the wrong side of its end"
        );
        self.started.push((job, role));
        self.spool.insert(serial, (self.spool[&serial].0, Stage::Running));
    }

    /// The jobs whose end is on record and which have a script unfinished.
    fn departing(&self) -> Vec<u32> {
        let scripts = self
            .spool
            .values()
            .filter(|(work, stage)| is_script(work.role) && !matches!(stage, Stage::Result(_)));
        let started_or_epilog =
            scripts.filter(|(work, stage)| work.role == Role::Epilog || *stage == Stage::Running);
        started_or_epilog
            .map(|(work, _)| work.job)
            .filter(|job| self.told_of_end.contains(job))
            .collect()
    }

    fn launch(&mut self, job: u32, role: Role) -> Result<(), Died> {
        let request = identity(job, role, 100);
        if self.job(job).admit(&request).is_err() {
            return Ok(());
        }
        let (mut events, departing, before) = (Vec::new(), self.departing(), self.started.len());
        let first = self.job(job).needs_prolog(&request);
        if first {
            let script = Some(self.store(Identity { role: Role::Prolog, ..request })?);
            let arrival = Arrival { doubts_others: job == 2, ..Default::default() };
            events.push(Event::PrologDue { identity: request, script, arrival: arrival.into() });
        }
        let half_stored = self.job(job).is_in_prolog() && self.job(job).extern_step().is_none();
        if job == CONTAINED && (first || half_stored) {
            let extern_step = Identity { role: Role::EXTERN, ..request };
            events.push(Event::Stored(self.store(extern_step)?, extern_step));
        }
        events.push(if role == Role::Prolog {
            Event::PrologAwaited
        } else {
            Event::Stored(self.store(request)?, request)
        });
        self.update(job, events)?;
        self.acknowledged.push((job, role));
        let begun = self.started[before..].contains(&(job, role));
        assert!(
            !first || departing.is_empty() || self.started.len() == before,
            "job {job} overtakes {departing:?}"
        );
        assert!(
            begun
                || role == Role::Prolog
                || !self.prolog_passed.contains(&job)
                || (job == CONTAINED && self.job(job).is_in_prolog()),
            "a running job is held"
        );
        Ok(())
    }

    fn end(&mut self, job: u32, kind: EndingKind) -> Result<(), Died> {
        let order = EndOrder { is_timely: false, ..order(kind, 200) };
        let (verdict, issued) =
            (self.job(job).judge(&order), self.job(job).revocation_time(&order));
        let mut events = vec![Event::End(order)];
        if verdict == EndVerdict::First {
            let epilog = identity(job, Role::Epilog, issued);
            events.push(Event::Stored(self.store(epilog)?, epilog));
        }
        self.told_of_end.insert(job);
        self.update(job, events)
    }

    fn finish(&mut self, nth: usize, passed: bool) -> Result<(), Died> {
        let running: Vec<_> =
            self.spool.iter().filter(|(_, (_, stage))| *stage == Stage::Running).collect();
        let Some(&(&serial, &(work, _))) = running.get(nth % running.len().max(1)) else {
            return Ok(());
        };
        let passed = passed || !is_script(work.role);
        if work.role == Role::Prolog && passed {
            self.prolog_passed.insert(work.job);
        }
        self.spool.insert(serial, (work, Stage::Result(passed)));
        self.collect(serial)
    }

    fn collect(&mut self, serial: Serial) -> Result<(), Died> {
        let (work, Stage::Result(passed)) = self.spool[&serial] else { return Ok(()) };
        let (departing, before) = (self.departing(), self.started.len());
        self.update(work.job, vec![Event::Finished { serial, passed }])?;
        self.check_newcomers(&departing, before);
        self.write()?;
        self.spool.remove(&serial);
        Ok(())
    }

    /// A prolog may start beside a departing job's script only if the gate let its job in before.
    fn check_newcomers(&self, departing: &[u32], before: usize) {
        let prologs =
            self.started[before..].iter().filter(|(_, role)| *role == Role::Prolog).count();
        assert!(
            prologs == 0 || departing.is_empty() || self.serial_scripts,
            "a prolog overtakes {departing:?}"
        );
    }

    fn restart(&mut self) -> Result<(), Died> {
        (self.gate, self.in_flight, self.writes_left) = Default::default();
        self.jobs =
            self.records.iter().map(|(id, record)| (*id, Job::new(record.clone()))).collect();
        for (serial, (work, stage)) in self.spool.clone() {
            self.job(work.job);
            self.jobs.get_mut(&work.job).unwrap().recover(
                serial,
                work,
                stage != Stage::Stored,
                &mut Context { now: self.now, date: 100, rules: RULES, gate: &mut self.gate },
            );
            if (work.role, stage) == (Role::EXTERN, Stage::Running) {
                self.in_flight.push((work.job, Event::Contained(serial)));
            }
        }
        (1..=JOBS).try_for_each(|job| self.update(job, Vec::new()))?;
        let results: Vec<_> = self.spool.keys().copied().collect();
        results.into_iter().try_for_each(|serial| {
            if self.spool.contains_key(&serial) { self.collect(serial) } else { Ok(()) }
        })
    }

    fn play(&mut self, next: Move) {
        let outcome = match next {
            Move::Launch(job, role) => self.launch(job, role),
            Move::End(job, kind) => self.end(job, kind),
            Move::Finish(nth, passed) => self.finish(nth, passed),
            Move::Answer(_) if self.in_flight.is_empty() => Ok(()),
            Move::Answer(nth) => {
                let (job, event) = self.in_flight.remove(nth % self.in_flight.len());
                if matches!(event, Event::Contained(_)) {
                    self.contained.insert(job);
                }
                let (departing, before) = (self.departing(), self.started.len());
                self.update(job, vec![event]).map(|()| self.check_newcomers(&departing, before))
            }
            Move::Wait(time) => {
                self.now += time;
                (1..=JOBS).try_for_each(|job| self.update(job, Vec::new()))
            }
            Move::Reboot(begin) => {
                self.rebooting = begin && (self.rebooting || self.gate.is_quiet());
                self.update(0, Vec::new())
            }
            Move::Doom(writes) => {
                self.writes_left = Some(writes);
                Ok(())
            }
            Move::Restart => Err(Died),
        };
        if outcome.is_err() {
            assert!(self.restart().is_ok());
        }
    }

    /// Lets everything that is under way come to its end.
    fn settle(&mut self) {
        self.writes_left = None;
        self.play(Move::Reboot(false));
        while !self.in_flight.is_empty()
            || self.spool.values().any(|(_, stage)| *stage == Stage::Running)
        {
            [Move::Answer(0), Move::Finish(0, true)].into_iter().for_each(|next| self.play(next));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_order_is_always_kept(serial_scripts: bool, moves in prop::collection::vec(moves(), 0..60)) {
        let mut world = World { now: 100_000, serial_scripts, ..Default::default() };
        moves.into_iter().for_each(|next| world.play(next));
        world.settle();

        for (job, role) in world.acknowledged.clone() {
            let given_back = world.jobs[&job].record().prolog == PrologState::Failed || world.told_of_end.contains(&job);
            prop_assert!(world.started.contains(&(job, role)) || given_back, "{role:?} of job {job} is lost");
        }
        (1..=JOBS).for_each(|job| world.play(Move::End(job, EndingKind::Terminate)));
        world.settle();
        for job in 1..=JOBS {
            prop_assert!(world.started.contains(&(job, Role::Epilog)), "job {job} gets no epilog");
        }
        world.play(Move::Wait(24 * 3600 * 1000));
        prop_assert!(world.jobs.is_empty() && world.records.is_empty() && world.spool.is_empty(), "something is left");
        prop_assert!(world.gate.is_quiet());
    }
}

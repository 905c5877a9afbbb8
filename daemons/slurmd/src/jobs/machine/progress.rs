//! What a job does next, derived from where it stands.

use slurmd_link::Hold;
use slurmd_wire::ReturnCode;

use super::*;

impl Slot {
    /// A running step, other than the extern one.
    fn is_tenant(&self) -> bool {
        self.started && !is_script(self.identity.role) && self.identity.role != Role::EXTERN
    }
}

impl Job {
    /// Call after each event and at [`Job::deadline`]. Store the record before acting on the result.
    pub fn advance(&mut self, context: &mut Context<'_>) -> Vec<Action> {
        let mut actions = Vec::new();
        self.discard_the_hopeless(context, &mut actions);
        self.tear_down(context, &mut actions);
        self.tell_gate(context.gate);
        self.give_up_if_overdue(context, &mut actions);
        if let Some(cause) = self.withdrawn.take() {
            self.withdraw(cause, context, &mut actions);
        }
        if self.record.ending.is_none() && self.passes_gate(context, &mut actions) {
            self.run(context, &mut actions);
        }
        self.tell_gate(context.gate);
        self.answer_prolog_request();
        if let Some(report) = self.record.owed.first().filter(|_| !self.sending) {
            actions.push(Action::Send(*report));
            self.sending = true;
        }
        let expired = matches!(self.stage(), Some(EndingStage::Over { forget_at }) if forget_at <= context.now);
        if (expired || self.record.job >= FIRST_UNALLOCATED_JOB)
            && self.works.is_empty()
            && !self.sending
        {
            actions.push(Action::Forget);
        }
        actions
    }

    /// When something happens with no event.
    pub fn deadline(&self, rules: Rules) -> Option<i64> {
        let ending = match self.stage() {
            Some(EndingStage::Signalled { kill_at }) => {
                self.steps_to_kill().next().map(|_| kill_at)
            }
            Some(EndingStage::Over { forget_at }) => {
                (self.works.is_empty() && !self.sending).then_some(forget_at)
            }
            _ => None,
        };
        ending.into_iter().chain(self.waiting().map(|hold| hold.since + rules.longest_hold)).min()
    }

    /// A job that was given up keeps its hold, which says that the node has done nothing for it.
    fn waiting(&self) -> Option<Hold> {
        self.record.hold.filter(|_| self.record.prolog != PrologState::Failed)
    }

    pub(super) fn tell_gate(&self, gate: &mut Gate) {
        let JobRecord { job, shared_until, .. } = self.record;
        let owes_script =
            |slot: &Slot| is_script(slot.identity.role) && self.is_void(&slot.identity);
        let is_departing = self.works.values().any(owes_script);
        gate.note_departing(job, is_departing.then(|| shared_until.unwrap_or_default()));
        let is_held = self.record.ending.is_none() && self.waiting().is_some_and(|it| !it.asking);
        gate.note_held(job, is_held, self.started());
    }

    /// The gate never lets a job pass a script that does not end.
    fn give_up_if_overdue(&mut self, context: &mut Context<'_>, actions: &mut Vec<Action>) {
        let is_overdue = |hold: &Hold| context.now >= hold.since + context.rules.longest_hold;
        let Some(hold) = self.waiting().filter(is_overdue) else { return };
        let ahead = context.gate.ahead_of(self.started());
        if hold.asking
            || context.gate.closed
            || context.gate.paused
            || self.record.ending.is_some()
            || !ahead.is_empty()
        {
            actions.push(Action::GiveUp(ahead));
            self.withdraw(Refusal::HeldTooLong, context, actions);
        }
    }

    fn withdraw(&mut self, cause: Refusal, context: &mut Context<'_>, actions: &mut Vec<Action>) {
        let is_the_job_s = |slot: &Slot| {
            !slot.started && [Role::Prolog, Role::EXTERN, Role::Batch].contains(&slot.identity.role)
        };
        if self.waiting().is_some() || self.works.values().any(is_the_job_s) {
            if self.record.started.is_some() && !self.record.prolog_awaited {
                // The job may have run elsewhere for days. Only this step fails, and its next begins anew.
                (self.record.prolog, self.record.hold) = (PrologState::NotAsked, None);
            } else {
                self.record.prolog = PrologState::Failed;
                self.owe(Report::LaunchFailed { code: HELD_TOO_LONG });
            }
        }
        self.discard_unstarted(Some(cause), context, actions);
    }

    /// A run's first action waits until those that are leaving have left. Later ones never do.
    fn passes_gate(&mut self, context: &Context<'_>, actions: &mut Vec<Action>) -> bool {
        let Some(hold) = self.waiting() else { return self.record.hold.is_none() };
        let ahead = context.gate.ahead_of(self.started());
        if hold.asking || context.gate.closed || !ahead.is_empty() {
            if hold.asking && !std::mem::replace(&mut self.asking, true) {
                actions.push(Action::Ask { confirm: hold.confirm });
            } else if !hold.asking && !std::mem::replace(&mut self.explained, true) {
                actions.push(Action::Wait(ahead));
            }
            return false;
        }
        if !context.gate.paused {
            (self.record.hold, self.explained) = (None, false);
        }
        self.record.hold.is_none()
    }

    fn steps_to_kill(&self) -> impl Iterator<Item = Serial> {
        let alive = self.works.iter().filter(|(_, slot)| slot.is_tenant() && !slot.killed);
        alive.map(|(serial, _)| *serial)
    }

    /// The extern step goes last, since the others use its mounts.
    fn kill_extern_step(&mut self, actions: &mut Vec<Action>) {
        if self.works.values().any(Slot::is_tenant) {
            return;
        }
        for (serial, slot) in &mut self.works {
            if slot.identity.role == Role::EXTERN
                && slot.started
                && !std::mem::replace(&mut slot.killed, true)
            {
                actions.push(Action::Kill(*serial));
            }
        }
    }

    fn find(&self, role: Role) -> Option<Serial> {
        self.works.iter().find(|(_, slot)| slot.identity.role == role).map(|(serial, _)| *serial)
    }

    fn discard_the_hopeless(&mut self, context: &mut Context<'_>, actions: &mut Vec<Action>) {
        // Only a damaged spool loses a prolog. Whether it ran is unknown, so the job must not.
        if self.is_in_prolog() && self.find(Role::Prolog).or(self.extern_step()).is_none() {
            self.record.prolog = PrologState::Failed;
            self.owe(Report::LaunchFailed { code: ReturnCode::PROLOG_FAILED.0 });
        }
        // So too with a launch that was still waiting. Nothing else would tell the controller.
        let waiting = self.waiting().is_some() || self.is_in_prolog();
        let batch = self.record.used.iter().position(|used| used.role == Role::Batch);
        if let Some(lost) = batch.filter(|_| waiting && self.find(Role::Batch).is_none()) {
            self.record.used.remove(lost);
            self.owe(Report::LaunchFailed { code: ReturnCode::ERROR.0 });
        }
        let has_failed = self.record.prolog == PrologState::Failed;
        self.discard_unstarted(has_failed.then_some(Refusal::PrologFailed), context, actions);
    }

    /// Those of an ended run, and with a `cause` all.
    fn discard_unstarted(
        &mut self,
        cause: Option<Refusal>,
        context: &mut Context<'_>,
        actions: &mut Vec<Action>,
    ) {
        let held = self
            .works
            .iter()
            .filter(|(_, slot)| !slot.started && slot.identity.role != Role::Epilog);
        let hopeless: Vec<_> = held
            .filter_map(|(serial, slot)| match self.is_void(&slot.identity) {
                true => Some((*serial, Refusal::Revoked)),
                false => Some(*serial).zip(cause),
            })
            .collect();
        for (serial, refusal) in hopeless {
            self.works.remove(&serial);
            context.gate.leave(serial);
            actions.push(Action::Discard(serial, refusal));
        }
    }

    fn tear_down(&mut self, context: &mut Context<'_>, actions: &mut Vec<Action>) {
        let Some(Ending { kind, stage, reason, details, .. }) = self.record.ending.clone() else {
            return;
        };
        let busy =
            self.works.values().any(|slot| slot.started && slot.identity.role != Role::Epilog);
        match stage {
            EndingStage::Ordered | EndingStage::Signalled { .. } if !busy => {
                self.set_stage(EndingStage::Epilog)
            }
            EndingStage::Ordered if !self.warning => {
                self.warning = true;
                actions.push(Action::Warn {
                    steps: self.steps_to_kill().collect(),
                    kind,
                    reason,
                    details,
                });
            }
            EndingStage::Signalled { kill_at } if kill_at <= context.now => {
                actions.extend(self.steps_to_kill().map(Action::Kill));
                self.works.values_mut().for_each(|slot| slot.killed |= slot.is_tenant());
            }
            _ => {}
        }
        if matches!(stage, EndingStage::Signalled { .. }) {
            self.kill_extern_step(actions);
        }
        if self.stage() == Some(EndingStage::Epilog) {
            match self.find(Role::Epilog) {
                Some(epilog) => self.start_script(epilog, context, actions),
                None => self.close(true, context),
            }
        }
        if matches!(self.stage(), Some(EndingStage::Over { .. })) && self.has_live_run() {
            // The controller has started the job again, and would take a late report for that run's.
            self.record.owed.retain(|report| !matches!(report, Report::EpilogEnded { .. }));
            self.record.ending = None;
        }
    }

    fn run(&mut self, context: &mut Context<'_>, actions: &mut Vec<Action>) {
        let (contained, paused) = (!self.is_in_prolog(), context.gate.paused);
        match self.find(Role::Prolog) {
            // It gives up its turn, which an epilog may be waiting behind.
            Some(prolog) if paused && self.works.get(&prolog).is_some_and(|it| !it.started) => {
                return context.gate.leave(prolog);
            }
            Some(prolog) => return self.start_script(prolog, context, actions),
            None => {}
        }
        let may_run = |slot: &Slot| {
            let role = slot.identity.role;
            (slot.started || !paused) && (role == Role::EXTERN || (contained && !is_script(role)))
        };
        for (serial, slot) in self.works.iter_mut().filter(|(_, slot)| may_run(slot)) {
            if !slot.started {
                slot.started = true;
                actions.push(Action::Start(*serial));
            }
            if let Some(suspend) =
                self.record.suspended.filter(|wanted| slot.suspended != Some(*wanted))
            {
                slot.suspended = Some(suspend);
                actions.push(if suspend {
                    Action::Suspend(*serial)
                } else {
                    Action::Resume(*serial)
                });
            }
        }
    }

    fn start_script(
        &mut self,
        serial: Serial,
        context: &mut Context<'_>,
        actions: &mut Vec<Action>,
    ) {
        if let Some(slot) = self.works.get_mut(&serial)
            && !slot.started
            && context.gate.enter(serial, self.record.job)
        {
            slot.started = true;
            actions.push(Action::Start(serial));
        }
    }
}

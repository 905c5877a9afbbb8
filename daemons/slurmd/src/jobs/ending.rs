//! Ending a job's run or one step of it, on the controller's order or for want of one.

use nix::libc::{SIGCONT, SIGKILL, SIGTERM};
use slurmd_conf::HostList;
use slurmd_launch::ScriptTrigger;
use slurmd_link::{
    Command, Ending, EndingKind, EndingStage, Identity, Payload, Reply, Role, Script, Work,
};
use slurmd_wire::{KillFlags, StepId, TerminateJob, Version, job_state, signal};
use tokio::task::spawn_local;

use super::machine::{EndOrder, EndVerdict};
use super::{Event, Job, Jobs, kill_wait, work};
use crate::controller::JobStanding;
use crate::features::spank::Stage;

/// In a job of more nodes than this, they take turns to report their epilogs.
const UNSTAGGERED_NODES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Ended,
    Aborted,
    /// By a time limit or a preemption, with the pseudo-signal that says which.
    Cut(u16),
}

/// What an epilog that no order has asked for is told of the job's exit code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    /// Zero, as in an order to a node that a job gives up.
    NotOver,
    /// The exit code and the derived one.
    Codes(u32, u32),
    /// Nothing, rather than something false.
    Unknown,
}

impl From<JobStanding> for Exit {
    fn from(standing: JobStanding) -> Self {
        standing.exit_codes().map_or(Self::Unknown, |(code, derived)| Self::Codes(code, derived))
    }
}

impl Jobs {
    /// Returns whether nothing was left to do. The reply that says so is then the whole report.
    pub async fn order_end(
        &'static self,
        message: &TerminateJob,
        cause: Cause,
        version: Version,
    ) -> bool {
        if let (Cause::Cut(reason), false) = (cause, message.step_id.is_whole_job()) {
            spawn_local(self.cut_step(message.clone(), reason));
            return false;
        }
        let mut epilog = None;
        if self.has_script(Stage::Epilog) {
            let named = message.credential.as_ref().and_then(|it| it.identity.user_name.as_ref());
            let user_name = match named {
                Some(name) => name.to_string(),
                None => work::user_name(&self.config.setup(), message.uid).await,
            };
            let site = self.site(version);
            // The epilog's variables name the job's devices.
            let _ =
                site.setup.discover_gres(site.release, site.setup.config.message_timeout / 4).await;
            let environment = || site.script_variables(ScriptTrigger::Ending(message), &user_name);
            epilog = site
                .script(Stage::Epilog, environment)
                .filter(|_| self.earns_epilog(message, cause));
        }
        let epilog = epilog.map(|epilog| (message.uid, epilog));
        self.end(message.step_id.job, self.order(message, cause), epilog, cause != Cause::Aborted)
    }

    /// Ends a run that the controller has taken from this node without our hearing of it.
    pub(super) fn write_off(&'static self, id: u32, kind: EndingKind, time: i64, exit: Exit) {
        let Some(record) = self.record(id) else { return };
        let has_begun = self.table().get(id).is_some_and(Job::has_begun);
        let epilog = record.epilog_owed.filter(|_| has_begun).and_then(|mut owed| {
            match exit {
                Exit::NotOver => {}
                Exit::Codes(code, derived) => {
                    slurmd_launch::set_exit_codes(&mut owed.environment, Some((code, derived)))
                }
                Exit::Unknown => slurmd_launch::set_exit_codes(&mut owed.environment, None),
            }
            Some((owed.uid, self.site(Version::NEWEST).script(Stage::Epilog, || owed.environment)?))
        });
        let ending =
            Ending { kind, stage: EndingStage::Ordered, reason: None, details: None, stagger: 0 };
        let order = EndOrder { ending, sluid: record.sluid, time, job_start: 0, is_timely: false };
        self.end(id, order, epilog, false);
    }

    /// With `epilog` unless the run has had one. `answerable` says that the caller could tell the
    /// controller that nothing was left to do; the result says whether it must.
    fn end(
        &'static self,
        id: u32,
        order: EndOrder,
        epilog: Option<(u32, Script)>,
        answerable: bool,
    ) -> bool {
        let mut table = self.table.borrow_mut();
        let epilog = epilog.map(|epilog| (table.next_serial(), epilog));
        let entry = table.get_or_new(id);
        let (verdict, issued) = (entry.job.judge(&order), entry.job.revocation_time(&order));
        if verdict == EndVerdict::Stale {
            tracing::info!("an order to end an earlier run of job {id} is ignored");
        }
        let nothing_left = verdict == EndVerdict::Complete
            || (verdict == EndVerdict::First && !entry.job.has_works() && epilog.is_none());
        let sluid = order.sluid;
        let mut events = vec![Event::End(order)];
        if let Some((serial, (uid, script))) = epilog.filter(|_| verdict == EndVerdict::First) {
            let cgroups = entry.job.record().epilog_cgroups.clone();
            let payload = Payload::Script(Box::new(Script { cgroups, ..script }));
            let identity = Identity { job: id, sluid, role: Role::Epilog, uid, issued };
            entry.unstored_epilog = Some((serial, Work { identity, payload }));
            events.push(Event::Stored(serial, identity));
        }
        drop(table);
        events.extend((answerable && nothing_left).then_some(Event::EndAnswered));
        self.update(id, events);
        answerable && nothing_left
    }

    /// Stock runs the epilog of a job that never did anything here, and so do we, unless its prolog
    /// should have run first or the node has since gone to another job.
    fn earns_epilog(&self, message: &TerminateJob, cause: Cause) -> bool {
        let (table, config) = (self.table(), &self.config.setup().config);
        // Under RunInJob, stock's extern step runs the epilog itself.
        let holder = table.stepd(message.step_id.with_step(StepId::EXTERN));
        if config.prolog_flags.run_in_job && holder.is_some_and(|stepd| stepd.is_stock) {
            return false;
        }
        let overtakes = |job: &Job| {
            job.has_begun() && job.has_live_run() && job.record().issued >= message.time
        };
        table.get(message.step_id.job).is_some_and(Job::has_begun)
            || !(self.uplink.release().prolog_at_allocation(config)
                || (cause == Cause::Aborted && table.all().any(overtakes)))
    }

    fn order(&self, message: &TerminateJob, cause: Cause) -> EndOrder {
        let reason = match (cause, message.job_state & job_state::BASE_MASK) {
            (Cause::Cut(reason), _) => Some(reason),
            (_, job_state::NODE_FAIL) => Some(signal::NODE_FAIL),
            (_, job_state::PENDING) => Some(signal::REQUEUED),
            (_, job_state::FAILED) => Some(signal::FAILURE),
            _ => None,
        };
        let setup = self.config.setup();
        let nodes =
            HostList::parse(&message.nodes).ok().filter(|nodes| nodes.len() > UNSTAGGERED_NODES);
        let turn = nodes.and_then(|nodes| nodes.position(&setup.node.name)).unwrap_or_default();
        let stagger = (setup.config.epilog_msg_time.as_micros() * turn as u128)
            .try_into()
            .unwrap_or_default();
        let kind = if cause == Cause::Aborted { EndingKind::Abort } else { EndingKind::Terminate };
        let details = message.details.clone().map(Into::into);
        let may_be_late = |job: &Job| kind == EndingKind::Abort && self.was_unwatched(job.record());
        EndOrder {
            ending: Ending { kind, stage: EndingStage::Ordered, reason, details, stagger },
            sluid: message.step_id.sluid,
            time: message.time,
            job_start: message.start_time,
            is_timely: !self.table().get(message.step_id.job).is_some_and(may_be_late),
        }
    }

    /// The controller repeats this until the step is gone, so it need not survive a restart.
    async fn cut_step(&self, message: TerminateJob, reason: u16) {
        let stepd = self.table().stepd(message.step_id);
        let Some(stepd) = stepd else { return };
        let details = message.details.unwrap_or_default();
        let send = async |number: i32| {
            let number = number.try_into().unwrap_or_default();
            stepd
                .ask(Command::Signal(slurmd_bridge::link_signal(
                    number,
                    KillFlags::empty(),
                    &details,
                )))
                .await
        };
        for number in [reason.into(), SIGCONT, SIGTERM] {
            if send(number).await != Reply::Done {
                return;
            }
        }
        tokio::time::sleep(kill_wait(&self.config.setup().config)).await;
        send(SIGKILL).await;
    }
}

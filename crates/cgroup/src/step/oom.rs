//! Noticing that the kernel has killed for want of memory.

use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use slurmd_release::Release;
use slurmd_sys::descriptors::Watched;
use slurmd_sys::notices::ChangingFile;
use slurmd_wire::StepId;
use tokio::time::sleep;

use super::StepCgroups;
use crate::Error;
use crate::group::Group;
use crate::layout::Controller;

const EVENTS: &str = "memory.events";
const OOM_CONTROL: &str = "memory.oom_control";

impl StepCgroups {
    /// How many of the step's processes were killed. Always 0 where memory is not constrained.
    pub fn oom_kills(&self) -> u64 {
        let branch = self.branch(Controller::Memory);
        let tasks = &self.plan.tasks;
        // Listing a group is dear, and all that it would show is mostly known.
        if self.is_v1()
            && self.plan.memory.is_some()
            && branch.user.count_children() == Some(tasks.len())
        {
            let of_tasks = tasks.iter().map(|id| self.kills_below(&branch.task(*id)));
            return branch.user.table(OOM_CONTROL).get("oom_kill") + of_tasks.sum::<u64>();
        }
        self.kills_below(&branch.user)
    }

    /// The same for one task and its descendants, which is cheap enough to ask as each task ends.
    pub fn oom_kills_in(&self, task: usize) -> u64 {
        self.task_group(Controller::Memory, task).map_or(0, |group| self.kills_below(&group))
    }

    /// What the job's owner is told if there were any.
    pub fn oom_notice(&self, step: StepId, release: Release) -> Option<String> {
        let kills = self.oom_kills();
        (kills > 0).then(|| notice(kills, step, release))
    }

    /// Returns once one kill must end the whole step, so never without `OOMKillStep`.
    pub async fn fatal_oom(&self) -> Result<(), Error> {
        if !self.plan.memory.as_ref().is_some_and(|memory| memory.oom_kills_step) {
            return std::future::pending().await;
        }
        let user = self.branch(Controller::Memory).user;
        if self.is_v1() { self.first_kill_v1(&user).await } else { self.first_kill_v2(&user).await }
    }

    /// In v2 a stepd sits in its job's group, where tools look for it. This moves it out when the
    /// job first reaches its memory limit, so that a full job cannot stall its supervisor.
    pub async fn stay_clear(&self) -> Result<(), Error> {
        if self.is_v1() || self.plan.memory.is_none() {
            return Ok(());
        }
        let job = self.branch(Controller::Memory).job;
        let failure = |cause| job.child(EVENTS).failure("watch", cause);
        let events = ChangingFile::new(job.open(EVENTS)?).map_err(failure)?;
        loop {
            let counts = job.table(EVENTS);
            if counts.get("high") > 0 || counts.get("max") > 0 || !self.inside.get() {
                return self.step_outside();
            }
            events.changed().await.map_err(failure)?;
        }
    }

    fn kills_below(&self, group: &Group) -> u64 {
        match self.plan.memory {
            None => 0,
            Some(_) if self.is_v1() => {
                group.tree().iter().map(|each| each.table(OOM_CONTROL).get("oom_kill")).sum()
            }
            Some(_) => group.table(EVENTS).get("oom_kill"),
        }
    }

    async fn first_kill_v1(&self, user: &Group) -> Result<(), Error> {
        let failure = |cause| user.child(OOM_CONTROL).failure("watch", cause);
        let alarm = eventfd(0, EventfdFlags::CLOEXEC).map_err(|cause| failure(cause.into()))?;
        let control = user.open(OOM_CONTROL)?;
        user.write(
            "cgroup.event_control",
            format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd()),
        )?;
        let alarm = Watched::new(alarm).map_err(failure)?;
        while self.oom_kills() == 0 {
            let rung = alarm.read_with(|alarm| Ok(rustix::io::read(alarm, &mut [0; 8])?));
            rung.await.map_err(failure)?;
            // The alarm comes before a victim is chosen, which may be in another step.
            for milliseconds in [1, 10, 100, 1000] {
                if self.oom_kills() == 0 {
                    sleep(Duration::from_millis(milliseconds)).await;
                }
            }
        }
        Ok(())
    }

    async fn first_kill_v2(&self, user: &Group) -> Result<(), Error> {
        let failure = |cause| user.child(EVENTS).failure("watch", cause);
        let events = ChangingFile::new(user.open(EVENTS)?).map_err(failure)?;
        while self.oom_kills() == 0 {
            events.changed().await.map_err(failure)?;
            // A step whose file cache fills its limit changes the file all the time.
            if self.oom_kills() == 0 {
                sleep(Duration::from_secs(1)).await;
            }
        }
        Ok(())
    }
}

fn notice(kills: u64, step: StepId, release: Release) -> String {
    if release.blames_oom_handler {
        return format!(
            "Detected {kills} oom-kill event(s) in StepId={step}. Some of your processes may have \
             been killed by the cgroup out-of-memory handler."
        );
    }
    let events = if kills == 1 { "event" } else { "events" };
    format!(
        "Detected {kills} oom_kill {events} in StepId={step}. Some of the step tasks have been OOM \
         Killed."
    )
}

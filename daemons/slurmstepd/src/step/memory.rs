//! Measuring a running step, and ending one that takes more memory than it was given.

use slurmd_link::{Measurement, Reply, Usage};
use slurmd_sys::child::Exit;
use slurmd_sys::ticker::Ticker;
use slurmd_usage::CpuTime;
use slurmd_wire::{Cancel, JobNotify, KillFlags, Message, ReturnCode, StepId, signal};
use tokio::task::spawn_local;
use tracing::{error, warn};

use super::{Step, Urgency};
use crate::children::SIGKILL;

impl Step {
    /// Starts the tasks that run beside the step's own.
    pub(super) fn watch_memory(&'static self) {
        if let Some(cgroups) = &self.surroundings.cgroups {
            spawn_local(async {
                cgroups.stay_clear().await.unwrap_or_else(|cause| warn!("{cause}"))
            });
            spawn_local(async {
                match cgroups.fatal_oom().await {
                    Ok(()) => self.note_out_of_memory(),
                    Err(cause) => error!("OOMKillStep will act only when a task ends: {cause}"),
                }
            });
        }
        if let Some(period) = self.spec.accounting.as_ref().and_then(|accounting| accounting.period)
        {
            spawn_local(async move {
                let ticker = Ticker::new(period);
                loop {
                    ticker.tick().await;
                    self.sample().await;
                }
            });
        }
    }

    pub(super) fn note_exit(&'static self, task: usize, exit: Exit) {
        let cgroups = self.surroundings.cgroups.as_ref();
        if let Some(meter) = &self.meter {
            meter.borrow_mut().ended(
                task,
                CpuTime { user: exit.user_time, system: exit.system_time },
                cgroups,
            );
        }
        if cgroups.is_some_and(|cgroups| cgroups.oom_kills_in(task) > 0) {
            self.note_out_of_memory();
        }
    }

    fn note_out_of_memory(&'static self) {
        let memory = self.spec.cgroups.as_ref().and_then(|cgroups| cgroups.memory.as_ref());
        if !self.out_of_memory.replace(true) && memory.is_some_and(|memory| memory.oom_kills_step) {
            // The cancel that this asks for comes back here, and nobody has cancelled the step.
            self.kill_announced.set(true);
            self.kill(Urgency::Killed);
            if self.spec.srun.is_some() {
                spawn_local(self.cancel_everywhere(KillFlags::OUT_OF_MEMORY));
            }
        }
    }

    /// For when the processes are gone, since even a child that no task missed counts.
    pub(super) async fn tell_of_oom_kills(&self) {
        let cgroups = self.surroundings.cgroups.as_ref();
        if let Some(notice) = cgroups.and_then(|cgroups| cgroups.oom_notice(self.id, self.release))
        {
            self.out_of_memory.set(true);
            error!("{notice}");
            self.voice.say(notice).await;
        }
    }

    /// What is reported in place of `status`.
    pub(super) fn reported(&self, status: u32) -> u32 {
        if self.out_of_memory.get() { signal::OUT_OF_MEMORY.into() } else { status }
    }

    async fn sample(&self) {
        let Some(meter) = &self.meter else { return };
        let excess = meter.borrow_mut().sample(&self.pids(), self.surroundings.cgroups.as_ref());
        let Some(excess) = excess.filter(|_| !self.over_memory.replace(true)) else {
            return;
        };
        self.hurry(Urgency::Doomed);
        let complaint = format!("StepId={} {excess}", self.id);
        error!("{complaint}");
        self.voice.say(complaint).await;
        let notice = JobNotify { step_id: self.id, text: Some("Exceeded job memory limit".into()) };
        let _ = self.stepd.peers.controller.call(&Message::JobNotify(notice)).await;
        // The limit holds even if the controller is away.
        if !self.cancel_everywhere(KillFlags::empty()).await {
            self.kill(Urgency::Killed);
        }
    }

    /// Has the controller kill the step on all of its nodes.
    async fn cancel_everywhere(&self, flags: KillFlags) -> bool {
        let signal = SIGKILL.try_into().unwrap_or_default();
        self.signal_everywhere(self.id, signal, flags).await
    }

    pub(super) async fn signal_everywhere(
        &self,
        step_id: StepId,
        signal: u16,
        flags: KillFlags,
    ) -> bool {
        let cancel = Cancel { step_id, job_expression: None, sibling: None, signal, flags };
        self.stepd.peers.controller.call(&Message::CancelStep(cancel)).await.is_ok()
    }

    pub fn measure(&self) -> Measurement {
        let Some(meter) = &self.meter else {
            return self.measurement(None, self.spec.tasks.len().try_into().unwrap_or(u32::MAX));
        };
        meter.borrow_mut().sample(&self.pids(), self.surroundings.cgroups.as_ref());
        let (usage, tasks) = meter.borrow().current();
        self.measurement(Some(usage), tasks)
    }

    pub fn measure_job(&self) -> Measurement {
        let measured = self.spec.accounting.as_ref().zip(self.surroundings.cgroups.as_ref());
        self.measurement(measured.map(|(plan, cgroups)| slurmd_usage::job_usage(plan, cgroups)), 0)
    }

    fn measurement(&self, usage: Option<Usage>, tasks: u32) -> Measurement {
        let resources =
            self.spec.accounting.as_ref().map(|plan| plan.resources.clone()).unwrap_or_default();
        Measurement { usage, resources, tasks, job_mib: self.memory_mib.get().0 }
    }

    /// The job's and the step's.
    pub fn memory_mib(&self) -> (u64, u64) {
        self.memory_mib.get()
    }

    pub fn lower_memory(&self, job_mib: u64) -> Reply {
        match self.surroundings.cgroups.iter().try_for_each(|cgroups| cgroups.lower_memory(job_mib))
        {
            Ok(()) => {
                self.memory_mib.set((job_mib, self.memory_mib.get().1.min(job_mib)));
                Reply::Done
            }
            Err(cause) => Reply::Refused(crate::refusal(ReturnCode::ERROR, cause)),
        }
    }
}

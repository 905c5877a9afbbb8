//! The step's side of its SPANK plugins, which have a process of their own. A step without
//! plugins has nothing of this.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use slurmd_spank::{Fault, Host, Refusal, Request};
use slurmd_wire::{KillFlags, ReturnCode, StepId};
use tokio::time::{sleep, timeout};
use tracing::error;

use super::ending::LAST_CALL;
use super::start::Failure;
use super::{Step, TaskShare, Urgency};
use crate::children::Spawned;
use crate::task::{StepHost, TaskProcess, become_host};
use crate::waiting::{self, Awaited};

/// A plugin's way to blame the job and not the node, from Slurm 25.05.
const JOB_FAILURE: ReturnCode = ReturnCode(3012);
/// The least that a callback gets to clean up after a step that was killed.
const LEAST_GRACE: Duration = Duration::from_secs(5);

impl Failure {
    /// What the controller hears of a batch step. Anything but success drains the node, other than
    /// [`JOB_FAILURE`]. A crash costs only its step.
    pub(super) fn plugin_fault(&self) -> Option<ReturnCode> {
        match self {
            Self::PluginInit(Fault::Refused(_)) | Self::Plugin(Fault::Refused(_), _) => {
                Some(self.code())
            }
            _ => None,
        }
    }

    pub(super) fn plugin_blames_node(&self) -> bool {
        self.plugin_fault().is_some_and(|fault| fault != JOB_FAILURE)
    }
}

impl Step {
    fn host(&self) -> Option<&Host> {
        self.plugins.get().filter(|host| !host.is_lost())
    }

    /// The tasks are forked from a copy of this process as it is now.
    pub(super) async fn start_plugins(&'static self, shares: &[TaskShare]) -> Result<(), Fault> {
        let Some(plugins) = &self.spec.plugins else { return Ok(()) };
        let started = Host::start(|ends| {
            let mut spawned = self.stepd.children.spawn_resident(|child| {
                let Ok(line) = &become_host(child, &ends) else { return 1 };
                let login_environment = self.login_environment.borrow();
                let task = &|index| TaskProcess {
                    mpi: shares.get(index),
                    ..self.task_process(index, &login_environment)
                };
                let (id, step) = ((self.id.job, self.id.step), &self.spec);
                let (surroundings, wording) = (&self.surroundings, &self.voice.wording);
                StepHost { child, line, id, step, plugins, surroundings, wording, task }.serve();
                0
            })?;
            Ok((spawned.pid, async move { spawned.exit().await }))
        });
        let host = started.map_err(|cause| Fault::Lost {
            plugin: None,
            text: format!("spank: cannot start a process for the plugins: {cause}"),
        })?;
        let host = self.plugins.get_or_init(|| host);
        let _waiting = waiting::on(Awaited::Setup, "its SPANK plugins to load and start");
        host.answer().await?;
        self.surroundings.follow_plugins(Some(host.pid));
        Ok(())
    }

    /// The host, if it is the one to fork the tasks.
    pub(super) async fn init_plugins_as_user(&self) -> Result<Option<&Host>, Failure> {
        let Some(host) = self.host().filter(|_| self.spec.container.is_none()) else {
            return Ok(None);
        };
        let _waiting = waiting::on(Awaited::Setup, "user_init of its SPANK plugins");
        let stderr = self.voice.stderr();
        host.ask(Request::UserInit, &Vec::from_iter(stderr.iter().map(AsFd::as_fd)))
            .await
            .map_err(|fault| Failure::Plugin(fault, Some("spank_user failed.".into())))?;
        self.surroundings.follow_plugins(Some(host.pid));
        self.surroundings.plugin_variables.replace(host.take_changes());
        Ok(Some(host))
    }

    /// The task waits for [`release_tasks`](Self::release_tasks).
    pub(super) async fn fork_in_host(
        &self,
        host: &Host,
        (index, leader): (usize, Option<u32>),
        streams: &[Arc<File>; 3],
        share: Option<&TaskShare>,
    ) -> Result<Spawned, Failure> {
        let mpi =
            share.and_then(|share| share.descriptor.as_ref()).map(|(_, socket)| socket.as_fd());
        let descriptors = Vec::from_iter(streams.iter().map(AsFd::as_fd).chain(mpi));
        let task = self.spec.tasks[index].id;
        let unforked = |cause| Failure::Fork { task, cause: std::io::Error::other(cause) };
        match host.ask(Request::Fork { task: place(index), leader }, &descriptors).await {
            Ok(pid) => self.stepd.children.adopt(pid).ok_or_else(|| unforked("it died".into())),
            Err(Fault::Refused(Refusal { text, .. })) => Err(unforked(text)),
            Err(lost) => Err(Failure::Plugin(lost, None)),
        }
    }

    pub(super) async fn release_tasks(&self) -> Result<(), Failure> {
        let Some(host) = self.host() else { return Ok(()) };
        let _waiting = waiting::on(Awaited::Setup, "task_post_fork of its SPANK plugins");
        host.ask(Request::Release, &[]).await.map(drop).map_err(|mut fault| {
            // Only the host knows for which task, and says so on a second line.
            let mut sequel = None;
            if let Fault::Refused(Refusal { text, .. }) = &mut fault
                && let Some((cause, next)) = text.rsplit_once('\n')
            {
                (*text, sequel) = (cause.to_owned(), Some(next.to_owned()));
            }
            Failure::Plugin(fault, sequel)
        })
    }

    pub(super) async fn tell_plugins_of_exit(&self, index: usize, status: u32) {
        if self.spec.container.is_none()
            && let Err(fault) =
                self.clean_up(Request::TaskExit { task: place(index), status }).await
        {
            error!("{fault}");
            self.voice.say(fault.to_string()).await;
            self.voice.say(format!("Unable to spank task {index} at exit")).await;
        }
    }

    /// Waits for a callback that was running when the step was killed, but only a moment.
    pub(super) async fn settle_plugins(&self) {
        if let Some(host) = self.host()
            && timeout(LAST_CALL, host.answer()).await.is_err()
        {
            let fault = host.kill("had not returned, and was killed with the step");
            error!("{fault}");
            self.voice.say(fault.to_string()).await;
        }
    }

    pub(super) async fn stop_plugins(&self) {
        let Some(host) = self.plugins.get() else { return };
        if let Err(fault) = self.clean_up(Request::Exit).await {
            error!("{fault}");
            // srun has had its last output by now, but a batch job's file is still there.
            if self.id.is_batch() && self.launched.get() {
                let _ = timeout(LAST_CALL, self.reopen_stderr()).await;
                self.voice.say(fault.to_string()).await;
                self.voice.say("spank_fini failed").await;
                self.voice.close().await;
            }
        }
        // It may be in cgroups that are about to go.
        let _ = timeout(LAST_CALL, host.ended()).await;
    }

    /// A callback takes as long as it likes, until the step is killed.
    async fn clean_up(&self, request: Request) -> Result<(), Fault> {
        let Some(host) = self.host() else { return Ok(()) };
        let _waiting = waiting::on(Awaited::Setup, "its SPANK plugins to clean up");
        let policy = &self.spec.policy;
        let grace = policy.kill_wait.max(LEAST_GRACE).min(policy.unkillable_timeout);
        let out_of_time = async {
            self.urgent(Urgency::Killed).await;
            sleep(grace).await;
        };
        let answer = tokio::select! {
            biased;
            answer = host.ask(request, &[]) => answer,
            () = out_of_time => {
                Err(host.kill(&format!("had not returned {} s after the step was killed", grace.as_secs())))
            }
        };
        if host.is_lost() {
            self.surroundings.follow_plugins(None);
        }
        answer.map(drop)
    }

    /// Otherwise a job whose extern step cannot start is requeued, to fail on the next node too.
    pub(super) async fn fail_job_if_blamed(&self, failure: &Failure) {
        if self.spec.container.is_some() && failure.plugin_fault() == Some(JOB_FAILURE) {
            let job = self.id.with_step(StepId::WHOLE_JOB);
            self.deliver(&slurmd_bridge::kill_job(job, KillFlags::FAIL_JOB), None).await;
        }
    }
}

fn place(index: usize) -> u32 {
    index.try_into().unwrap_or(u32::MAX)
}

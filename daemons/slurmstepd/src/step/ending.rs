//! From the tasks' exits to a node with nothing of the step left on it.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use slurmd_launch::unkillable_environment;
use slurmd_link::{Progress, StepState, Stream};
use slurmd_release::{HookOwner, task_exit_line};
use slurmd_sys::processes::{Status, signal_group};
use slurmd_wire::{ReturnCode, StepId};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};
use tracing::{debug, error};

use super::start::{Failure, Running};
use super::{Outcome, Step, Urgency, step_status};
use crate::children::{KILLED, SIGKILL, describe_status, set_group};
use crate::core_dumps;
use crate::salvage::kill_leftovers;
use crate::script::{SiteProgram, run_as_root};
use crate::stdio::{Plumbing, Relay};
use crate::waiting::{self, Awaited};

/// What a peer still gets once the step may no longer wait for it.
pub const LAST_CALL: Duration = Duration::from_secs(2);
const USER_EPILOG_LIMIT: Duration = Duration::from_secs(5);
const UNKILLABLE_PROGRAM_LIMIT: Duration = Duration::from_secs(300);

impl Step {
    pub(super) async fn see_through(&'static self, running: Running) -> Outcome {
        let (output_taken, all_output_taken) = oneshot::channel();
        let telling = spawn_local(self.keep_srun_informed(all_output_taken));
        let fault = self.clear_processes(self.collect_tasks(running.exits)).await;
        self.tell_of_oom_kills().await;
        self.tell_of_pmix_crash().await;
        self.last_words(async {
            let hangup = self.flush(running.relay).await;
            let _ = output_taken.send(());
            let _ = telling.await;
            self.srun_hangup.set(hangup);
        })
        .await;
        // An extern step always ends by being killed.
        let status = if self.spec.container.is_some() {
            0
        } else {
            step_status(&self.tasks.borrow(), self.excused.get())
        };
        Outcome { status: self.reported(status), fault }
    }

    pub(super) async fn fail(&self, failure: Failure) -> Outcome {
        error!("{failure}");
        self.stepd.conclude(false, &failure, None);
        self.settle_plugins().await;
        let mut relay = self.stranded_relay.take();
        if relay.is_none()
            && !matches!(
                failure,
                Failure::Srun(_) | Failure::Plugin(..) | Failure::Fork { .. } | Failure::Killed
            )
            && let Ok((mut plumbing, stderr)) = Plumbing::for_complaint(&self.spec)
            && let Ok(Some(connected)) = self.connect(&mut plumbing).await
        {
            self.voice.open(stderr);
            relay = Some(connected);
        }
        if relay.is_none()
            && matches!(failure, Failure::PluginInit(slurmd_spank::Fault::Lost { .. }))
        {
            let _ = timeout(LAST_CALL, self.reopen_stderr()).await;
        }
        self.voice.say(failure.to_string()).await;
        if let Failure::Plugin(_, Some(sequel)) = &failure {
            self.voice.say(sequel).await;
            if self.id.is_batch() {
                self.voice
                    .say("job_manager: exiting abnormally: Slurmd could not execve job")
                    .await;
            }
        }
        let fault = self.clear_processes(async {}).await;
        self.last_words(async {
            if let Some(hangup) = self.flush(relay).await {
                let _ = hangup.await;
            }
            self.tell_launch(failure.code()).await;
        })
        .await;
        let unfit = matches!(failure, Failure::Confinement(_));
        if unfit && self.spec.container.is_some() {
            let reason = format!("Prolog error: job {}: {failure}", self.id.job);
            self.deliver(&slurmd_bridge::drain_request(&self.stepd.node, &reason), None).await;
        } else if (unfit || failure.plugin_blames_node()) && self.id.is_batch() {
            let reason = format!("batch job complete failure: job {}: {failure}", self.id.job);
            let (controller, node) = (&self.stepd.peers.controller, &self.stepd.node);
            let _ = slurmd_bridge::drain_ahead(controller, node, &reason).await;
        }
        if let (Failure::Login(cause), Some(plan)) = (&failure, &self.spec.login_failure) {
            self.give_job_back(plan, cause).await;
        }
        self.fail_job_if_blamed(&failure).await;
        let fault = if unfit { failure.code() } else { failure.plugin_fault().unwrap_or(fault) };
        Outcome { status: failure.status(), fault }
    }

    /// Ends and reports the step of a slurmstepd that died.
    pub async fn salvage(&'static self, dead: &Progress) {
        let stands_in = self.spec.container.is_some() && dead.status.is_none();
        if stands_in {
            self.stand_in().await;
        }
        self.enter(StepState::Ending);
        self.hurry(Urgency::Doomed);
        let mut fault = ReturnCode::SUCCESS;
        if dead.status.is_none() {
            let (subject, node, pid) = (self.subject(), &self.stepd.node, dead.stepd.pid);
            let notice =
                format!("*** {subject} ON {node} FAILED: its slurmstepd (pid {pid}) died ***");
            error!("{notice}");
            let _waiting =
                waiting::on(Awaited::Processes, "the dead slurmstepd's processes to die");
            let patience = self.spec.policy.unkillable_timeout;
            self.outlast_core_dumps().await;
            let members = self
                .surroundings
                .cgroups
                .as_ref()
                .map(|cgroups| cgroups.pids())
                .unwrap_or_default();
            self.surroundings.cgroups.iter().for_each(|cgroups| cgroups.kill());
            let survivors = kill_leftovers(
                dead.stepd,
                |process| members.contains(&process.pid) || self.claims(process),
                patience,
            )
            .await;
            let _ = timeout(LAST_CALL, self.reopen_stderr()).await;
            self.voice.say(notice).await;
            fault = self.give_up_on(&survivors).await;
            self.write_off_tasks(KILLED);
            self.last_words(self.tell_exits(&mut Vec::new())).await;
            self.release_mpi_peers().await;
        }
        let status = if stands_in { 0 } else { dead.status.unwrap_or(KILLED) };
        self.finish(Outcome { status, fault }).await;
    }

    /// Whether a process of the job's user says by its environment that it is part of this step.
    fn claims(&self, process: &Status) -> bool {
        if process.owner() != Some(self.spec.user.uid) || process.name == "slurmstepd" {
            return false;
        }
        let mut marks = vec![
            format!("SLURM_JOB_ID={}", self.id.job),
            format!("SLURMD_NODENAME={}", self.stepd.node),
        ];
        marks.extend((!self.id.is_batch()).then(|| format!("SLURM_STEP_ID={}", self.id.step)));
        let environment = process.environment();
        marks.iter().all(|mark| environment.iter().any(|entry| entry == mark.as_bytes()))
    }

    pub(super) async fn reopen_stderr(&self) {
        let Some(task) =
            self.spec.tasks.first().filter(|task| matches!(task.stderr, Stream::File(_)))
        else {
            return;
        };
        let mut spec = self.spec.clone();
        spec.tasks =
            vec![slurmd_link::Task { stdin: Stream::Null, stdout: Stream::Null, ..task.clone() }];
        spec.output = slurmd_link::OutputFiles { append: true, ..Default::default() };
        if let Ok(Some([_, _, stderr])) =
            Plumbing::lay(&self.stepd.children, &spec, &self.surroundings)
                .await
                .map(|mut laid| laid.streams.pop())
        {
            self.voice.open(stderr);
        }
    }

    async fn collect_tasks(&self, mut exits: mpsc::UnboundedReceiver<(usize, u32)>) {
        while let Some((index, status)) = exits.recv().await {
            debug!("task {} ended with {}", self.spec.tasks[index].id, describe_status(status));
            self.say_verbosely(|| {
                task_exit_line(self.spec.tasks[index].id, self.tasks.borrow()[index].pid, status)
            });
            let hooks = &self.spec.hooks;
            let epilogs = [
                (HookOwner::User, &hooks.user_epilog, USER_EPILOG_LIMIT),
                (HookOwner::Site, &hooks.site_epilog, Duration::MAX),
            ];
            for (owner, path, limit) in epilogs {
                let Some(path) = path.as_ref().filter(|_| !self.out_of_time.get()) else {
                    continue;
                };
                match self.run_task_epilog(index, (owner, path.as_ref()), limit).await {
                    Ok(0) => {}
                    Ok(status) => {
                        let status = self.release.task_epilog_status(status);
                        self.voice.say(owner.epilog_failure(status)).await;
                    }
                    Err(cause) => error!("cannot run the task epilog {}: {cause}", path.display()),
                }
            }
            self.tell_plugins_of_exit(index, status).await;
            self.tasks.send_modify(|tasks| tasks[index].status = Some(status));
        }
    }

    async fn run_task_epilog(
        &self,
        index: usize,
        (owner, path): (HookOwner, &Path),
        limit: Duration,
    ) -> std::io::Result<u32> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let (stderr, pid) = (self.voice.stderr(), self.tasks.borrow()[index].pid);
        let mut epilog = self.stepd.children.spawn(|child| {
            let login_environment = self.login_environment.borrow();
            let process = self.task_process(index, &login_environment);
            process.run_epilog(
                child,
                [&null, &null, stderr.as_deref().unwrap_or(&null)].map(AsFd::as_fd),
                (owner, path),
                pid,
            )
        })?;
        set_group(Some(epilog.pid), None);
        self.task_epilog.set(Some(epilog.pid));
        let _waiting = waiting::on(Awaited::Script, format!("the task epilog {}", path.display()));
        let status = timeout(limit, epilog.exit()).await.unwrap_or(KILLED);
        self.task_epilog.set(None);
        let _ = signal_group(epilog.pid, SIGKILL);
        Ok(status)
    }

    /// Awaits `tasks`, then kills whatever they left. Returns the node's fault, if something survives.
    async fn clear_processes(&self, tasks: impl Future<Output = ()>) -> ReturnCode {
        let children = &self.stepd.children;
        let (tasks_over, leftovers_only) = oneshot::channel();
        let all_gone = async {
            tasks.await;
            self.enter(StepState::Ending);
            let _ = tasks_over.send(());
            children.all_gone().await;
            let cgroups = self.surroundings.cgroups.as_ref();
            if let Some(cgroups) = cgroups.filter(|cgroups| !cgroups.pids().is_empty()) {
                self.outlast_core_dumps().await;
                cgroups.kill();
                cgroups.emptied().await;
            }
        };
        let unkillable = async {
            tokio::select! {
                _ = leftovers_only => {}
                () = self.urgent(Urgency::Killed) => {}
            }
            self.outlast_core_dumps().await;
            let _waiting = waiting::on(Awaited::Processes, "its processes to die of SIGKILL");
            // This also reaches what is frozen or was adopted.
            self.surroundings
                .cgroups
                .iter()
                .filter(|_| self.task_epilog.get().is_none())
                .for_each(|cgroups| cgroups.kill());
            let _ = timeout(
                self.spec.policy.unkillable_timeout,
                children.keep_killing(|| self.task_epilog.get()),
            )
            .await;
            // A task epilog has had its time too, and must not pass for unkillable.
            self.out_of_time.set(true);
            let _ = timeout(LAST_CALL, children.keep_killing(|| None)).await;
        };
        tokio::select! {
            biased;
            () = all_gone => return ReturnCode::SUCCESS,
            () = unkillable => {}
        }
        self.enter(StepState::Ending);
        self.hurry(Urgency::Doomed);
        self.write_off_tasks(KILLED);
        let mut survivors = children.alive();
        if survivors.is_empty() {
            survivors
                .extend(self.pids().into_iter().filter_map(Status::of).filter(Status::is_alive));
        }
        self.give_up_on(&survivors).await
    }

    pub(super) async fn outlast_core_dumps(&self) {
        let pids = || {
            let descendants = self.stepd.children.alive().into_iter().map(|process| process.pid);
            let members = self.surroundings.cgroups.iter().flat_map(|cgroups| cgroups.pids());
            Vec::from_iter(descendants.chain(members).collect::<BTreeSet<_>>())
        };
        core_dumps::outlast(pids, self.spec.policy.unkillable_timeout).await;
    }

    /// Drains the node for processes that outlive SIGKILL.
    async fn give_up_on(&self, survivors: &[Status]) -> ReturnCode {
        let Some(Status { pid, name, state, .. }) = survivors.first() else {
            return ReturnCode::SUCCESS;
        };
        let survivor = format!("pid {pid}, {name:?}, state {state}");
        let reason = self.release.unkillable_reason(self.id, &survivor);
        let place = std::fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
        error!(
            "{reason}, waiting in {place:?}; {} of the step's processes are left",
            survivors.len()
        );
        self.stepd.conclude(false, &reason, None);
        if let Some(program) = &self.spec.policy.unkillable_program {
            let environment = unkillable_environment(self.release, self.id).variables();
            let limit = Some(UNKILLABLE_PROGRAM_LIMIT);
            run_as_root(
                &self.stepd.children,
                SiteProgram {
                    path: Path::new(program),
                    environment: &environment,
                    limit,
                    cgroups: None,
                },
            )
            .await;
        }
        let subject = match self.id.step {
            StepId::EXTERN => format!("EXTERN STEP FOR {}", self.id.job),
            StepId::INTERACTIVE => format!("INTERACTIVE STEP FOR {}", self.id.job),
            _ => self.subject(),
        };
        let (node, time) = (&self.stepd.node, super::commands::notice_time());
        let notice = format!(
            "*** {subject} STEPD TERMINATED ON {node} AT {time} DUE TO JOB NOT ENDING WITH SIGNALS ***"
        );
        self.voice.say(notice).await;
        self.deliver(&slurmd_bridge::drain_request(node, &reason), None).await;
        ReturnCode::KILL_TASK_FAILED
    }

    /// Returns once no output is on its way any more. See [`Relay::drain`].
    async fn flush(&self, relay: Option<Relay>) -> Option<JoinHandle<()>> {
        self.echo_log().await;
        self.voice.close().await;
        relay?.drain().await
    }

    /// While the job lives, srun may take as long as it likes. After that it gets a moment.
    pub(super) async fn last_words(&self, words: impl Future<Output = ()>) {
        let _waiting = waiting::on(Awaited::Srun, "srun to take its output and exit status");
        let out_of_time = async {
            self.urgent(Urgency::Doomed).await;
            sleep(LAST_CALL).await;
        };
        tokio::select! {
            biased;
            () = words => {}
            () = out_of_time => tracing::info!("srun does not answer, so the step ends without it"),
        }
    }
}

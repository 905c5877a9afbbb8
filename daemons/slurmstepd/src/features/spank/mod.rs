//! A step's SPANK plugins. They run in the prepared process and in the tasks, as `callbacks` says.

mod callbacks;

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};

use async_trait::async_trait;
use slurmd_link::Cause;
use slurmd_spank::{Fault, Refusal};
use slurmd_sys::{WaitStatus, namespaces};
use slurmd_wire::ReturnCode;
use tokio::time::timeout;
use tracing::error;

use self::callbacks::Callbacks;
use super::{Feature, namespace};
use crate::lifecycle::{Failure, Kind, LAST_CALL, Notice, Remedy};
use crate::process::{Phase, PreparedProcess};
use crate::step::Step;
use crate::task::Environment;
use crate::waiting::{self, Awaited};

pub const NAME: &str = "SPANK plugins";
/// A plugin's way to blame the job and not the node, from Slurm 25.05.
const JOB_FAILURE: ReturnCode = ReturnCode(3012);

#[derive(Default)]
pub struct Plugins(Callbacks);

/// Whether a plugin has set or unset that variable of the job.
pub fn has_decided(step: &Step, name: &OsStr) -> bool {
    super::find::<Plugins>(step).is_some_and(|plugins| plugins.0.has_decided(name))
}

#[async_trait(?Send)]
impl Feature for Plugins {
    fn name(&self) -> &'static str {
        NAME
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        let _waiting = waiting::on(Awaited::Setup, "its SPANK plugins to load and start");
        call(step, Phase::Prepare).await.map_err(|fault| match &fault {
            Fault::Refused(refusal) => failure(step, ReturnCode(refusal.code), &fault),
            Fault::Lost { .. } => Failure {
                notice: Notice::SrunOrFile,
                ..failure(step, ReturnCode::EXECVE_FAILED, &fault)
            },
        })
    }

    async fn before_tasks(&'static self, step: &'static Step) -> Result<(), Failure> {
        if step.kind == Kind::Extern {
            return Ok(());
        }
        let _waiting = waiting::on(Awaited::Setup, "user_init of its SPANK plugins");
        let called = call(step, Phase::BeforeTasks).await;
        called.map_err(|fault| late_failure(step, &fault, Some("spank_user failed.".into())))
    }

    async fn started(&'static self, step: &'static Step) -> Result<(), Failure> {
        let _waiting = waiting::on(Awaited::Setup, "task_post_fork of its SPANK plugins");
        let pids = step.processes.inner_pids.borrow().clone();
        call(step, Phase::Started(pids)).await.map_err(|mut fault| {
            // Only the prepared process knows for which task, and says so on a second line.
            let mut sequel = None;
            if let Fault::Refused(Refusal { text, .. }) = &mut fault
                && let Some((cause, next)) = text.rsplit_once('\n')
            {
                (*text, sequel) = (cause.to_owned(), Some(next.to_owned()));
            }
            late_failure(step, &fault, sequel)
        })
    }

    async fn task_exit(&'static self, step: &'static Step, task: usize, status: WaitStatus) {
        let _waiting = waiting::on(Awaited::Setup, "its SPANK plugins to clean up");
        if step.kind != Kind::Extern
            && let Err(fault) = call(step, Phase::TaskExit { task, status: status.0 }).await
        {
            error!("{fault}");
            step.say(fault.to_string());
            step.say(format!("Unable to spank task {task} at exit"));
        }
    }

    async fn clean_up(&'static self, step: &'static Step) {
        let _waiting = waiting::on(Awaited::Setup, "its SPANK plugins to clean up");
        let Err(fault) = call(step, Phase::CleanUp).await else { return };
        error!("{fault}");
        // srun has had its last output by now, but a batch job's file is still there.
        if step.kind == Kind::Batch && step.machine().is_launched() {
            let _ = timeout(LAST_CALL, step.io.reopen_stderr(step)).await;
            step.say(fault.to_string());
            step.say("spank_fini failed");
            step.io.flush_files().await;
        }
    }

    fn serve(
        &self,
        step: &'static Step,
        process: PreparedProcess<'_>,
        phase: &Phase,
        descriptors: &[OwnedFd],
    ) -> Result<(), Refusal> {
        self.0.serve(step, process, phase, descriptors)
    }

    fn init_task_as_root(&self, task: usize) -> bool {
        self.0.init_task_as_root(task)
    }

    fn set_variables(&self, environment: &mut Environment) {
        environment.change(&self.0.changes());
    }

    fn init_task(&self, _: &Step, task: usize, environment: &mut Environment) -> bool {
        self.0.init_task(task, environment)
    }

    fn replace_command(&self, own: Option<&[OsString]>, command: &mut Vec<OsString>) {
        self.0.replace_command(own, command);
    }
}

/// The start comes with the job's mounts, if `contain_spank` has some callbacks visit them, and
/// `user_init` with the standard error of the first task.
async fn call(step: &'static Step, phase: Phase) -> Result<(), Fault> {
    let (stderr, is_contained) =
        (step.io.messages.stderr(), step.spec.plugins.iter().any(|it| it.contained));
    let descriptor = match phase {
        Phase::Prepare if is_contained && !namespace::holds_whole_step(step) => {
            namespace::open(step).await.map_err(Refusal::from)?.get(namespaces::Kind::Mount)
        }
        Phase::BeforeTasks => stderr.as_ref().map(AsFd::as_fd),
        _ => None,
    };
    step.prepared.serve(NAME, phase, descriptor.as_slice()).await
}

/// A refusal is the node's fault unless the plugin says otherwise. A crash costs only its step.
fn failure(step: &Step, code: ReturnCode, fault: &Fault) -> Failure {
    let is_refusal = matches!(fault, Fault::Refused(_));
    let remedy = match step.kind {
        Kind::Batch if is_refusal && code != JOB_FAILURE => Some(Remedy::DrainNode),
        // Otherwise the job is requeued, to fail on the next node too.
        Kind::Extern if is_refusal && code == JOB_FAILURE => Some(Remedy::FailJob),
        _ => None,
    };
    let blame = if is_refusal { code } else { ReturnCode::SUCCESS };
    let (cause, status) = (Cause::Plugin, WaitStatus::exited(1));
    Failure { cause, status, fault: blame, remedy, ..Failure::new(code, fault) }
}

fn late_failure(step: &Step, fault: &Fault, sequel: Option<String>) -> Failure {
    let mut sequel = Vec::from_iter(sequel);
    if step.kind == Kind::Batch && !sequel.is_empty() {
        sequel.push("job_manager: exiting abnormally: Slurmd could not execve job".into());
    }
    Failure { sequel, ..failure(step, ReturnCode::EXECVE_FAILED, fault) }
}

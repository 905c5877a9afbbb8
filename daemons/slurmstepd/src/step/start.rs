//! From the specification to running tasks.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use slurmd_link::{StepState, Stream, Variable};
use slurmd_spank::Fault;
use slurmd_wire::ReturnCode;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::commands::notice_time;
use super::{Step, Suspension, TaskShare, batch};
use crate::children::{KILLED, set_group};
use crate::stdio::{OpenError, Plumbing, Relay, follow_resizes};
use crate::task::{Group, TaskProcess};
use crate::waiting::{self, Awaited};

const LOGIN_CLEANUP: Duration = Duration::from_secs(2);

pub struct Running {
    /// Each task's place on this node and its wait status, as they end.
    pub exits: mpsc::UnboundedReceiver<(usize, u32)>,
    pub relay: Option<Relay>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot confine the step: {0}")]
    Confinement(io::Error),
    #[error("error in pam_setup: {0}")]
    Session(io::Error),
    #[error("Failed mpi_g_slurmstepd_prefork: cannot start the PMI server: {0}")]
    Mpi(io::Error),
    #[error("Unable to get user's local environment: {0}")]
    Login(io::Error),
    #[error(transparent)]
    PluginInit(Fault),
    /// With stock's next line for the user.
    #[error("{0}")]
    Plugin(Fault, Option<String>),
    #[error(transparent)]
    Streams(#[from] OpenError),
    #[error("{0}")]
    Srun(io::Error),
    #[error("child fork: {} (task {task})", slurmd_sys::error_text(cause))]
    Fork { task: u32, cause: io::Error },
    #[error("the step was killed before its tasks started")]
    Killed,
}

impl Failure {
    pub fn code(&self) -> ReturnCode {
        match self {
            Self::Streams(_) | Self::Srun(_) => ReturnCode::IO_ERROR,
            Self::Confinement(_) | Self::Login(_) => ReturnCode::SETUP_ENVIRONMENT_ERROR,
            Self::Session(_) | Self::Fork { .. } => ReturnCode::EXECVE_FAILED,
            Self::Mpi(_) => ReturnCode::EXECVE_FAILED,
            Self::PluginInit(Fault::Refused(refusal)) => ReturnCode(refusal.code),
            Self::PluginInit(_) | Self::Plugin(..) => ReturnCode::EXECVE_FAILED,
            Self::Killed => ReturnCode::STEP_NOT_RUNNING,
        }
    }

    /// Stock reports the code as if it were a wait status, and users know the result, 0:53.
    pub fn status(&self) -> u32 {
        match self {
            Self::Killed => KILLED,
            Self::PluginInit(_) | Self::Plugin(..) => 1 << 8,
            _ => self.code().0.cast_unsigned(),
        }
    }
}

impl Step {
    pub(super) async fn start(&'static self) -> Result<Running, Failure> {
        let is_file = |stream: &Stream| matches!(stream, Stream::File(_));
        let mut streams =
            self.spec.tasks.iter().flat_map(|task| [&task.stdin, &task.stdout, &task.stderr]);
        let has_files = streams.any(is_file);
        // srun idles for 10 ms after it has taken a connection, so that had better begin at once.
        // But files are opened in the step's surroundings, and plugins' process would hold the pipes.
        let early = !has_files && self.spec.plugins.is_none();
        let plumbing = if early { Some(self.lay_streams().await?) } else { None };
        let _waiting = waiting::on(Awaited::Setup, "its cgroups, mounts and PAM session");
        self.surroundings.build(&self.spec).await.map_err(Failure::Confinement)?;
        self.surroundings
            .open_session(&self.spec, &self.stepd.settings().hostname)
            .await
            .map_err(Failure::Session)?;
        let _waiting = waiting::on(Awaited::Setup, "its MPI server and X11 display");
        let shares = self.start_mpi().await.map_err(Failure::Mpi)?;
        let display_failure = self.set_up_display().await;
        let login_failure = match self.log_in().await {
            Err(cause) if self.spec.login_failure.is_some() => return Err(Failure::Login(cause)),
            login => login.err(),
        };
        self.start_plugins(&shares).await.map_err(Failure::PluginInit)?;
        let mut plumbing = match plumbing {
            Some(laid) => laid,
            None => self.lay_streams().await?,
        };
        if let Some(complaint) = display_failure {
            self.voice.say(complaint).await;
        }
        if let Some(cause) = login_failure {
            warn!("no login environment for the job's user: {cause}");
            self.voice.say(format!("Unable to get user's local environment ({cause}), running only with passed environment")).await;
        }
        self.claim_clocks(super::clock::Claim::Make).await;
        let exits = self.fork_tasks(&plumbing, &shares).await;
        if has_files {
            // Closing a file waits for its server.
            let streams = std::mem::take(&mut plumbing.streams);
            tokio::task::spawn_blocking(|| drop(streams));
        }
        let exits = exits?;
        let relay = self.stranded_relay.take();
        self.enter(StepState::Running);
        self.launched.set(true);
        self.watch_memory();
        if self.suspension.get() != Suspension::Awake {
            self.send(nix::libc::SIGSTOP, slurmd_link::SignalScope::Everything);
        }
        Ok(Running { exits, relay })
    }

    async fn lay_streams(&'static self) -> Result<Plumbing, Failure> {
        let _waiting = waiting::on(Awaited::Files, "its input and output files to open");
        let mut plumbing =
            Plumbing::lay(&self.stepd.children, &self.spec, &self.surroundings).await?;
        self.stranded_relay.set(self.connect(&mut plumbing).await.map_err(Failure::Srun)?);
        if let Some([_, _, stderr]) = plumbing.streams.first() {
            self.voice.open(stderr.clone());
            self.keep_echoing_log();
        }
        Ok(plumbing)
    }

    async fn log_in(&self) -> io::Result<()> {
        let Some(limit) = self.spec.batch.as_ref().and_then(|batch| batch.login_environment) else {
            return Ok(());
        };
        let _waiting = waiting::on(Awaited::Setup, "the user's login shell");
        let children = &self.stepd.children;
        let login =
            timeout(limit, batch::login_environment(children, &self.spec.user, &self.surroundings))
                .await;
        tokio::select! {
            biased;
            _ = timeout(LOGIN_CLEANUP, children.all_gone()) => {}
            () = children.keep_killing(|| None) => {}
        }
        self.login_environment
            .replace(login.map_err(|_| io::Error::other("the login shell took too long"))??);
        Ok(())
    }

    pub(super) async fn connect(&self, plumbing: &mut Plumbing) -> io::Result<Option<Relay>> {
        let Some(srun) = &self.spec.srun else { return Ok(None) };
        let _waiting = waiting::on(Awaited::Srun, "srun to take its connection");
        let patience = self.stepd.settings().controller.message_timeout;
        if let Some((master, address)) =
            plumbing.terminal.take().zip(self.spec.terminal.and_then(|size| size.resizes))
        {
            spawn_local(follow_resizes(address, master, patience));
        }
        let (sources, sinks) =
            (std::mem::take(&mut plumbing.sources), std::mem::take(&mut plumbing.sinks));
        Relay::start(srun, sources, sinks, self.onlookers.audience.clone(), patience)
            .await
            .map(Some)
    }

    pub(super) fn task_process<'a>(
        &'a self,
        index: usize,
        login_environment: &'a [Variable],
    ) -> TaskProcess<'a> {
        let (step, surroundings, wording) = (&self.spec, &self.surroundings, &self.voice.wording);
        TaskProcess {
            step,
            task: &step.tasks[index],
            index,
            mpi: None,
            plugins: None,
            surroundings,
            login_environment,
            wording,
        }
    }

    /// Without a pause, so that the first task is not reaped, and its group gone, before the last joins.
    /// Tasks that plugins host are held back instead.
    async fn fork_tasks(
        &'static self,
        plumbing: &Plumbing,
        shares: &[TaskShare],
    ) -> Result<mpsc::UnboundedReceiver<(usize, u32)>, Failure> {
        let (exited, exits) = mpsc::unbounded_channel();
        let host = self.init_plugins_as_user().await?;
        self.say_verbosely(|| format!("starting {} tasks", self.spec.tasks.len()));
        let mut leader = None;
        for (index, (task, streams)) in self.spec.tasks.iter().zip(&plumbing.streams).enumerate() {
            let group = Group::of(&self.spec, task, leader);
            let become_task = |child: &_| {
                let login_environment = self.login_environment.borrow();
                let (process, streams) = (
                    TaskProcess {
                        mpi: shares.get(index),
                        ..self.task_process(index, &login_environment)
                    },
                    streams.each_ref().map(AsFd::as_fd),
                );
                match self.voice.stderr().filter(|_| self.spec.container.is_none()) {
                    Some(first_stderr) => process.run(child, streams, first_stderr.as_fd(), group),
                    None => process.hold_place(child, streams),
                }
            };
            let mut spawned = match host {
                Some(host) => {
                    self.fork_in_host(host, (index, leader), streams, shares.get(index)).await?
                }
                None => {
                    let spawned = self.stepd.children.spawn(become_task);
                    spawned.map_err(|cause| Failure::Fork { task: task.id, cause })?
                }
            };
            debug!("task {} ({}) started", task.id, spawned.pid);
            self.say_verbosely(|| {
                format!("task {} ({}) started {}", task.id, spawned.pid, notice_time())
            });
            if self.spec.terminal.is_none() && self.spec.container.is_none() {
                set_group(Some(spawned.pid), Some(*leader.get_or_insert(spawned.pid)));
            }
            if self.spec.stops_for_debugger.is_some() {
                self.stepd.children.expect_stop(spawned.pid);
            }
            self.tasks.send_modify(|tasks| tasks[index].pid = spawned.pid);
            let exited = exited.clone();
            if let Some(meter) = &self.meter {
                meter.borrow_mut().started(index, spawned.pid);
            }
            spawn_local(async move {
                let exit = spawned.exit_with_times().await;
                self.outlast_children(index, exit.status).await;
                self.note_exit(index, exit);
                exited.send((index, exit.status))
            });
        }
        self.release_tasks().await?;
        Ok(exits)
    }
}

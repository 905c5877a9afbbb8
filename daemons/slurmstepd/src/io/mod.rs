//! The tasks' standard streams, sattach, and messages to the job's owner.

mod attach;
mod clients;
mod connection;
mod files;
mod history;
mod input;
mod lines;
pub mod log_echo;
mod messages;
mod pacing;
mod relay;
mod saving;
mod streams;

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use slurmd_link::{Settings, Stream};
use slurmd_net::Trust;
use slurmd_release::Release;
use slurmd_sys::blocking;
use slurmd_wire::ReturnCode;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;
use tracing::error;

pub use self::attach::attach;
use self::clients::{Clients, Phase};
use self::connection::Dialer;
pub use self::files::Opening;
use self::messages::{Messages, Stderr, Wording};
use self::relay::{Destination, Relay};
pub use self::saving::{save_output, write_saved};
use self::streams::Streams;
use crate::lifecycle::{Exits, Failure, LAST_CALL, Notice};
use crate::step::Step;
use crate::waiting::{self, Awaited};

/// How long an output file may take nothing, after its step has ended without it.
const BACKGROUND_WRITE_PATIENCE: Duration = Duration::from_secs(300);
/// The same for an srun that runs. The kernel then goes on alone, unless srun sends more input.
const SRUN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Io {
    pub messages: Messages,
    /// For srun's own standard error, when the first task's may be the file that cannot be written.
    complaints: Messages,
    /// Whether `messages` end up in a file, and whether by way of the relay.
    stderr_route: Route,
    relay: Relay,
    clients: Clients,
    attending: RefCell<JoinSet<()>>,
    /// Until the tasks have them.
    of_tasks: RefCell<Vec<[Arc<File>; 3]>>,
    has_files: bool,
    is_connected: Cell<bool>,
    is_srun_given_up: Cell<bool>,
    /// The step has ended without it, but it runs.
    is_srun_slow: Cell<bool>,
    held_exits: RefCell<Exits>,
    /// Where the output is that srun has not taken.
    pub saved_in: OnceCell<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    NoFile,
    File,
    LabelledFile,
}

/// Each task's three streams, which the slurmstepd closes when this is dropped.
pub struct LentStreams {
    streams: Vec<[Arc<File>; 3]>,
    has_files: bool,
}

impl Deref for LentStreams {
    type Target = [[Arc<File>; 3]];

    fn deref(&self) -> &Self::Target {
        &self.streams
    }
}

impl Drop for LentStreams {
    /// Closing a file waits for its server.
    fn drop(&mut self) {
        if self.has_files {
            let streams = std::mem::take(&mut self.streams);
            spawn_local(blocking::run(|| drop(streams)));
        }
    }
}

impl Io {
    pub fn new(release: Release, settings: &Settings, step: &slurmd_link::Step) -> Self {
        let is_file =
            |stream: &Stream| matches!(stream, Stream::File(_)) && step.terminal.is_none();
        let stderr_route = match step.tasks.first().filter(|task| is_file(&task.stderr)) {
            None => Route::NoFile,
            Some(_) if step.output.label_offset.is_some() => Route::LabelledFile,
            Some(_) => Route::File,
        };
        let wording = Wording::new(release, settings);
        Self {
            messages: Messages::new(wording.clone()),
            complaints: Messages::new(wording),
            stderr_route,
            relay: Relay::default(),
            clients: Clients::default(),
            attending: RefCell::default(),
            of_tasks: RefCell::default(),
            has_files: step
                .tasks
                .iter()
                .flat_map(|it| [&it.stdin, &it.stdout, &it.stderr])
                .any(is_file),
            is_connected: Cell::new(false),
            is_srun_given_up: Cell::new(false),
            is_srun_slow: Cell::new(false),
            held_exits: RefCell::default(),
            saved_in: OnceCell::new(),
        }
    }

    /// Opens the tasks' files, and connects to srun.
    pub async fn open(&'static self, step: &'static Step) -> Result<(), Failure> {
        let _waiting = waiting::on(Awaited::Files, "its input and output files to open");
        let unopened = |cause: &dyn std::fmt::Display| Failure::new(ReturnCode::IO_ERROR, cause);
        let mut streams = Streams::open(step)
            .await
            .map_err(|cause| Failure { cause: slurmd_link::Cause::File, ..unopened(&cause) })?;
        self.of_tasks.replace(std::mem::take(&mut streams.of_tasks));
        if streams
            .sources
            .iter()
            .any(|source| matches!(source.destination, Destination::File { .. }))
        {
            let file = streams.for_complaints(&step.spec).map_err(|cause| unopened(&cause))?;
            self.complaints.open(Stderr { file, is_ours: true });
        }
        let unreached = |cause| Failure { notice: Notice::Nowhere, ..unopened(&cause) };
        self.connect(step, streams).await.map_err(unreached)?;
        if let Some([_, _, stderr]) = self.of_tasks.borrow().first() {
            self.messages.open(Stderr {
                file: Arc::clone(stderr),
                is_ours: self.stderr_route != Route::File,
            });
        }
        Ok(())
    }

    async fn connect(&'static self, step: &'static Step, streams: Streams) -> std::io::Result<()> {
        let Some(srun) = &step.spec.srun else { return Ok(()) };
        let _waiting = waiting::on(Awaited::Srun, "srun to take its connection");
        let dialer = Dialer {
            connector: step.stepd.peers.client.connector(),
            trust: Trust::Client(srun.certificate.as_deref()),
            patience: step.stepd.settings().controller.message_timeout,
            handshake_patience: Duration::MAX,
        };
        if let Some((master, address)) =
            streams.terminal.zip(step.spec.terminal.and_then(|it| it.resizes))
        {
            spawn_local(input::follow_resizes(address, master, dialer));
        }
        self.is_connected.set(true);
        relay::start(self, srun, (streams.sources, streams.sinks), dialer).await
    }

    pub fn lend_streams(&self) -> LentStreams {
        LentStreams { streams: self.of_tasks.take(), has_files: self.has_files }
    }

    /// No tasks: only a way to tell srun's user why there are none.
    pub async fn connect_for_complaint(&'static self, step: &'static Step) {
        let mut streams = Streams::default();
        if step.spec.srun.as_ref().is_some_and(|srun| srun.stdio.is_some())
            && !self.is_connected.get()
            && let Ok(file) = streams.for_complaints(&step.spec)
            && self.connect(step, streams).await.is_ok()
        {
            self.messages.open(Stderr { file, is_ours: true });
        }
    }

    /// For a notice when the first task's standard error is a file that is not open.
    pub async fn reopen_stderr(&'static self, step: &'static Step) {
        if let Some(file) =
            Opening::ForNotice.open(step).await.ok().and_then(|it| it.into_values().next())
        {
            self.messages.open(Stderr { file: Arc::new(file.into()), is_ours: false });
        }
    }

    /// For when the step's processes are gone.
    pub async fn flush_files(&self) {
        let _waiting = waiting::on(Awaited::Files, "its output to be written");
        drop(self.lend_streams());
        self.clients.enter(Phase::Ending);
        match self.stderr_route {
            Route::NoFile => {}
            // Only notices are on their way, and they can follow in the background.
            Route::File => drop(timeout(LAST_CALL, self.messages.close()).await),
            Route::LabelledFile => self.messages.close().await,
        }
        self.relay.to_files.drain().await;
    }

    /// Returns once srun has all the output. If there was none, that is at once.
    pub async fn flush_srun(&self, has_failed: bool) {
        let _waiting = waiting::on(Awaited::Srun, "srun to take its output and exit status");
        self.drain_to_srun().await;
        // srun exits when it hears that a launch has failed.
        if has_failed || !self.clients.history.borrow().is_empty() {
            self.relay.srun.hang_up().await;
        }
    }

    async fn drain_to_srun(&self) {
        if self.stderr_route == Route::NoFile {
            self.messages.close().await;
        }
        self.complaints.close().await;
        self.relay.to_srun.drain().await;
        self.clients.enter(Phase::Over);
    }

    /// It changes when a reader takes something.
    pub fn progress(&self) -> impl PartialEq + use<> {
        (self.relay.srun.progress(), self.relay.file_writes.get())
    }

    pub fn has_srun_lost_output(&self) -> bool {
        self.relay.srun.has_died_stalled()
    }

    /// The srun of a killed step drops its unread output when it hears of the last exit. So a slow
    /// one hears of it only once the step has left. Returns the exits that can go now.
    pub fn hold_for_slow_srun(&self, exits: Exits) -> Option<Exits> {
        if !self.is_srun_slow.get() {
            return Some(exits);
        }
        self.held_exits.borrow_mut().extend(exits);
        None
    }

    pub fn give_srun_up(&self) {
        self.is_srun_given_up.set(true);
    }

    /// Serves the readers that are still making progress when the step has left.
    pub async fn finish(&self, step: &Step) {
        self.clients.enter(Phase::Over);
        let mut attending = self.attending.take();
        let clients = async { while attending.join_next().await.is_some() {} };
        let files = async {
            let mut writes = None;
            while writes.replace(self.relay.file_writes.get()) != writes {
                let written = async {
                    self.messages.written().await;
                    self.relay.to_files.drain().await;
                };
                if !self.has_files || timeout(BACKGROUND_WRITE_PATIENCE, written).await.is_ok() {
                    return;
                }
            }
            error!(
                "an output file has taken nothing for {} s, so output is lost",
                BACKGROUND_WRITE_PATIENCE.as_secs()
            );
        };
        let srun = async {
            let exits = self.held_exits.take();
            if !exits.is_empty() {
                // srun stops waiting for them two seconds later, and would then exit with 0.
                let _ = timeout(step.rest_of_kill_wait(), self.outlast_srun()).await;
                let _ = timeout(LAST_CALL, step.send_exits(exits)).await;
                self.is_srun_slow.set(false);
            }
            self.outlast_srun().await;
        };
        tokio::join!(clients, files, srun);
        self.relay.srun.close().await;
    }

    /// Closing first could reset the connection, which drops output and which srun tells its user of.
    async fn outlast_srun(&self) {
        let patience = match (self.is_srun_slow.get(), self.is_srun_given_up.get()) {
            (true, _) => SRUN_PATIENCE,
            (_, true) => return,
            _ => LAST_CALL,
        };
        let (srun, mut progress) = (&self.relay.srun, None);
        while progress.replace(srun.progress()) != progress
            && timeout(patience, srun.hang_up()).await.is_err()
        {}
    }
}

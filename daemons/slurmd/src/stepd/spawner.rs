//! Starting a burst of stepds as copies of one process, which spares each the loading of the program.
//!
//! Nothing depends on the spawner. A stepd gets its work only once it has said hello, so one that
//! fails to is simply started again, by executing the program.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use slurmd_link::{Payload, Work};
use slurmd_sys::limits::{self, Limit};
use slurmd_sys::{affinity, copies, descriptors, processes};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{Instant, sleep};

use crate::programs::{self, Program, Stamp};

/// Starts that lie closer than this are a burst. A spawner lasts no longer, since its copies share
/// its address layout and its C library.
const BURST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Spawner {
    last_start: Cell<Option<Instant>>,
    current: RefCell<Option<Tenure>>,
}

struct Tenure {
    legacy: Legacy,
    /// Absent once it has failed, so that no other is tried for the rest of its time.
    process: Option<Process>,
    expiry: AbortHandle,
}

struct Process {
    pid: u32,
    requests: OwnedFd,
    status: oneshot::Receiver<u32>,
}

/// What a stepd takes from slurmd, and can change while that runs.
#[derive(PartialEq)]
struct Legacy {
    program: Stamp,
    limits: [Option<Limit>; limits::NAMES.len()],
    cpus: Option<Vec<u64>>,
    nice: Option<i32>,
}

impl Spawner {
    /// Whether a copy should run this work. Site code gets a process with today's libraries.
    pub fn suits(&self, work: &Work) -> bool {
        let now = Instant::now();
        let in_burst = self.last_start.replace(Some(now)).is_some_and(|last| now - last < BURST);
        in_burst
            && match &work.payload {
                Payload::Script(script) => script.plugins.is_none(),
                Payload::Step(step) => step.plugins.is_none() && step.pam.is_none(),
            }
    }

    /// Asks for a stepd that serves `listener`. False if the request could not be made.
    pub fn ask(&'static self, program: &Program, title: &str, listener: BorrowedFd<'_>) -> bool {
        let (legacy, mut current) = (Legacy::now(program), self.current.borrow_mut());
        current.take_if(|tenure| tenure.legacy != legacy);
        let tenure = current.get_or_insert_with(|| {
            let expiry = spawn_local(async {
                sleep(BURST).await;
                self.retire();
            });
            Tenure { legacy, process: Process::start(program).ok(), expiry: expiry.abort_handle() }
        });
        let send = |to: &Process| descriptors::send(&to.requests, title.as_bytes(), Some(listener));
        tenure.process.as_ref().is_some_and(|process| send(process).is_ok())
    }

    /// For when a request has brought no stepd.
    pub fn give_up(&self) {
        if let Some(tenure) = self.current.borrow_mut().as_mut() {
            tenure.process = None;
        }
    }

    /// The next request gets a new spawner.
    pub fn retire(&self) {
        self.current.take();
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.expiry.abort();
    }
}

impl Process {
    fn start(program: &Program) -> io::Result<Self> {
        let (requests, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::io::ioctl_fionbio(&requests, true)?;
        let mut command = program.command();
        command.arg0("stepd-spawner").arg("spawner").arg(" ".repeat(copies::TITLE_ROOM));
        let (child, status) =
            programs::spawn(command.stdout(theirs).stderr(std::process::Stdio::null()))?;
        Ok(Self { pid: child.id(), requests, status })
    }
}

impl Drop for Process {
    /// It ends by itself once it has served what was asked, unless somebody has stopped it.
    fn drop(&mut self) {
        if self.status.try_recv().is_err() {
            let _ = processes::signal(self.pid, nix::libc::SIGCONT);
        }
    }
}

impl Legacy {
    fn now(program: &Program) -> Self {
        Self {
            program: program.stamp(),
            limits: limits::NAMES.map(|name| limits::get(name).ok()),
            cpus: affinity::cpus(0).ok(),
            nice: rustix::process::getpriority_process(None).ok(),
        }
    }
}

//! This process's descendants. As their subreaper it inherits every orphan, so "no child left"
//! means that the whole step is gone.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::Duration;
use std::{io, process};

use slurmd_sys::child::{self, Child, Exit, Reaped};
use slurmd_sys::debugging;
use slurmd_sys::processes::{self, Status};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, oneshot};

pub const SIGKILL: i32 = nix::libc::SIGKILL;

/// The wait status of a process that was killed, and of one whose end we could not learn.
pub const KILLED: u32 = SIGKILL.cast_unsigned();

/// Exits come in bursts, and each look for survivors reads every one of them.
const BURST: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Children {
    awaited: RefCell<HashMap<u32, oneshot::Sender<Exit>>>,
    /// Tasks on their way to the `exec` at which they stop for a debugger.
    due_to_stop: RefCell<HashSet<u32>>,
    exits: Notify,
    /// See [`Children::spawn_resident`].
    resident: Cell<Option<u32>>,
}

pub struct Spawned {
    pub pid: u32,
    status: oneshot::Receiver<Exit>,
}

impl Spawned {
    /// The wait status. Cancel safe, but not to be awaited again once it has returned.
    pub async fn exit(&mut self) -> u32 {
        self.exit_with_times().await.status
    }

    pub async fn exit_with_times(&mut self) -> Exit {
        (&mut self.status).await.unwrap_or(Exit { status: KILLED, ..Exit::default() })
    }
}

impl Children {
    pub fn listen() -> io::Result<Signal> {
        signal(SignalKind::child())
    }

    pub async fn reap_on(&self, mut exits: Signal) {
        while exits.recv().await.is_some() {
            self.reap();
            self.exits.notify_waiters();
        }
    }

    /// Collects the dead, and says whether any child is left.
    fn reap(&self) -> bool {
        loop {
            match child::reap() {
                Reaped::Traced { pid, signal } => self.pass_on(pid, signal),
                Reaped::Exited { pid, exit } => {
                    self.due_to_stop.borrow_mut().remove(&pid);
                    self.resident.set(self.resident.get().filter(|resident| *resident != pid));
                    if let Some(waiter) = self.awaited.borrow_mut().remove(&pid) {
                        let _ = waiter.send(exit);
                    }
                }
                Reaped::AllAlive => return true,
                Reaped::NoChildren => return false,
            }
        }
    }

    pub fn expect_stop(&self, pid: u32) {
        self.due_to_stop.borrow_mut().insert(pid);
    }

    pub fn is_any_due_to_stop(&self) -> bool {
        !self.due_to_stop.borrow().is_empty()
    }

    /// Any program can ask to be traced by its parent, and is then let go.
    fn pass_on(&self, pid: u32, signal: i32) {
        use nix::libc::{SIGSTOP, SIGTRAP};
        let mut due = self.due_to_stop.borrow_mut();
        let _ = match signal {
            SIGTRAP => debugging::pass_on(pid, if due.remove(&pid) { SIGSTOP } else { 0 }, false),
            _ => debugging::pass_on(pid, signal, due.contains(&pid)),
        };
    }

    /// `body` runs in a forked child, under the rules of [`child::fork`].
    pub fn spawn(&self, body: impl FnOnce(&Child) -> i32) -> io::Result<Spawned> {
        child::fork(body).map(|pid| self.watch(pid))
    }

    /// While it lives, it and its descendants are no part of the step: they are neither listed,
    /// signalled nor waited for.
    pub fn spawn_resident(&self, body: impl FnOnce(&Child) -> i32) -> io::Result<Spawned> {
        self.spawn(body).inspect(|spawned| self.resident.set(Some(spawned.pid)))
    }

    /// A process that was left to this one. `None` if it is no child, or has been collected.
    pub fn adopt(&self, pid: u32) -> Option<Spawned> {
        Status::of(pid).filter(|found| found.parent == process::id()).map(|_| self.watch(pid))
    }

    fn watch(&self, pid: u32) -> Spawned {
        let (waiter, status) = oneshot::channel();
        self.awaited.borrow_mut().insert(pid, waiter);
        Spawned { pid, status }
    }

    pub async fn next_exit(&self) {
        self.exits.notified().await;
    }

    pub async fn all_gone(&self) {
        while self.reap() && (self.resident.get().is_none() || !self.alive().is_empty()) {
            self.next_exit().await;
        }
    }

    pub fn alive(&self) -> Vec<Status> {
        self.alive_but(None)
    }

    fn alive_but(&self, spared: Option<u32>) -> Vec<Status> {
        let spared = Vec::from_iter(spared.into_iter().chain(self.resident.get()));
        processes::descendants(process::id(), &spared)
    }

    /// Parents come first, so that a shell is not told of its child's death before its own signal.
    pub fn signal(&self, number: i32, spared: Option<u32>) {
        for process in self.alive_but(spared) {
            let _ = processes::signal(process.pid, number);
        }
    }

    /// Kills, and again after each exit for what was forked meanwhile. Never returns.
    pub async fn keep_killing(&self, spared: impl Fn() -> Option<u32>) {
        loop {
            self.signal(SIGKILL, spared());
            self.next_exit().await;
            tokio::time::sleep(BURST).await;
        }
    }
}

/// Joins the process group of `leader`, or starts one. Parent and child both do it, so that
/// neither has to wait for the other.
pub fn set_group(pid: Option<u32>, leader: Option<u32>) {
    let as_pid = |pid: Option<u32>| rustix::process::Pid::from_raw(pid?.cast_signed());
    let _ = rustix::process::setpgid(as_pid(pid), as_pid(leader));
}

/// A wait status in words.
pub fn describe_status(status: u32) -> String {
    match status & 0x7f {
        0 => format!("exit code {}", status >> 8),
        signal => format!("signal {signal} ({})", processes::signal_text(signal.cast_signed())),
    }
}

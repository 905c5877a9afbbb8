//! This process's descendants. As their subreaper it inherits every orphan, so "no child left"
//! means that all are gone.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;
use std::{io, process};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, oneshot};

use crate::child::{self, Child};
use crate::processes::{self, Status};
use crate::{WaitStatus, debugging};

#[derive(Default)]
pub struct Children {
    awaited: RefCell<HashMap<u32, oneshot::Sender<Exit>>>,
    /// Tasks on their way to the `exec` at which they stop for a debugger.
    due_to_stop: RefCell<HashSet<u32>>,
    exits: Notify,
    /// See [`Children::set_apart`].
    apart: RefCell<Vec<u32>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub status: WaitStatus,
    /// With that of the descendants that it waited for, as is `system_time`.
    pub user_time: Duration,
    pub system_time: Duration,
}

pub struct Spawned {
    pub pid: u32,
    exit: Result<Exit, oneshot::Receiver<Exit>>,
}

impl Spawned {
    /// Cancel safe.
    pub async fn exit(&mut self) -> Exit {
        let exit = match &mut self.exit {
            Ok(known) => *known,
            Err(coming) => {
                coming.await.unwrap_or(Exit { status: WaitStatus::KILLED, ..Exit::default() })
            }
        };
        self.exit = Ok(exit);
        exit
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
    pub fn reap(&self) -> bool {
        let time = |time: libc::timeval| {
            Duration::from_secs(time.tv_sec.cast_unsigned())
                + Duration::from_micros(time.tv_usec.cast_unsigned())
        };
        loop {
            let (mut status, options) = (0, libc::WNOHANG | libc::__WALL);
            // SAFETY: all zeros is a valid `rusage`.
            let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
            // SAFETY: `status` and `usage` outlive the call. nix has no `wait4`.
            let pid = match unsafe { libc::wait4(-1, &raw mut status, options, &raw mut usage) } {
                0 => return true,
                ..0 => return false,
                pid => pid.cast_unsigned(),
            };
            if libc::WIFSTOPPED(status) {
                self.pass_on(pid, libc::WSTOPSIG(status));
                continue;
            }
            self.due_to_stop.borrow_mut().remove(&pid);
            self.apart.borrow_mut().retain(|apart| *apart != pid);
            if let Some(waiter) = self.awaited.borrow_mut().remove(&pid) {
                let (user_time, system_time) = (time(usage.ru_utime), time(usage.ru_stime));
                let status = WaitStatus(status.cast_unsigned());
                let _ = waiter.send(Exit { status, user_time, system_time });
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
        use libc::{SIGSTOP, SIGTRAP};
        let mut due = self.due_to_stop.borrow_mut();
        let _ = match signal {
            SIGTRAP => debugging::pass_on(pid, if due.remove(&pid) { SIGSTOP } else { 0 }, false),
            _ => debugging::pass_on(pid, signal, due.contains(&pid)),
        };
    }

    /// Runs `body` in a copy of this process, which exits with the value that it returns. It has no
    /// runtime, and must not log.
    pub fn spawn(&self, body: impl FnOnce(&Child) -> i32) -> io::Result<Spawned> {
        // SAFETY: this type stays on the runtime's one thread. The only others are the log's and
        // `blocking`'s, which write files, read /proc and look up names, and no child takes their locks.
        unsafe { child::fork(body) }.map(|pid| self.watch(pid))
    }

    /// While that child lives, it and its descendants are neither listed, signalled nor waited for.
    pub fn set_apart(&self, pid: u32) {
        self.apart.borrow_mut().push(pid);
    }

    /// Kills a child that was set apart, with its descendants. Until they have died they count again.
    pub fn dismiss(&self, pid: u32) {
        let mut apart = self.apart.borrow_mut();
        if apart.extract_if(.., |apart| *apart == pid).count() > 0 {
            processes::kill_family(pid);
        }
    }

    /// A process that was left to this one. `None` if it is no child, or has been collected.
    pub fn adopt(&self, pid: u32) -> Option<Spawned> {
        Status::of(pid).filter(|found| found.parent == process::id()).map(|_| self.watch(pid))
    }

    /// A child that has just been started.
    pub fn watch(&self, pid: u32) -> Spawned {
        let (waiter, exit) = oneshot::channel();
        self.awaited.borrow_mut().insert(pid, waiter);
        Spawned { pid, exit: Err(exit) }
    }

    pub async fn next_exit(&self) {
        self.exits.notified().await;
    }

    pub fn are_gone(&self) -> bool {
        !self.reap() || (!self.apart.borrow().is_empty() && self.alive().is_empty())
    }

    pub async fn all_gone(&self) {
        while !self.are_gone() {
            self.next_exit().await;
        }
    }

    /// Parents come first.
    pub fn alive(&self) -> Vec<Status> {
        processes::descendants(process::id(), &self.apart.borrow())
    }

    /// Parents come first, so that a shell is not told of its child's death before its own signal.
    pub fn signal(&self, number: i32) {
        for process in self.alive() {
            let _ = processes::signal(process.pid, number);
        }
    }
}

//! A step's PAM session (`UsePAM`).
//!
//! Modules block, fork, wait for children and change the process that calls them, so the session
//! has a process of its own, the keeper. Each task then takes on what the modules did to it.

use std::io;

use rustix::process::{Gid, Pid};
use rustix::thread::{set_thread_groups, set_thread_res_gid};
use slurmd_link::User;
use slurmd_sys::child::{self, Child};
use slurmd_sys::inheritance::{self, Inheritance};
use slurmd_sys::{pam, processes};

use crate::error::{Context, Error};
use crate::helper::{Helper, Parent};

/// The keeper also closes the session if this is dropped, or if the stepd dies.
pub struct Session {
    keeper: Helper,
    inheritance: Inheritance,
}

impl Session {
    /// Opens a session of the service `slurm`. Call it while the step has no other process.
    ///
    /// Until it returns, the keeper is a child like any other. From then on it is no descendant of
    /// this process, so signals to the step and waits for its end pass it by.
    pub async fn open(user: &User, host: &str) -> Result<Self, Error> {
        let opener = Helper::start(|child, parent| keep(child, parent, user, host))?;
        opener.report().await?;
        let disowning = Disowning::begin().context(|| "detach the PAM session")?;
        opener.proceed();
        let pid = opener.successor().await?;
        processes::exited(opener.pid).await;
        drop(disowning);
        let inheritance = Inheritance::of(pid).context(|| "read the PAM session's limits")?;
        Ok(Self { keeper: opener, inheritance })
    }

    /// Gives a child that is still root the session's limits, priority, umask, login uid and
    /// mounts. It has the session's keyring already.
    pub fn enter(&self, child: &Child) -> Result<(), Error> {
        self.inheritance.take_on(child).context(|| "enter the PAM session")
    }

    /// Waits for the modules, however long they take. The keeper carries on if this is dropped.
    pub async fn close(&self) -> Result<(), Error> {
        self.keeper.proceed();
        self.keeper.report().await.map(drop)
    }
}

/// While it lasts, this process adopts no orphans.
pub struct Disowning(Option<Pid>);

impl Disowning {
    pub fn begin() -> io::Result<Self> {
        let before = rustix::process::child_subreaper()?;
        rustix::process::set_child_subreaper(None)?;
        Ok(Self(before))
    }
}

impl Drop for Disowning {
    fn drop(&mut self) {
        let _ = rustix::process::set_child_subreaper(self.0);
    }
}

fn keep(child: &Child, parent: &Parent, user: &User, host: &str) {
    let mut session = match open_as_stock(child, user, host) {
        Ok(session) => Some(session),
        Err(error) => return parent.report(Err(error)),
    };
    let mut close = || match session.take() {
        Some(session) => session.close().context(|| "close the PAM session").map(|()| None),
        None => Ok(None),
    };
    parent.report(Ok(None));
    if !parent.wait() {
        return drop(close());
    }
    let forked = child::fork(|_| {
        parent.introduce();
        parent.wait();
        parent.report(close());
        0
    });
    match forked.context(|| "detach the PAM session") {
        // Ending this copy would end the keeper's too.
        Ok(_) => std::mem::forget(session),
        Err(error) => parent.report(close().and(Err(error))),
    }
}

/// Modules run as root with the user's groups, as they do under stock.
fn open_as_stock(child: &Child, user: &User, host: &str) -> Result<pam::Session, Error> {
    let opening = || format!("open a PAM session for {}", user.name.display());
    let (keyring, own_group) = (inheritance::session_keyring(), rustix::process::getegid());
    if rustix::process::geteuid().is_root() {
        let groups: Vec<_> = user.groups.iter().copied().map(Gid::from_raw_unchecked).collect();
        set_thread_groups(&groups).context(opening)?;
        set_thread_res_gid(None, Gid::from_raw_unchecked(user.gid), None).context(opening)?;
    }
    let session = pam::Session::open(c"slurm", &user.name, host).context(opening)?;
    let handed_over = set_thread_res_gid(own_group, own_group, own_group)
        .map_err(io::Error::from)
        .and_then(|()| {
            if inheritance::session_keyring() == keyring {
                Ok(())
            } else {
                inheritance::give_keyring_to_parent(child)
            }
        });
    match handed_over.context(|| "pass on the PAM session's keyring") {
        Ok(()) => Ok(session),
        Err(error) => session.close().context(opening).and(Err(error)),
    }
}

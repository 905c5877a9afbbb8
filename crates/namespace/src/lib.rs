//! What a job's processes start inside of: its private mounts and a PAM session.
//!
//! slurmd keeps a [`Site`], which describes each job's [`Namespace`]. The job's extern step has it
//! [`create`]d and [`remove`]d, and the tasks of every step [`join`] it.
//!
//! The asynchronous functions work in a forked child, because a file system, a script or a PAM
//! module can hang. The caller must reap its children, and cancels the work by killing them.

mod creation;
mod error;
mod folder;
mod helper;
mod script;
mod session;
mod site;
mod tree;

use std::os::fd::{AsFd, OwnedFd};

pub use error::Error;
pub use folder::remove as remove_here;
pub use session::{Disowning, Session};
pub use site::{Host, Job, Site};
use slurmd_link::Namespace;
use slurmd_sys::child::Child;

use crate::error::Context;

/// Replaces what an earlier run of the job has left. A failure leaves nothing behind.
pub async fn create(namespace: &Namespace) -> Result<(), Error> {
    helper::run(|child| creation::create(child, namespace).map(|()| None)).await.map(drop)
}

/// Removes as much as it can, whatever fails. It is no error if there is nothing.
pub async fn remove(namespace: &Namespace) -> Result<(), Error> {
    helper::run(|_| folder::remove(namespace).map(|()| None)).await.map(drop)
}

/// A descriptor by which another process can join.
pub async fn open(namespace: &Namespace) -> Result<OwnedFd, Error> {
    let opened =
        helper::run(|_| folder::entrance(&namespace.base, namespace.job).map(Some)).await?;
    opened.ok_or_else(|| Error::new("no descriptor is free for the job's namespace"))
}

/// Moves a child that is still root into the namespace, and to its root folder.
pub fn join(child: &Child, namespace: &Namespace) -> Result<(), Error> {
    join_job(child, &namespace.base, namespace.job)
}

/// As [`join`], for a process that knows only where the namespace is.
pub fn join_job(child: &Child, base: &std::ffi::OsStr, job: u32) -> Result<(), Error> {
    slurmd_sys::mounts::enter(child, folder::entrance(base, job)?.as_fd())
        .context(|| format!("join the namespace of job {job}"))
}

//! Making a job's namespace, in a process that steps into it and out again.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, Uid};
use rustix::io::Errno;
use slurmd_link::Namespace;
use slurmd_sys::child::Child;
use slurmd_sys::{affinity, mounts};

use crate::directory::{self, HOLDER};
use crate::error::{Context, Error};
use crate::{script, tree};

const SHARED_MEMORY: &str = "/dev/shm";

/// Replaces what an earlier run of the job has left. A failure leaves nothing behind.
pub fn create(child: &Child, namespace: &Namespace) -> Result<(), Error> {
    let making = || format!("make {}", directory::path(namespace).display());
    let base = directory::open_base(&namespace.base).context(making)?;
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    let make = || rustix::fs::mkdirat(&base, directory::name(namespace), Mode::RWXU);
    match make() {
        Err(Errno::EXIST) => {
            // The earlier run's failed script is no reason to refuse this one.
            let removed = directory::remove(namespace);
            make().context(making).map_err(|error| removed.err().unwrap_or(error))?;
        }
        made => made.context(making)?,
    }
    mount_private(child, &base, namespace).inspect_err(|_| {
        let _ = directory::erase(&base, namespace);
    })
}

fn mount_private(child: &Child, base: &OwnedFd, namespace: &Namespace) -> Result<(), Error> {
    let path = directory::path(namespace);
    let holder =
        prepare_holder(base, namespace.job).context(|| format!("prepare {}", path.display()))?;
    script::run("InitScript", namespace.before_creation.as_ref())?;

    let own_cpus = affinity::cpus(0).context(|| "read the CPU mask")?;
    let mut other_cpus = (0..affinity::MOST_CPUS).filter(|cpu| affinity::move_to(*cpu).is_ok());
    let held = loop {
        // Only now can anything join, so nothing ever sees it half made.
        match mounts::bind(make(child, namespace)?.as_fd(), &mounts::path_of(holder.as_fd())) {
            // The kernel mounts only a namespace whose number is above ours, and Linux 6.18 has
            // each CPU number its own. The CPU that made ours is certain to be further on.
            Err(error)
                if error.kind() == io::ErrorKind::InvalidInput && other_cpus.next().is_some() => {}
            held => break held,
        }
    };
    held.context(|| format!("mount the namespace on {}", path.join(HOLDER).display()))?;
    affinity::set_cpus(0, &own_cpus).context(|| "restore the CPU mask")?;
    script::run("CloneNSScript", namespace.after_creation.as_ref())
}

fn make(child: &Child, namespace: &Namespace) -> Result<OwnedFd, Error> {
    let host = mounts::current_namespace().context(|| "open the host's mount namespace")?;
    let made = mounts::leave_for_copy(child, namespace.shared)
        .context(|| "make a mount namespace")
        .and_then(|()| mount_private_directories(namespace))
        .and_then(|()| mounts::current_namespace().context(|| "open the new mount namespace"));
    mounts::enter(child, host.as_fd()).context(|| "return to the host's mount namespace")?;
    made
}

/// The kernel mounts a namespace only where the mount cannot propagate.
fn prepare_holder(base: &OwnedFd, job: u32) -> io::Result<OwnedFd> {
    let beneath = directory::open(base, job)?;
    mounts::bind(beneath.as_fd(), &mounts::path_of(beneath.as_fd()))?;
    let directory = directory::open(base, job)?;
    mounts::make_private(directory.as_fd())?;
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(directory, HOLDER, flags, Mode::RWXU)?)
}

/// Opens everything anew, since a descriptor stays in the namespace where it was opened.
fn mount_private_directories(namespace: &Namespace) -> Result<(), Error> {
    let making =
        || format!("make the scratch directory in {}", directory::path(namespace).display());
    let base = directory::open_base(&namespace.base).context(making)?;
    let scratch = directory::open(&base, namespace.job)
        .and_then(|job| {
            users_directory(
                &job,
                directory::scratch_name(namespace.job).as_bytes(),
                namespace.owner,
            )
        })
        .context(making)?;
    for target in namespace.private.iter().map(Path::new) {
        let mounting = || format!("mount a private {}", target.display());
        let target = directory::absolute(target).context(mounting)?;
        let mounted = if target == Path::new(SHARED_MEMORY) {
            mounts::mount_tmpfs(target)
        } else if namespace.scratch_is_tmp {
            mounts::bind(scratch.as_fd(), target)
        } else {
            let bytes = target.as_os_str().as_bytes().iter();
            let name: Vec<u8> = bytes.map(|&byte| if byte == b'/' { b'_' } else { byte }).collect();
            users_directory(&scratch, &name, namespace.owner)
                .and_then(|source| mounts::bind(source.as_fd(), target))
        };
        mounted.context(mounting)?;
    }
    // These copies would keep other jobs' storage in use for as long as this job runs.
    for job in directory::jobs(&base).unwrap_or_default() {
        let _ = mounts::detach(base.as_fd(), job.to_string().as_ref());
    }
    Ok(())
}

/// InitScript may have made the directory already, or mounted something there.
fn users_directory(parent: &OwnedFd, name: &[u8], owner: u32) -> io::Result<OwnedFd> {
    match rustix::fs::mkdirat(parent, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let directory = tree::open_directory(parent, name)?;
    rustix::fs::fchown(&directory, Some(Uid::from_raw_unchecked(owner)), None)?;
    Ok(directory)
}

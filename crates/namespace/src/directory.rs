//! A job's directory, laid out as stock does it so that either can take over from the other.
//!
//! ```text
//! <base>/<job>/            root's, and a private mount of itself
//! <base>/<job>/.ns         the namespace is mounted here, which keeps it alive
//! <base>/<job>/.<job>/     the scratch directory
//! <base>/<job>/.<job>/_tmp the job's /tmp, and so on for the other private directories
//! ```

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use slurmd_link::Namespace;
use slurmd_sys::mounts;

use crate::error::{Context, Error};
use crate::{script, tree};

pub(crate) const HOLDER: &str = ".ns";

pub(crate) fn name(namespace: &Namespace) -> OsString {
    namespace.job.to_string().into()
}

pub(crate) fn scratch_name(job: u32) -> String {
    format!(".{job}")
}

pub(crate) fn path(namespace: &Namespace) -> PathBuf {
    Path::new(&namespace.base).join(name(namespace))
}

/// The administrator's path, which may have links in it.
pub(crate) fn open_base(base: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(
        absolute(base.as_ref())?,
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

/// A relative path of job_container.conf would depend on where the daemon was started.
pub(crate) fn absolute(path: &Path) -> io::Result<&Path> {
    if path.is_absolute() { Ok(path) } else { Err(io::Error::other("not an absolute path")) }
}

/// Refuses what a user has put there, as anyone can if the base is a public scratch directory.
pub(crate) fn open(base: &OwnedFd, job: u32) -> io::Result<OwnedFd> {
    let directory = tree::open_directory(base, job.to_string())?;
    match rustix::fs::fstat(&directory)?.st_uid {
        owner if owner == rustix::process::geteuid().as_raw() => Ok(directory),
        owner => Err(io::Error::other(format!("it belongs to user {owner}"))),
    }
}

/// The jobs that have a directory in `base`.
pub(crate) fn jobs(base: &OwnedFd) -> io::Result<Vec<u32>> {
    let number = |name: &str| name.parse().ok().filter(|job: &u32| job.to_string() == name);
    let mut jobs = Vec::new();
    for entry in rustix::fs::Dir::read_from(base)? {
        jobs.extend(entry?.file_name().to_str().ok().and_then(number));
    }
    jobs.retain(|&job| open(base, job).is_ok());
    Ok(jobs)
}

/// A descriptor by which a process can enter.
pub fn open_namespace(base: &std::ffi::OsStr, job: u32) -> Result<OwnedFd, Error> {
    let attempt = || -> io::Result<OwnedFd> {
        let directory = open(&open_base(base)?, job)?;
        Ok(rustix::fs::openat(
            directory,
            HOLDER,
            OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    };
    attempt().context(|| format!("open the job's namespace, {}/{job}/{HOLDER}", base.display()))
}

/// Removes as much as it can, whatever fails. It is no error if there is nothing.
pub fn remove(namespace: &Namespace) -> Result<(), Error> {
    let removing = || format!("remove {}", path(namespace).display());
    let found =
        open_base(&namespace.base).and_then(|base| open(&base, namespace.job).map(|_| base));
    let base = match found {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        found => found.context(removing)?,
    };
    let epilog = script::run("CloneNSEpilog", namespace.before_removal.as_ref());
    erase(&base, namespace).context(removing).and(epilog)
}

/// Takes with it the namespace's own mount, and any that a script has added.
pub(crate) fn erase(base: &OwnedFd, namespace: &Namespace) -> io::Result<()> {
    let name = name(namespace);
    mounts::detach(base.as_fd(), &name)?;
    let directory = open(base, namespace.job)?;
    let emptied = tree::empty(directory);
    match rustix::fs::unlinkat(base, &name, rustix::fs::AtFlags::REMOVEDIR) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => emptied.and(Err(error.into())),
    }
}

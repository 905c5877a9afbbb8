//! Resource limits, by the names that follow `RLIMIT_`.

use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

pub const NAMES: [&str; 10] =
    ["CPU", "FSIZE", "DATA", "STACK", "CORE", "RSS", "NPROC", "NOFILE", "MEMLOCK", "AS"];

fn resource(name: &str) -> io::Result<Resource> {
    use Resource::*;
    let resources = [
        RLIMIT_CPU,
        RLIMIT_FSIZE,
        RLIMIT_DATA,
        RLIMIT_STACK,
        RLIMIT_CORE,
        RLIMIT_RSS,
        RLIMIT_NPROC,
        RLIMIT_NOFILE,
        RLIMIT_MEMLOCK,
        RLIMIT_AS,
    ];
    let found = NAMES.into_iter().zip(resources).find(|(known, _)| *known == name);
    found.map(|(_, resource)| resource).ok_or_else(|| io::Error::other("no such resource"))
}

pub fn get(name: &str) -> io::Result<Limit> {
    let (soft, hard) = getrlimit(resource(name)?)?;
    Ok(Limit { soft, hard })
}

pub fn set(name: &str, limit: Limit) -> io::Result<()> {
    Ok(setrlimit(resource(name)?, limit.soft, limit.hard)?)
}

/// Raises the soft limit as far as the hard one allows.
pub fn maximise(name: &str) -> io::Result<()> {
    let Limit { hard, .. } = get(name)?;
    set(name, Limit { soft: hard, hard })
}

/// Another process's.
pub fn of(pid: u32, name: &str) -> io::Result<Limit> {
    let (pid, resource) = (pid.cast_signed(), resource(name)? as _);
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one `rlimit`, which outlives the call.
    crate::checked(unsafe { libc::prlimit(pid, resource, std::ptr::null(), &raw mut old) })?;
    Ok(Limit { soft: old.rlim_cur, hard: old.rlim_max })
}

/// Brings another process's soft and hard limit down to `value`, unless the hard one is there.
pub fn lower_for(pid: u32, name: &str, value: u64) -> io::Result<()> {
    if of(pid, name)?.hard <= value {
        return Ok(());
    }
    let (pid, resource) = (pid.cast_signed(), resource(name)? as _);
    let new = libc::rlimit { rlim_cur: value, rlim_max: value };
    // SAFETY: the kernel reads one `rlimit`, which outlives the call.
    crate::checked(unsafe { libc::prlimit(pid, resource, &raw const new, std::ptr::null_mut()) })
}

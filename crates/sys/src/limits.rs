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

//! Resource limits, by the names that follow `RLIMIT_`.

use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

fn resource(name: &str) -> io::Result<Resource> {
    Ok(match name {
        "AS" => Resource::RLIMIT_AS,
        "CORE" => Resource::RLIMIT_CORE,
        "CPU" => Resource::RLIMIT_CPU,
        "DATA" => Resource::RLIMIT_DATA,
        "FSIZE" => Resource::RLIMIT_FSIZE,
        "MEMLOCK" => Resource::RLIMIT_MEMLOCK,
        "NOFILE" => Resource::RLIMIT_NOFILE,
        "NPROC" => Resource::RLIMIT_NPROC,
        "RSS" => Resource::RLIMIT_RSS,
        "STACK" => Resource::RLIMIT_STACK,
        _ => return Err(io::Error::other("no such resource")),
    })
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

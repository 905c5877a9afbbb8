use std::io;
use std::path::PathBuf;

use slurmd_sys::error_text;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {}", path.display(), error_text(cause))]
    File { action: String, path: PathBuf, cause: io::Error },
    /// The configuration asks for what this machine cannot give.
    #[error("{setting} cannot be applied: {reason}")]
    Unusable { setting: &'static str, reason: String },
    #[error("systemd did not make {unit}: {reason}; IgnoreSystemdOnFailure=yes does without it")]
    Systemd { unit: String, reason: String },
    #[error("the cgroup for jobs is gone, and cannot be made again: {0}")]
    HomeLost(String),
    #[error("a job's memory can only be lowered, not raised from {old} to {new} MiB")]
    MemoryRaised { old: u64, new: u64 },
}

impl Error {
    pub(crate) fn is(&self, errno: i32) -> bool {
        matches!(self, Self::File { cause, .. } if cause.raw_os_error() == Some(errno))
    }
}

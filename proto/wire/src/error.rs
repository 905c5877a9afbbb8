//! Why bytes could not be decoded.

use crate::codec::LIST_BYTES;
use crate::{MsgType, Version};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "protocol version {0:#06x} is not one that this build reads (Slurm {oldest} to {newest})",
        oldest = Version::OLDEST,
        newest = Version::NEWEST_SERVED
    )]
    UnknownVersion(u16),
    #[error("unknown message type {}", .0.0)]
    UnknownType(MsgType),
    #[error("{msg_type} is not supported in the protocol of Slurm {version}")]
    TypeNotInVersion { msg_type: MsgType, version: Version },
    /// `field` is a dotted path, and `offset` counts from the start of the decoded bytes.
    #[error("{field} at byte {offset}: {problem}")]
    Malformed { field: String, offset: usize, problem: Problem },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("needs {needed} bytes, but {left} are left")]
    Truncated { needed: usize, left: usize },
    #[error("{0} bytes are left over")]
    LeftOver(usize),
    #[error("is {found}, but must be {expected}")]
    Mismatch { expected: u64, found: u64 },
    #[error("has {count} items; the limit is {limit}")]
    TooMany { count: usize, limit: usize },
    #[error("the message's lists would take more than {} MiB", LIST_BYTES >> 20)]
    ListsTooLarge,
    #[error("has the unsupported value {0}")]
    Unsupported(u64),
    #[error("{0}")]
    Invalid(&'static str),
}

impl Error {
    /// Puts `name` in front of the path of the field that failed.
    pub(crate) fn within(mut self, name: &str) -> Self {
        if let Self::Malformed { field, .. } = &mut self {
            if !field.is_empty() {
                field.insert(0, '.');
            }
            field.insert_str(0, name);
        }
        self
    }
}

//! The PMIx server of a step.
//!
//! libpmix talks to the tasks. It starts threads and works on the user's files, so it lives in a
//! process of its own, the [`host`], which runs as the job's user. The [`Server`] stays in the
//! slurmstepd, on the caller's `LocalSet`, and carries the host's fences and fetches to the step's
//! other nodes in stock's messages.

pub mod channel;
mod fence;
mod fetch;
mod group;
pub mod host;
mod library;
mod network;
mod server;
mod spool;

pub use network::message;
pub use server::{Event, Server, Start};
pub use spool::remove_leftovers;

use serde::{Deserialize, Serialize};

/// A result in PMIx's numbers, which are the same in every version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status(i32);

impl Status {
    const SUCCESS: Self = Self(0);
    const TIMEOUT: Self = Self(-24);
    const UNREACHABLE: Self = Self(-25);
    const NOT_FOUND: Self = Self(-46);
    const NOT_SUPPORTED: Self = Self(-47);
}

/// A rank, or all ranks, of a namespace. A step is one namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    namespace: String,
    rank: u32,
}

impl Process {
    const ALL_RANKS: u32 = u32::MAX - 1;
}

//! The process that writes one file from sbcast or `srun --bcast`, as the job's user.
//!
//! slurmd checks each block and passes it on in the [`protocol`]. [`write`] is the other end, and
//! [`parent`] is the mode of slurmstepd that forks a process for it.

#![forbid(unsafe_code)]

mod block;
mod destination;
pub mod parent;
mod partial;
pub mod protocol;
mod writer;

pub use block::Block;
pub use destination::library_directory;
pub use partial::Partial;
pub use writer::write;

//! What every other layer stands on.

pub mod atomic;
pub mod binary;
pub mod blocking;
pub mod cli;
mod control;
mod error;
pub mod handover;
pub mod log;
pub mod names;
pub mod programs;
pub mod recorder;
pub mod runtime;
mod store;
pub mod systemd;
pub mod waits;
pub mod words;

pub use self::control::Control;
pub use self::error::{Fatal, LaunchFailure, OrFatal};
pub use self::store::Store;

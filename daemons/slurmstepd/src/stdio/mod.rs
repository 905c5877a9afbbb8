//! The tasks' standard streams: where each leads, and the copying for those that pass through us.

mod audience;
mod files;
mod lines;
mod pacing;
mod plumbing;
mod relay;

pub use audience::{Audience, Phase, Seat};
pub use files::OpenError;
pub use plumbing::Plumbing;
pub use relay::{Relay, follow_resizes};

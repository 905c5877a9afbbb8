//! `slurmd --status`: what the daemon knows of itself and its jobs, and the command that shows it.

mod client;
pub mod history;
mod probe;
mod report;
mod socket;
mod standing;
mod survey;
mod timeline;
mod view;
pub mod waits;

pub use self::client::run;
pub use self::report::{Awaited, JobStage};
pub use self::socket::Desk;
pub use self::standing::stage;
pub use self::timeline::Timelines;

//! `slurmd --status`: what the daemon knows of itself and its jobs, and the command that shows it.

mod client;
mod probe;
mod report;
mod socket;
mod standing;
mod survey;
mod view;

pub use self::client::run;
pub use self::socket::StatusSockets;

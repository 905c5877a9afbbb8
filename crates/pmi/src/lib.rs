//! The PMI server of a step, and the messages between the servers of its nodes.
//!
//! A [`Courier`] hands a message to another node's slurmd, which [`deliver`]s it to the step's
//! [`Mailbox`] there. Any of the three may be stock's. Everything runs on the caller's `LocalSet`.

#![forbid(unsafe_code)]

mod courier;
mod mailbox;
pub mod server;

pub use courier::{Courier, Undelivered};
pub use mailbox::{DeliveryError, Mailbox, MailboxName, Protocol, deliver};

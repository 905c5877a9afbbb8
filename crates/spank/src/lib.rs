//! The host of SPANK plugins. `docs/spank.md` says what a plugin sees.
//!
//! Plugins block, crash, wait for children and change the process that calls them, so they get a
//! process of their own. Inside it, a [`Stack`] calls them and a [`Line`] leads to the daemon. The
//! daemon's end is a [`Host`].

#![allow(unsafe_code)]

mod callback;
mod environment;
mod exports;
mod host;
mod imports;
mod items;
mod library;
mod libslurm;
mod line;
mod linker;
mod log;
mod modes;
mod options;
mod packet;
mod stack;
mod state;
mod strings;

pub use callback::Callback;
pub use environment::{Change, carries_option};
pub use host::{Ends, Fault, Host};
pub use line::Line;
pub use log::{log_error, show_errors};
pub use modes::{Abilities, Mode, Verdict, introduce_node, run_helper, run_script};
pub use packet::{Note, Refusal, exit_request};
pub use stack::Stack;

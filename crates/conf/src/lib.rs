//! slurm.conf, its sibling files and host lists.
//!
//! [`Config::load`] gives typed settings and the node table. [`Config::unsupported`] then names
//! the settings that the daemons cannot honour on a given node.

mod config;
mod diagnostic;
mod gres;
mod hash;
mod hostlist;
mod keys;
mod nodes;
mod plugstack;
mod reader;
mod settings;
mod syntax;
mod unsupported;

pub use config::*;
pub use diagnostic::{Error, Located, Location, Warning};
pub use hostlist::{HostList, HostListError};
pub use nodes::{Hardware, Node, NodeTable, Specialization};
pub use unsupported::{Finding, Severity};

//! The hash suites of both protocols, and the payload that binds a Slurm message to its token.

mod binding;
mod suite;

pub use binding::{Binding, BindingError};
pub use suite::{DIGEST_LEN, Suite, digest};

//! The hash suites of both protocols, and the payload that ties a Slurm message to its token.

mod coverage;
mod suite;

pub use coverage::{Coverage, CoverageError};
pub use suite::{DIGEST_LEN, Suite, digest};

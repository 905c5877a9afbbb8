//! The one gate for trust. Only an [`Authenticator`] can make a [`Sender`] or a
//! [`VerifiedCredential`].

mod authenticator;
mod backend;
mod broadcast;
mod credential;
mod error;
mod introduction;
mod issue;
mod message;
mod munge;
mod ration;
mod replay;
mod sack;
mod slurm;
#[cfg(feature = "testing")]
pub mod testing;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use authenticator::{Authenticator, Reader, Settings};
pub use backend::Backend;
pub use broadcast::VerifiedBroadcast;
pub use credential::VerifiedCredential;
pub use error::{AuthError, CredentialError, SelfTestError, TokenError};
pub use issue::IssueError;
pub use message::Sender;
pub use ration::{Ration, Rations};
pub use sack::{SackRefusal, SackServer};
pub use slurm::{KeyError, KeyFiles, Keys, Signer};
pub use slurmd_hash::Suite;

/// The uid and gid by which Slurm means "not set", and which it therefore refuses.
const NOBODY: u32 = 99;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

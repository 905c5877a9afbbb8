//! What differs between ways of making tokens. The rules of trust above it are shared.

use std::path::PathBuf;
use std::time::Duration;

use slurmd_wire::AuthBlock;
use tokio::sync::Semaphore;

use crate::munge::Munge;
use crate::{Reader, TokenError};

/// `AuthType` and its part of `AuthInfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backend {
    Munge {
        socket: PathBuf,
        /// The life of our tokens. `None` leaves it to munged.
        ttl: Option<Duration>,
    },
}

impl Backend {
    pub const DEFAULT_MUNGE_SOCKET: &str = "/run/munge/munge.socket.2";

    pub(crate) fn plugin_id(&self) -> u32 {
        match self {
            Self::Munge { .. } => AuthBlock::MUNGE,
        }
    }

    pub(crate) async fn seal(
        &self,
        reader: Reader,
        payload: &[u8],
        timeout: Duration,
        turns: &Semaphore,
    ) -> Result<Vec<u8>, TokenError> {
        match self {
            Self::Munge { socket, ttl } => {
                Munge { socket, ttl: *ttl, timeout, turns }.seal(reader, payload).await
            }
        }
    }

    pub(crate) async fn open(
        &self,
        token: &[u8],
        timeout: Duration,
        turns: &Semaphore,
    ) -> Result<Opened, TokenError> {
        match self {
            Self::Munge { socket, ttl } => {
                Munge { socket, ttl: *ttl, timeout, turns }.open(token).await
            }
        }
    }
}

impl Default for Backend {
    fn default() -> Self {
        Self::Munge { socket: Self::DEFAULT_MUNGE_SOCKET.into(), ttl: None }
    }
}

/// Equal for all spellings of one token, and for no two tokens.
pub(crate) type TokenId = [u8; slurmd_hash::DIGEST_LEN];

/// A genuine token that is meant for us and has not expired. Times are Unix seconds.
pub(crate) struct Opened {
    pub id: TokenId,
    pub uid: u32,
    pub gid: u32,
    pub payload: Vec<u8>,
    pub opened_at: u64,
    /// The last second in which the token is good.
    pub expires_at: u64,
    /// Some process on this host opened it before.
    pub seen_on_host: bool,
}

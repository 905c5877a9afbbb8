//! What differs between ways of making tokens. The rules of trust above it are shared.

use std::path::PathBuf;
use std::time::Duration;

use slurmd_wire::AuthBlock;
use slurmd_wire::token::{Claims, Context};
use tokio::sync::Semaphore;

use crate::munge::Munge;
use crate::sack::Sack;
use crate::{Reader, Signer, TokenError};

/// `AuthType` or `CredType`, and its part of `AuthInfo`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backend {
    Munge {
        socket: PathBuf,
        /// The life of our tokens. `None` leaves it to munged.
        ttl: Option<Duration>,
    },
    /// auth/slurm, for a daemon that holds the key.
    Slurm(Signer),
    /// auth/slurm, through the first of these SACK sockets that is served.
    Sack(Vec<PathBuf>),
}

impl Backend {
    pub const DEFAULT_MUNGE_SOCKET: &str = "/run/munge/munge.socket.2";

    pub(crate) fn plugin_id(&self) -> u32 {
        match self {
            Self::Munge { .. } => AuthBlock::MUNGE,
            Self::Slurm(_) | Self::Sack(_) => AuthBlock::SLURM,
        }
    }

    pub(crate) fn signer(&self) -> Option<&Signer> {
        if let Self::Slurm(signer) = self { Some(signer) } else { None }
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
            Self::Slurm(signer) => Ok(signer.seal(reader, payload)),
            Self::Sack(sockets) => Sack { sockets, timeout, turns }.seal(reader, payload).await,
        }
    }

    pub(crate) async fn open(
        &self,
        token: &[u8],
        purpose: Purpose,
        timeout: Duration,
        turns: &Semaphore,
    ) -> Result<Opened, TokenError> {
        match self {
            Self::Munge { socket, ttl } => {
                Munge { socket, ttl: *ttl, timeout, turns }.open(token).await
            }
            Self::Slurm(signer) => purpose.admit(signer.open(token)?),
            Self::Sack(sockets) => {
                purpose.admit(Sack { sockets, timeout, turns }.open(token).await?)
            }
        }
    }
}

impl Default for Backend {
    fn default() -> Self {
        Self::Munge { socket: Self::DEFAULT_MUNGE_SOCKET.into(), ttl: None }
    }
}

/// What a token is presented as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Message,
    Launch,
    Addresses,
    Broadcast,
}

impl Purpose {
    /// Any user can have a message's token made, so none may pass for a credential. And a
    /// credential names its user, so none may pass for that user's message.
    pub(crate) fn check(self, claims: &Claims) -> Result<(), TokenError> {
        match (self, claims.context) {
            (Self::Message, Context::Auth | Context::Sack)
            | (Self::Launch, Context::Launch)
            | (Self::Addresses, Context::Net)
            | (Self::Broadcast, Context::Sbcast) => Ok(()),
            _ => Err(TokenError::OtherPurpose),
        }
    }

    fn admit(self, mut claims: Claims) -> Result<Opened, TokenError> {
        self.check(&claims)?;
        Ok(Opened {
            id: TokenId::default(),
            uid: claims.uid,
            gid: claims.gid,
            payload: std::mem::take(&mut claims.payload),
            opened_at: crate::slurm::now(),
            expires_at: claims.expires,
            seen_on_host: false,
            claims: Some(Box::new(claims)),
        })
    }
}

/// Equal for all spellings of one MUNGE token, and for no two of them.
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
    /// The rest of a token that Slurm's key has signed.
    pub claims: Option<Box<Claims>>,
}

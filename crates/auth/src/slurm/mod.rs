//! Making and opening tokens with Slurm's own key.

mod keys;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hmac::Mac;
use nix::unistd::{getgid, getuid};
use slurmd_wire::token::{self, ALGORITHM, ANY_READER, Claims, Token};
use slurmd_wire::{Problem, Version};

pub use self::keys::{KeyError, KeyFiles, Keys};
use crate::{Reader, TokenError};

const DEFAULT_TTL: Duration = Duration::from_secs(60);

/// The keys, and what goes into each token that they sign.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signer {
    pub keys: Arc<Keys>,
    pub ttl: Option<Duration>,
    pub cluster: Option<String>,
    /// The controller records it as the host that a job was submitted from.
    pub host: String,
    /// `use_client_ids`.
    pub describes_users: bool,
}

impl Signer {
    pub(crate) fn seal(&self, reader: Reader, payload: &[u8]) -> Vec<u8> {
        let (uid, gid, payload) = (getuid().as_raw(), getgid().as_raw(), payload.to_vec());
        self.sign(Claims { uid, gid, payload, reader: reader.number(), ..self.blank_claims() })
    }

    pub(crate) fn blank_claims(&self) -> Claims {
        self.claims_at(now())
    }

    pub(crate) fn claims_at(&self, issued: u64) -> Claims {
        Claims {
            issued,
            expires: issued + self.ttl.unwrap_or(DEFAULT_TTL).as_secs(),
            protocol: Version::NEWEST.to_wire(),
            cluster: self.cluster.clone(),
            host: self.host.clone(),
            ..Claims::default()
        }
    }

    pub(crate) fn sign(&self, claims: Claims) -> Vec<u8> {
        let key = self.keys.default_key();
        token::encode(key.id.as_deref(), &claims, |signed| {
            key.mac(signed).finalize().into_bytes().to_vec()
        })
    }

    pub(crate) fn open(&self, token: &[u8]) -> Result<Claims, TokenError> {
        self.open_for(getuid().as_raw(), token)
    }

    /// The claims are not even parsed until the signature has passed.
    pub(crate) fn open_for(&self, reader: u32, token: &[u8]) -> Result<Claims, TokenError> {
        let token = split(token)?;
        let header = token.header()?;
        if !header.algorithm.eq_ignore_ascii_case(ALGORITHM) {
            return Err(TokenError::Malformed(format!("it is not signed with {ALGORITHM}")));
        }
        let key = self.keys.find(header.key_id.as_deref())?;
        // In constant time, and only at full length.
        (key.mac(token.signed).verify_slice(&token.signature()?))
            .map_err(|_| TokenError::OtherSlurmKey(self.keys.file().into()))?;
        let now = now();
        if let Some(since) = key.expired_since(now) {
            return Err(TokenError::KeyExpired { id: key.id.clone().unwrap_or_default(), since });
        }
        let claims = token.claims()?;
        let ttl = claims.expires.saturating_sub(claims.issued);
        let seconds = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let skew = now.abs_diff(claims.issued);
        if claims.expires < now {
            Err(TokenError::Expired { age: seconds(skew), ttl: seconds(ttl) })
        } else if claims.issued > now && skew > ttl {
            Err(TokenError::Rewound { ahead: seconds(skew) })
        } else if ![ANY_READER, reader].contains(&claims.reader) {
            Err(TokenError::WrongReader)
        } else {
            Ok(claims)
        }
    }
}

impl Reader {
    pub(crate) fn number(self) -> u32 {
        match self {
            Self::Any => ANY_READER,
            Self::Uid(uid) => uid,
        }
    }
}

impl From<Problem> for TokenError {
    fn from(problem: Problem) -> Self {
        Self::Malformed(problem.to_string())
    }
}

pub(crate) fn split(token: &[u8]) -> Result<Token<'_>, TokenError> {
    let other = "it is not in the form of auth/slurm and cred/slurm";
    Token::split(token).ok_or_else(|| TokenError::Malformed(other.into()))
}

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

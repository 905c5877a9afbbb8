//! The fixed header that comes before every body, on a socket or in a file.

use std::io;
use std::ops::RangeInclusive;

use slurmd_hash::{DIGEST_LEN, Suite, digest};

/// The link versions that this build speaks. The range only ever grows.
pub const VERSIONS: RangeInclusive<u16> = 1..=1;

pub(crate) const HEADER_LEN: usize = 16 + DIGEST_LEN;
const MAGIC: [u8; 4] = *b"SDRS";

/// Room for the largest batch script that Slurm allows, with its environment.
const MAX_BODY_LEN: u32 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The bytes are not what their writer wrote.
    #[error("damaged: {0}")]
    Damaged(&'static str),
    /// The bytes are whole, but come from a build that knows more than this one.
    #[error("unsupported: {0}")]
    Unsupported(String),
    #[error("no link in common: this side has {ours}, the other {theirs}")]
    NothingShared { ours: String, theirs: String },
}

/// What a frame can carry: one of several kinds of body.
pub trait Framed: Sized {
    fn to_body(&self) -> Result<(u16, Vec<u8>), Error>;
    fn from_body(kind: u16, body: &[u8]) -> Result<Self, Error>;
}

pub(crate) struct Header {
    pub version: u16,
    suite: u8,
    pub kind: u16,
    pub body_len: u32,
    digest: [u8; DIGEST_LEN],
}

/// A whole frame. Only a hello has no suite, since none is agreed yet.
pub(crate) fn seal(
    version: u16,
    suite: Option<Suite>,
    kind: u16,
    body: &[u8],
) -> Result<Vec<u8>, Error> {
    let body_len = u32::try_from(body.len())
        .ok()
        .filter(|len| *len <= MAX_BODY_LEN)
        .ok_or_else(|| Error::Unsupported(format!("a body of {} bytes", body.len())))?;
    let digest = suite.map_or([0; DIGEST_LEN], |suite| digest(suite, kind, body));
    let suite = suite.map_or(0, Suite::id);
    let parts: [&[u8]; 8] = [
        &MAGIC,
        &version.to_be_bytes(),
        &[suite, 0],
        &kind.to_be_bytes(),
        &[0, 0],
        &body_len.to_be_bytes(),
        &digest,
        body,
    ];
    Ok(parts.concat())
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER_LEN]) -> Result<Self, Error> {
        let [m0, m1, m2, m3, v0, v1, suite, _, k0, k1, _, _, l0, l1, l2, l3, digest @ ..] = *bytes;
        if [m0, m1, m2, m3] != MAGIC {
            return Err(Error::Damaged("wrong magic number"));
        }
        let body_len = u32::from_be_bytes([l0, l1, l2, l3]);
        if body_len > MAX_BODY_LEN {
            return Err(Error::Damaged("impossible length"));
        }
        Ok(Self {
            version: u16::from_be_bytes([v0, v1]),
            suite,
            kind: u16::from_be_bytes([k0, k1]),
            body_len,
            digest,
        })
    }

    /// Checks `body` against this header and decodes it.
    pub fn open<T: Framed>(&self, body: &[u8]) -> Result<T, Error> {
        if u32::try_from(body.len()) != Ok(self.body_len) {
            return Err(Error::Damaged("wrong length"));
        }
        let suite = Suite::from_id(self.suite)
            .ok_or_else(|| Error::Unsupported(format!("hash suite {}", self.suite)))?;
        if digest(suite, self.kind, body) != self.digest {
            return Err(Error::Damaged("wrong digest"));
        }
        if !VERSIONS.contains(&self.version) {
            return Err(Error::Unsupported(format!("link version {}", self.version)));
        }
        T::from_body(self.kind, body)
    }
}

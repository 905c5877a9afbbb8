//! The SACK socket, on which a daemon that holds Slurm's key makes and checks tokens for others.
//!
//! A connection carries one request and its answer. The layouts are the same in every release.

use crate::codec::{Codec, Layout};
use crate::{Problem, Result, Text, Version, Wire};

const CREATE: u32 = 64001;
const VERIFY: u32 = 64002;

/// A request begins with a version, which nobody heeds, and a length that counts itself.
pub const HEAD_LEN: usize = 6;
/// The answers to [`Request::Verify`].
pub const VALID: [u8; 4] = [0; 4];
pub const INVALID: [u8; 4] = [0xff; 4];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Answered with [`token_answer`].
    Create {
        reader: u32,
        payload: Vec<u8>,
    },
    Verify(Text),
}

/// How many bytes follow the head.
pub fn body_len([_, _, length @ ..]: [u8; HEAD_LEN]) -> usize {
    (u32::from_be_bytes(length) as usize).saturating_sub(size_of::<u32>())
}

/// The length, then the token and a NUL.
pub fn token_answer(token: &[u8]) -> Vec<u8> {
    Text::from(token).to_bytes(Version::NEWEST)
}

impl Request {
    /// With its head.
    pub fn encode(&self) -> Vec<u8> {
        let body = self.to_bytes(Version::NEWEST);
        Codec::write(Version::NEWEST, |c| {
            c.pass(Version::NEWEST)?;
            c.count32(size_of::<u32>() + body.len())?;
            c.rest(&mut body.clone())
        })
    }

    pub fn decode(body: &[u8]) -> Result<Self> {
        Self::from_bytes(Version::NEWEST, body)
    }
}

impl Default for Request {
    fn default() -> Self {
        Self::Verify(Text::default())
    }
}

impl Layout for Request {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        match c.pass(if matches!(self, Self::Create { .. }) { CREATE } else { VERIFY })? {
            CREATE if c.is_reading() => *self = Self::Create { reader: 0, payload: Vec::new() },
            CREATE | VERIFY => {}
            other => return Err(c.error(Problem::Unsupported(other.into()))),
        }
        match self {
            Self::Create { reader, payload } => c.value(reader).and_then(|()| c.blob(payload)),
            Self::Verify(token) => c.value(token),
        }
    }
}

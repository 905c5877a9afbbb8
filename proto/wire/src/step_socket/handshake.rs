//! The first word in each direction. The stepd's word settles the layouts.

use super::{Decoded, FormatError};
use crate::Version;

/// A stepd's word to a caller that is too old.
pub const REJECTION: [u8; 4] = (-1_i32).to_ne_bytes();

pub fn encode(version: Version) -> [u8; 4] {
    i32::from(version.to_wire()).to_ne_bytes()
}

/// The peer's version, or our newest if the peer's is newer.
pub fn decode(bytes: &[u8]) -> Decoded<Version> {
    let Some(&word) = bytes.first_chunk() else { return Ok(None) };
    let offered = i32::from_ne_bytes(word);
    Version::ALL
        .into_iter()
        .rfind(|version| i32::from(version.to_wire()) <= offered)
        .map(|version| Some((version, word.len())))
        .ok_or(FormatError::Version(offered))
}

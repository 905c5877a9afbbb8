use crate::{Suite, digest};

/// The type byte of a payload that names the message's kind and has no digest.
const KIND_ONLY: u8 = 1;

/// What of its message the signed payload of an authentication token covers.
///
/// Only `Hashed` protects the body. Which of the others to accept is the caller's policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// The suite's id and the digest of kind and body.
    Hashed(Suite),
    /// The kind alone, big-endian.
    KindOnly,
    /// The kind alone, little-endian, as 21.08 and older send it from such hosts.
    KindOnlySwapped,
    /// No payload.
    Empty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CoverageError {
    #[error("the token uses the unknown hash type {0}")]
    UnknownSuite(u8),
    #[error("the token was made for another message")]
    Mismatch,
}

impl Coverage {
    /// The payload to sign for a message.
    pub fn make(self, kind: u16, body: &[u8]) -> Vec<u8> {
        match self {
            Self::Hashed(suite) => [&[suite.id()], &digest(suite, kind, body)[..]].concat(),
            Self::KindOnly => [&[KIND_ONLY], &kind.to_be_bytes()[..]].concat(),
            Self::KindOnlySwapped => [&[KIND_ONLY], &kind.to_le_bytes()[..]].concat(),
            Self::Empty => Vec::new(),
        }
    }

    /// Checks a signed payload against a message, and tells which form it has.
    pub fn check(payload: &[u8], kind: u16, body: &[u8]) -> Result<Self, CoverageError> {
        match payload.split_first() {
            None => Ok(Self::Empty),
            Some((&KIND_ONLY, rest)) if rest == kind.to_be_bytes() => Ok(Self::KindOnly),
            Some((&KIND_ONLY, rest)) if rest == kind.to_le_bytes() => Ok(Self::KindOnlySwapped),
            Some((&KIND_ONLY, _)) => Err(CoverageError::Mismatch),
            Some((&id, rest)) => {
                let suite = Suite::from_id(id).ok_or(CoverageError::UnknownSuite(id))?;
                if rest == digest(suite, kind, body) {
                    Ok(Self::Hashed(suite))
                } else {
                    Err(CoverageError::Mismatch)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_forms_have_slurms_bytes() {
        assert_eq!(Coverage::KindOnly.make(1008, b"body"), [1, 0x03, 0xf0]);
        assert_eq!(Coverage::KindOnlySwapped.make(1008, b"body"), [1, 0xf0, 0x03]);
        assert_eq!(Coverage::Empty.make(1008, b"body"), []);
    }

    #[test]
    fn every_form_is_recognised() {
        let short = [Coverage::KindOnly, Coverage::KindOnlySwapped, Coverage::Empty];
        for coverage in Suite::ALL.map(Coverage::Hashed).into_iter().chain(short) {
            assert_eq!(Coverage::check(&coverage.make(6001, b"body"), 6001, b"body"), Ok(coverage));
        }
    }

    #[test]
    fn a_digest_fits_one_message_only() {
        for suite in Suite::ALL {
            let payload = Coverage::Hashed(suite).make(6001, b"body");
            let mismatch = Err(CoverageError::Mismatch);
            assert_eq!(Coverage::check(&payload, 6001, b"bodY"), mismatch);
            assert_eq!(Coverage::check(&payload, 6004, b"body"), mismatch);
            for cut in 1..payload.len() {
                assert_eq!(Coverage::check(&payload[..cut], 6001, b"body"), mismatch);
            }
        }
    }

    #[test]
    fn malformed_payloads_are_refused() {
        assert_eq!(Coverage::check(&[1], 1008, b""), Err(CoverageError::Mismatch));
        assert_eq!(Coverage::check(&[1, 0x03, 0xf1], 1008, b""), Err(CoverageError::Mismatch));
        assert_eq!(Coverage::check(&[1, 0x03, 0xf0, 0], 1008, b""), Err(CoverageError::Mismatch));
        assert_eq!(Coverage::check(&[3; 33], 1008, b""), Err(CoverageError::UnknownSuite(3)));
    }
}

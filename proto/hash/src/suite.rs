use std::fmt;

use k12::{CustomRefKt128, ExtendableOutput, Update};
use sha3::{Digest, Sha3_256};

pub const DIGEST_LEN: usize = 32;

/// A hash function that covers a message's kind and body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Suite {
    #[default]
    K12,
    Sha3,
}

impl Suite {
    /// Every suite, the preferred one first.
    pub const ALL: [Self; 2] = [Self::K12, Self::Sha3];

    /// Slurm's number for the suite. Our own formats use it too.
    pub const fn id(self) -> u8 {
        match self {
            Self::K12 => 2,
            Self::Sha3 => 4,
        }
    }

    pub fn from_id(id: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|suite| suite.id() == id)
    }

    /// The best suite in both lists. Their order does not count, so both peers choose alike.
    pub fn best_shared(ours: &[Self], theirs: &[Self]) -> Option<Self> {
        Self::ALL.into_iter().find(|suite| ours.contains(suite) && theirs.contains(suite))
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::K12 => "k12",
            Self::Sha3 => "sha3",
        })
    }
}

/// Hashes a message. The big-endian kind is K12's customisation string, and SHA-3's suffix.
pub fn digest(suite: Suite, kind: u16, body: &[u8]) -> [u8; DIGEST_LEN] {
    let kind = kind.to_be_bytes();
    match suite {
        Suite::K12 => {
            let mut hasher = CustomRefKt128::new_customized(&kind);
            hasher.update(body);
            let mut out = [0; DIGEST_LEN];
            hasher.finalize_xof_into(&mut out);
            out
        }
        Suite::Sha3 => Sha3_256::new_with_prefix(body).chain_update(kind).finalize().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hex(bytes: [u8; DIGEST_LEN]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The answers come from PyCryptodome (K12) and Python's hashlib (SHA-3).
    #[test]
    fn known_answers() {
        // Longer than K12's 8 KiB chunk, so its tree mode runs.
        let long: Vec<u8> = (0..=250).cycle().take(20_000).collect();
        assert_eq!(
            hex(digest(Suite::K12, 1008, b"")),
            "5d5247bbb9ae435b2674a601f4a615de08d36c074c352457612d21db790784f9"
        );
        assert_eq!(
            hex(digest(Suite::K12, 6001, &long)),
            "a2a667ebaa554339288044835fb2f9d703188deaa23730fcaca26a9c54a92e44"
        );
        assert_eq!(
            hex(digest(Suite::Sha3, 1008, b"")),
            "ec59db1952a3c7eabb192bedf1470de773058785443fb8bb40cdf6c5bc1e4fcf"
        );
        assert_eq!(
            hex(digest(Suite::Sha3, 6001, &long)),
            "d1311a88648d504d950c1dc5945f2be2b44db326c50539689760d1b69e2e5f4b"
        );
    }

    #[test]
    fn ids_are_slurms() {
        let known: Vec<_> = (0..=255).filter_map(|id| Some((id, Suite::from_id(id)?))).collect();
        assert_eq!(known, [(2, Suite::K12), (4, Suite::Sha3)]);
    }

    #[test]
    fn both_peers_choose_the_same_suite() {
        let reversed = [Suite::Sha3, Suite::K12];
        assert_eq!(Suite::best_shared(&Suite::ALL, &reversed), Some(Suite::K12));
        assert_eq!(Suite::best_shared(&reversed, &Suite::ALL), Some(Suite::K12));
        assert_eq!(Suite::best_shared(&Suite::ALL, &[Suite::Sha3]), Some(Suite::Sha3));
        assert_eq!(Suite::best_shared(&[Suite::K12], &[Suite::Sha3]), None);
    }
}

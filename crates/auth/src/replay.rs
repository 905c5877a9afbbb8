//! Replay detection for one of several daemons that share a munged.

use std::collections::BTreeSet;

use crate::backend::{Opened, TokenId};

const CAPACITY: usize = 1 << 16;

/// A token's expiry and id. The expiry comes first, so the oldest sort first.
pub(crate) type ReplayKey = (u64, TokenId);

/// The unexpired tokens that this daemon has accepted.
#[derive(Default)]
pub(crate) struct ReplayCache {
    seen: BTreeSet<ReplayKey>,
    /// Tokens that expire up to this time may have been dropped for lack of room.
    forgotten_until: u64,
}

impl ReplayCache {
    /// Records the token, and tells whether it is new to this daemon. Where a full cache leaves
    /// that in doubt, munged's verdict stands, so a flood cannot buy a replay.
    pub fn admit(&mut self, token: &Opened) -> bool {
        while self.seen.first().is_some_and(|&(expiry, _)| expiry < token.opened_at) {
            self.seen.pop_first();
        }
        let in_doubt = token.seen_on_host && token.expires_at <= self.forgotten_until;
        if in_doubt || !self.seen.insert((token.expires_at, token.id)) {
            return false;
        }
        if self.seen.len() > CAPACITY
            && let Some((expiry, _)) = self.seen.pop_first()
        {
            self.forgotten_until = self.forgotten_until.max(expiry);
        }
        true
    }

    pub fn forget(&mut self, key: &ReplayKey) {
        self.seen.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(number: usize, opened_at: u64, expires_at: u64, seen_on_host: bool) -> Opened {
        let mut id = TokenId::default();
        id[..size_of::<usize>()].copy_from_slice(&number.to_be_bytes());
        Opened {
            id,
            uid: 0,
            gid: 0,
            payload: Vec::new(),
            opened_at,
            expires_at,
            seen_on_host,
            claims: None,
        }
    }

    #[test]
    fn a_token_is_kept_through_its_last_second_and_no_longer() {
        let mut cache = ReplayCache::default();
        assert!(cache.admit(&token(1, 100, 400, true)));
        assert!(!cache.admit(&token(1, 400, 400, true)));
        assert!(cache.admit(&token(2, 401, 700, true)));
        assert_eq!(cache.seen.len(), 1);
    }

    #[test]
    fn a_flood_is_bounded_and_buys_no_replay() {
        let mut cache = ReplayCache::default();
        assert!(cache.admit(&token(0, 100, 400, false)));
        for number in 1..=CAPACITY {
            assert!(cache.admit(&token(number, 100, 401, false)));
        }
        assert_eq!(cache.seen.len(), CAPACITY);
        assert!(!cache.admit(&token(0, 100, 400, true)));
        assert!(cache.admit(&token(CAPACITY + 1, 100, 400, false)));
        assert!(cache.admit(&token(CAPACITY + 2, 102, 402, true)));
    }
}

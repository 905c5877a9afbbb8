//! How much of something ordinary users may hold, each and together.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::lock;

/// Clones share what is held.
#[derive(Clone, Debug)]
pub struct Rations {
    each: usize,
    together: usize,
    held: Arc<Mutex<Held>>,
}

#[derive(Debug, Default)]
struct Held {
    by_user: HashMap<u32, usize>,
    total: usize,
}

/// Given back when it is dropped.
#[derive(Debug)]
pub struct Ration {
    from: Rations,
    uid: u32,
    amount: usize,
}

impl Rations {
    /// `together` matters because a user with subordinate ids is many users.
    pub fn new(each: usize, together: usize) -> Self {
        Self { each, together, held: Arc::default() }
    }

    pub fn take(&self, uid: u32, amount: usize) -> Option<Ration> {
        let mut held = lock(&self.held);
        let own = held.by_user.get(&uid).copied().unwrap_or_default();
        (amount <= (self.each - own).min(self.together - held.total)).then(|| {
            held.by_user.insert(uid, own + amount);
            held.total += amount;
            Ration { from: self.clone(), uid, amount }
        })
    }
}

impl Ration {
    /// As much again, for the same user.
    pub fn another(&self) -> Option<Self> {
        self.from.take(self.uid, self.amount)
    }
}

impl Drop for Ration {
    fn drop(&mut self) {
        let mut held = lock(&self.from.held);
        held.total -= self.amount;
        if let Some(own) = held.by_user.remove(&self.uid).filter(|own| *own > self.amount) {
            held.by_user.insert(self.uid, own - self.amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_user_takes_anothers_share_and_no_crowd_takes_more_than_the_whole() {
        let rations = Rations::new(4, 6);
        let first = rations.take(1000, 2).unwrap();
        let second = first.another().unwrap();
        assert!(rations.take(1000, 1).is_none() && rations.take(1001, 3).is_none());
        let others = rations.take(1001, 2).unwrap();
        assert!(rations.take(1002, 1).is_none());
        drop(first);
        assert!(rations.take(1000, 3).is_none() && second.another().is_some());
        drop((second, others));
        let held = lock(&rations.held);
        assert!(held.by_user.is_empty() && held.total == 0);
    }
}

//! Every key and sub-option that stock's node daemons read, in odd but accepted spellings.

use super::Facts;
use crate::Release;

pub fn cases(_release: Release, _random: &mut fastrand::Rng) -> Vec<Vec<&'static str>> {
    Vec::new()
}

pub fn is_known(_name: &str) -> bool {
    false
}

pub fn observe(_names: &[String]) -> Facts {
    Facts::new()
}

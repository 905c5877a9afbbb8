//! Keys and values, within a bound, since the slurmstepd is outside the job's memory limit.

use std::collections::HashMap;

use slurmd_wire::Text;
use slurmd_wire::pmi2::Pair;

/// In bytes, with each pair's overhead.
const CAPACITY: usize = 256 << 20;
const OVERHEAD: usize = 96;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the step's keys and values take more than {} MiB", CAPACITY >> 20)]
pub struct Full;

/// How much of the capacity is in use.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    pub fn spend(&mut self, pair: &Pair) -> Result<(), Full> {
        let used = self.0 + pair.key.len() + pair.value.len() + OVERHEAD;
        self.0 = Some(used).filter(|used| *used <= CAPACITY).ok_or(Full)?;
        Ok(())
    }
}

#[derive(Default)]
pub struct Store {
    values: HashMap<Text, Text>,
    budget: Budget,
}

impl Store {
    pub fn get(&self, key: &Text) -> Option<Text> {
        self.values.get(key).cloned()
    }

    pub fn put(&mut self, pair: Pair) -> Result<(), Full> {
        self.budget.spend(&pair)?;
        let key_length = pair.key.len();
        if let Some(old) = self.values.insert(pair.key, pair.value) {
            self.budget.0 -= key_length + old.len() + OVERHEAD;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_kept_counts_against_the_bound() {
        let mut store = Store { budget: Budget(CAPACITY - 250), ..Store::default() };
        let mut put =
            |key: &str, value: &str| store.put(Pair { key: key.into(), value: value.into() });
        let outcomes = [put("a", "1"), put("a", "2"), put("a", "3"), put("b", "4"), put("c", "5")];
        assert_eq!(outcomes, [Ok(()), Ok(()), Ok(()), Ok(()), Err(Full)]);
        assert_eq!((store.get(&"a".into()), store.get(&"c".into())), (Some("3".into()), None));
    }
}

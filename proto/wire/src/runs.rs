//! Per-node values, run-length encoded.

use crate::Result;
use crate::codec::{Codec, Layout};

/// Each value with the number of consecutive nodes that it applies to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runs<T>(pub Vec<(T, u32)>);

impl<T: Copy> Runs<T> {
    /// The value for the node at `index`.
    pub fn get(&self, index: usize) -> Option<T> {
        let mut end = 0usize;
        self.0.iter().find_map(|&(value, repeats)| {
            end = end.saturating_add(repeats as usize);
            (index < end).then_some(value)
        })
    }

    /// One value for each node. The counts are the peer's, so bound this before collecting it.
    pub fn iter(&self) -> impl Iterator<Item = T> + '_ {
        self.0.iter().flat_map(|&(value, repeats)| std::iter::repeat_n(value, repeats as usize))
    }
}

/// An array of values, then one of repeat counts.
impl<T: Layout + Copy + Default> Layout for Runs<T> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let (mut values, mut repeats): (Vec<T>, Vec<u32>) = self.0.iter().copied().unzip();
        c.value(&mut values)?;
        c.array_of(&mut repeats, values.len())?;
        self.0 = values.into_iter().zip(repeats).collect();
        Ok(())
    }
}

impl Codec<'_> {
    /// The number of runs, then the runs if there are any.
    pub(crate) fn counted_runs<T: Layout + Copy + Default>(
        &mut self,
        runs: &mut Runs<T>,
    ) -> Result<()> {
        let count = self.count32(runs.0.len())?;
        if count > 0 {
            self.value(runs)?;
        }
        self.expect(runs.0.len() as u64, count as u64)
    }
}

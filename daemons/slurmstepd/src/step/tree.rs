//! Which of the nodes below this one in the completion tree have finished.

use std::ops::RangeInclusive;

use slurmd_link::{RanksDone, Tree, Usage};

#[derive(Debug, Default)]
pub struct Descendants {
    own_rank: u32,
    /// For each rank after our own.
    done: Vec<bool>,
    status: u32,
    closed: bool,
    pub usage: Usage,
}

impl Descendants {
    pub fn new(tree: Option<&Tree>) -> Self {
        let (own_rank, count) = tree.map_or((0, 0), |tree| (tree.rank, tree.descendants));
        Self { own_rank, done: vec![false; count as usize], ..Self::default() }
    }

    /// False if this node will not pass the news on, so that its sender must tell the controller.
    pub fn note(&mut self, ranks: &RanksDone) -> bool {
        let place = |rank: u32| Some(rank.checked_sub(self.own_rank)?.checked_sub(1)? as usize);
        let range = place(ranks.first).zip(place(ranks.last)).filter(|_| !self.closed);
        let Some(done) = range.and_then(|(first, last)| self.done.get_mut(first..=last)) else {
            return false;
        };
        // A message whose answer was lost comes again.
        if let Some(usage) = ranks.usage.as_ref().filter(|_| !done.contains(&true)) {
            slurmd_usage::merge(&mut self.usage, usage);
        }
        done.fill(true);
        self.status = self.status.max(ranks.status);
        true
    }

    pub fn all_done(&self) -> bool {
        self.done.iter().all(|done| *done)
    }

    /// Takes no more news. Returns the runs of finished ranks, our own included, and the highest status.
    pub fn close(&mut self) -> (Vec<RangeInclusive<u32>>, u32) {
        self.closed = true;
        let mut runs = vec![self.own_rank..=self.own_rank];
        for (rank, _) in (self.own_rank + 1..).zip(&self.done).filter(|(_, done)| **done) {
            match runs.last_mut() {
                Some(run) if *run.end() + 1 == rank => *run = *run.start()..=rank,
                _ => runs.push(rank..=rank),
            }
        }
        (runs, self.status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn below_rank_8() -> Descendants {
        Descendants::new(Some(&Tree { rank: 8, descendants: 6, ..Tree::default() }))
    }

    #[test]
    fn finished_ranks_are_passed_on_in_runs() {
        let mut tree = below_rank_8();
        for (first, last, status) in [(9, 9, 0), (12, 13, 256), (9, 10, 0)] {
            assert!(tree.note(&RanksDone { first, last, status, usage: None }));
        }
        assert!(!tree.all_done());
        assert_eq!(tree.close(), (vec![8..=10, 12..=13], 256));
        assert!(!tree.note(&RanksDone { first: 11, last: 11, status: 0, usage: None }));
    }

    #[test]
    fn ranks_that_are_not_ours_are_refused() {
        for (first, last) in [(8, 9), (0, 0), (14, 15), (13, 10), (9, u32::MAX)] {
            assert!(
                !below_rank_8().note(&RanksDone { first, last, status: 0, usage: None }),
                "{first} to {last}"
            );
        }
    }
}

//! The tree up which a step's nodes report completion. Stock nodes in the same step assume this shape.

const WIDTH: u32 = 7;

/// One node's place in the tree. Ranks are positions in the step's host list, numbered depth first, so the
/// descendants of a rank are the `children` ranks right after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreePosition {
    pub rank: u32,
    /// `None`: report to the controller.
    pub parent: Option<u32>,
    /// All descendants, not only the direct ones.
    pub children: u32,
    pub depth: u32,
    pub max_depth: u32,
}

impl TreePosition {
    /// `None` unless `rank < size`.
    pub fn new(rank: u32, size: u32) -> Option<Self> {
        Self::with_width(rank, size, WIDTH)
    }

    /// A place in a tree of the same shape, such as the one for PMI-2's fences.
    pub fn with_width(rank: u32, size: u32, width: u32) -> Option<Self> {
        let width = u64::from(width.max(1));
        let later_ranks = size.checked_sub(rank)?.checked_sub(1)?;
        let mut position = Self { rank, parent: None, children: 0, depth: 0, max_depth: 0 };
        if u64::from(size) < width {
            return Some(position);
        }
        // The number of ranks in the smallest full tree that has room for all.
        let mut span = 1;
        while span < u64::from(size) {
            span = span * width + 1;
            position.max_depth += 1;
        }
        let mut root = 0;
        while root != u64::from(rank) {
            position.parent = u32::try_from(root).ok();
            position.depth += 1;
            span = (span - 1) / width;
            root += 1 + (u64::from(rank) - root - 1) / span * span;
        }
        position.children = u32::try_from(span - 1).unwrap_or(u32::MAX).min(later_ranks);
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(rank: u32, size: u32) -> (Option<u32>, u32, u32, u32) {
        let found = TreePosition::new(rank, size).unwrap();
        (found.parent, found.children, found.depth, found.max_depth)
    }

    #[test]
    fn fewer_than_seven_nodes_all_report_to_the_controller() {
        assert_eq!(place(0, 6), (None, 0, 0, 0));
        assert_eq!(place(5, 6), (None, 0, 0, 0));
        assert_eq!(TreePosition::new(6, 6), None);
    }

    #[test]
    fn ranks_are_numbered_depth_first() {
        assert_eq!(place(0, 7), (None, 6, 0, 1));
        assert_eq!(place(7, 8), (Some(0), 0, 1, 1));
        assert_eq!(place(1, 9), (Some(0), 7, 1, 2));
        assert_eq!(place(8, 9), (Some(1), 0, 2, 2));
        assert_eq!(place(9, 12), (Some(0), 2, 1, 2));
        assert_eq!(place(59, 100), (Some(58), 7, 2, 3));
        assert_eq!(place(0, u32::MAX), (None, u32::MAX - 1, 0, 12));
    }

    #[test]
    fn each_rank_waits_for_exactly_those_that_report_to_it() {
        for size in 7..420 {
            let mut reported = vec![0; size as usize];
            for rank in (0..size).rev() {
                let (parent, children, ..) = place(rank, size);
                assert_eq!(reported[rank as usize], children, "rank {rank} of {size}");
                if let Some(parent) = parent {
                    reported[parent as usize] += children + 1;
                }
            }
        }
    }
}

//! The shape of the forwarding tree and its waits. Each node waits for its children by a rule
//! that depends on this shape, so it must be the one that stock nodes expect.

use std::time::Duration;

use slurmd_conf::SwitchRoute;

/// The time that we leave ourselves to answer before our parent gives up on the whole branch.
const ANSWER_MARGIN: Duration = Duration::from_millis(500);

/// How one node divides the nodes below it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// The number of consecutive nodes in each branch, its head included.
    pub branches: Vec<usize>,
    /// How long our parent waits for us, less the time to answer it.
    pub budget: Duration,
    /// The timeout and depth to write in the children's headers.
    pub timeout: Duration,
    pub depth: u16,
    width: usize,
    rule: Rule,
}

#[derive(Debug, PartialEq, Eq)]
enum Rule {
    /// From 24.11: the header's timeout covers a whole branch.
    WholeBranch,
    /// Up to 24.05: it covers one node, and each hop scales it by the branch's size.
    PerNode { message_timeout: Duration },
}

impl Plan {
    /// From 24.11. `depth` counts the levels that `timeout` was made for, ours included; with a
    /// depth of 0 it is the time for a single node.
    pub fn balanced(nodes: usize, width: u16, timeout: Duration, depth: u16) -> Self {
        let width = usize::from(width.max(1));
        let branches = (0..width.min(nodes))
            .map(|branch| nodes / width + usize::from(branch < nodes % width))
            .collect();
        Self::whole(branches, levels(nodes, width), width, timeout, depth)
    }

    /// Like `balanced`, along the switches. Each level of them is a hop, and so is a leaf's head.
    pub fn routed(route: &SwitchRoute<'_>, width: u16, timeout: Duration, depth: u16) -> Self {
        let width = usize::from(width.max(1));
        let in_leaf = levels(route.fullest_leaf.saturating_sub(1), width).saturating_add(1);
        let branches = route.branches.iter().map(|branch| branch.nodes.len()).collect();
        Self::whole(branches, route.levels.saturating_add(in_leaf), width, timeout, depth)
    }

    fn whole(
        branches: Vec<usize>,
        below: u16,
        width: usize,
        timeout: Duration,
        depth: u16,
    ) -> Self {
        let (total, depth) = match depth {
            0 => (timeout * 2 * (u32::from(below) + 1), u32::from(below) + 1),
            _ => (timeout, u32::from(depth)),
        };
        Self {
            branches,
            budget: less_margin(total),
            timeout: total * u32::from(below) / depth,
            depth: below,
            width,
            rule: Rule::WholeBranch,
        }
    }

    /// Up to 24.05.
    pub fn dealt(nodes: usize, width: u16, timeout: Duration, message_timeout: Duration) -> Self {
        let width = usize::from(width.max(1));
        let mut plan = Self {
            branches: deal(nodes, width),
            budget: Duration::ZERO,
            timeout,
            depth: 0,
            width,
            rule: Rule::PerNode { message_timeout },
        };
        plan.budget = less_margin(plan.wait(nodes));
        plan
    }

    /// How long to wait for a head that relays to `followers` more nodes.
    pub fn wait(&self, followers: usize) -> Duration {
        match self.rule {
            Rule::PerNode { message_timeout } if followers > 0 => {
                let steps = u32::try_from((followers + 1) / self.width).unwrap_or(u32::MAX);
                (message_timeout + self.timeout).saturating_mul(steps).saturating_add(self.timeout)
            }
            _ => self.timeout,
        }
    }
}

fn less_margin(wait: Duration) -> Duration {
    wait - ANSWER_MARGIN.min(wait / 10)
}

/// The levels that a full tree of this width needs to hold the nodes.
fn levels(nodes: usize, width: usize) -> u16 {
    let (mut levels, mut left, mut row) = (0_u16, nodes, 1_usize);
    while left > 0 {
        row = row.saturating_mul(width);
        left = left.saturating_sub(row);
        levels = levels.saturating_add(1);
    }
    levels
}

/// Opens branches of a head and `width` followers, until the rest fit in as lone nodes. Nodes
/// that are left after that join the branches in turn, `width` at a time.
fn deal(nodes: usize, width: usize) -> Vec<usize> {
    let (mut branches, mut left) = (Vec::new(), nodes);
    while branches.len() < width && left > 0 {
        let size = if left <= width - branches.len() { 1 } else { left.min(width + 1) };
        branches.push(size);
        left -= size;
    }
    while left > 0 {
        for size in &mut branches {
            let share = left.min(width);
            *size += share;
            left -= share;
        }
    }
    branches
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn balanced_branches_differ_by_one_at_most() {
        let shape = |nodes, width| {
            let plan = Plan::balanced(nodes, width, secs(60), 3);
            (plan.branches, plan.depth)
        };
        assert_eq!(shape(3, 16), (vec![1, 1, 1], 1));
        assert_eq!(shape(4, 3), (vec![2, 1, 1], 2));
        assert_eq!(shape(12, 3), (vec![4, 4, 4], 2));
        assert_eq!(shape(14, 3), (vec![5, 5, 4], 3));
        assert_eq!(shape(5, 1), (vec![5], 5));
    }

    #[test]
    fn dealt_branches_fill_from_the_left() {
        assert_eq!(deal(3, 3), [1, 1, 1]);
        assert_eq!(deal(4, 3), [4]);
        assert_eq!(deal(6, 3), [4, 1, 1]);
        assert_eq!(deal(7, 3), [4, 3]);
        assert_eq!(deal(16, 3), [7, 5, 4]);
        assert_eq!(deal(5, 1), [5]);
    }

    #[test]
    fn every_node_is_in_one_branch() {
        for width in [0, 1, 2, 3, 16, 50, u16::MAX] {
            for nodes in (0..300).chain([usize::from(u16::MAX)]) {
                let balanced = Plan::balanced(nodes, width, secs(10), 1);
                for plan in [balanced, Plan::dealt(nodes, width, secs(10), secs(10))] {
                    assert_eq!(plan.branches.iter().sum::<usize>(), nodes);
                    assert!(plan.branches.len() <= usize::from(width.max(1)));
                    assert!(!plan.branches.contains(&0));
                }
            }
        }
    }

    #[test]
    fn a_whole_branch_timeout_shrinks_with_the_depth() {
        let plan = Plan::balanced(12, 3, secs(60), 3);
        assert_eq!((plan.timeout, plan.wait(3), plan.wait(0)), (secs(40), secs(40), secs(40)));
        assert_eq!(plan.budget, Duration::from_millis(59_500));
        assert_eq!(Plan::balanced(12, 3, secs(10), 0).timeout, secs(40));
    }

    #[test]
    fn each_level_of_switches_gets_its_share_of_the_time() {
        let route =
            |levels, fullest_leaf| SwitchRoute { branches: Vec::new(), levels, fullest_leaf };
        let share = |route| Plan::routed(&route, 3, secs(100), 5).timeout;
        assert_eq!([route(1, 1), route(1, 4), route(2, 5)].map(share), [40, 60, 100].map(secs));
    }

    #[test]
    fn a_per_node_timeout_grows_with_the_branch() {
        let plan = Plan::dealt(16, 3, secs(5), secs(10));
        assert_eq!([0, 1, 3, 6].map(|n| plan.wait(n)), [5, 5, 20, 35].map(secs));
        assert_eq!(plan.budget, Duration::from_millis(79_500));
    }
}

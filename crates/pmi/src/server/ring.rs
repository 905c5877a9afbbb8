//! One node's part in `PMIX_Ring`, which gives each task a position and its two neighbours' values.
//!
//! Nodes form a tree of their own for it, numbered level by level from node 0. A node's run of the
//! ring is its tasks, followed by the runs of its children.

use std::ops::Range;

use slurmd_wire::Text;
use slurmd_wire::pmi2::RingSpan;

pub struct Ring {
    pub parent: Option<u32>,
    pub children: Range<u32>,
    tasks: usize,
    parts: Vec<Option<RingSpan>>,
}

impl Ring {
    /// `width` is above 0.
    pub fn new(node_id: u32, nodes: u32, width: u32, tasks: usize) -> Self {
        let first_child = |id: u32| id.saturating_mul(width).saturating_add(1).min(nodes);
        let children = first_child(node_id)..first_child(node_id + 1);
        let parent = node_id.checked_sub(1).map(|id| id / width);
        Self { parent, parts: vec![None; tasks + children.len()], children, tasks }
    }

    pub fn has_waiting_tasks(&self) -> bool {
        self.parts.iter().take(self.tasks).any(Option::is_some)
    }

    /// Gives the node's whole run, if this was its last part.
    pub fn add_task(&mut self, index: usize, span: RingSpan) -> Option<RingSpan> {
        *self.parts.get_mut(index).filter(|part| part.is_none())? = Some(span);
        let parts: Vec<_> = self.parts.iter().map(Option::as_ref).collect::<Option<_>>()?;
        Some(RingSpan {
            count: parts.iter().fold(0, |sum, part| part.count.wrapping_add(sum)),
            left: parts.first()?.left.clone(),
            right: parts.last()?.right.clone(),
        })
    }

    pub fn add_child(&mut self, node_id: u32, span: RingSpan) -> Option<RingSpan> {
        self.add_task(self.tasks + self.children.clone().position(|id| id == node_id)?, span)
    }

    /// From the place of the whole run, those of the tasks and of the children. The next round starts.
    pub fn share_out(&mut self, place: RingSpan) -> Option<(Vec<RingSpan>, Vec<RingSpan>)> {
        let parts: Vec<_> = self.parts.iter().cloned().collect::<Option<_>>()?;
        self.parts.fill(None);
        let lefts = [&place.left].into_iter().chain(parts.iter().map(|part| &part.right));
        let rights = parts.iter().skip(1).map(|part| &part.left).chain([&place.right]);
        let mut next = place.count;
        let share = |(part, (left, right)): (&RingSpan, (&Text, &Text))| {
            let count = next;
            next = next.wrapping_add(part.count);
            RingSpan { count, left: left.clone(), right: right.clone() }
        };
        let mut tasks: Vec<_> = parts.iter().zip(lefts.zip(rights)).map(share).collect();
        let children = tasks.split_off(self.tasks);
        Some((tasks, children))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(count: u32, left: &str, right: &str) -> RingSpan {
        RingSpan { count, left: left.into(), right: right.into() }
    }

    #[test]
    fn nodes_are_numbered_level_by_level() {
        let place = |id, width| Ring::new(id, 6, width, 1);
        let places = [place(0, 2), place(2, 2), place(5, 2), place(5, u32::MAX)];
        let expected = [(None, 1..3), (Some(0), 5..6), (Some(2), 6..6), (Some(0), 6..6)];
        assert_eq!(places.map(|ring| (ring.parent, ring.children)), expected);
    }

    #[test]
    fn a_run_is_the_tasks_and_then_the_children() {
        let mut ring = Ring::new(1, 4, 2, 2);
        assert_eq!(ring.add_child(3, span(5, "c", "g")), None);
        assert_eq!(ring.add_child(2, span(1, "stray", "stray")), None);
        assert_eq!(ring.add_task(1, span(1, "b", "b")), None);
        assert_eq!(ring.share_out(span(10, "early", "early")), None);
        assert_eq!(ring.add_task(0, span(1, "a", "a")), Some(span(7, "a", "g")));
        assert_eq!(ring.add_child(3, span(5, "c", "g")), None);
        let shares = (vec![span(10, "x", "b"), span(11, "a", "c")], vec![span(12, "b", "y")]);
        assert_eq!(ring.share_out(span(10, "x", "y")), Some(shares));
        assert!(!ring.has_waiting_tasks());
    }
}

//! One node's part in a fence. What has been put goes up a tree of nodes to srun, which sends all
//! of it to every node.

use std::collections::BTreeSet;

use slurmd_wire::pmi2::{FenceIn, Pair};

use super::store::{Budget, Full};

pub struct Fence {
    /// What goes up, as far as it has been gathered.
    report: FenceIn,
    budget: Budget,
    tasks: usize,
    tasks_in: usize,
    nodes_in: u32,
    heard: BTreeSet<u32>,
}

impl Fence {
    pub fn new(node_id: u32, node_name: String, descendants: u32, tasks: usize) -> Self {
        let node_count = descendants + 1;
        let report = FenceIn { node_id, node_name, node_count, sequence: 1, pairs: Vec::new() };
        Self::starting(report, tasks)
    }

    fn starting(report: FenceIn, tasks: usize) -> Self {
        let (budget, heard) = Default::default();
        Self { report, budget, tasks, tasks_in: 0, nodes_in: 1, heard }
    }

    /// That of the fence which is being gathered.
    pub fn sequence(&self) -> u32 {
        self.report.sequence
    }

    pub fn is_awaited(&self) -> bool {
        self.tasks_in > 0 || !self.heard.is_empty()
    }

    pub fn put(&mut self, pair: Pair) -> Result<(), Full> {
        self.budget.spend(&pair)?;
        self.report.pairs.push(pair);
        Ok(())
    }

    pub fn add_task(&mut self) {
        self.tasks_in += 1;
    }

    /// A report whose answer was lost comes again, and is ignored.
    pub fn add_child(&mut self, child: FenceIn) -> Result<(), Full> {
        let below = self.report.node_id + 1..self.report.node_id + self.report.node_count;
        if child.sequence == self.sequence()
            && below.contains(&child.node_id)
            && self.heard.insert(child.node_id)
        {
            self.nodes_in = self.nodes_in.saturating_add(child.node_count);
            child.pairs.into_iter().try_for_each(|pair| self.put(pair))?;
        }
        Ok(())
    }

    /// Once everyone is in, gives the report for the parent and starts on the next fence.
    pub fn take_report(&mut self) -> Option<FenceIn> {
        (self.tasks_in >= self.tasks && self.nodes_in >= self.report.node_count).then(|| {
            let (node_name, sequence) =
                (self.report.node_name.clone(), self.sequence().wrapping_add(1));
            let next = FenceIn { node_name, sequence, pairs: Vec::new(), ..self.report };
            std::mem::replace(self, Self::starting(next, self.tasks)).report
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(node_id: u32, node_count: u32, sequence: u32, keys: &[&str]) -> FenceIn {
        let pairs = keys.iter().map(|&key| Pair { key: key.into(), value: "v".into() }).collect();
        FenceIn { node_id, node_name: "n".into(), node_count, sequence, pairs }
    }

    #[test]
    fn a_fence_goes_up_when_each_task_and_node_is_in_once() {
        let mut fence = Fence::new(4, "n".into(), 3, 1);
        fence.add_child(report(5, 2, 1, &["a"])).unwrap();
        fence.add_task();
        for stray in [report(5, 2, 1, &["b"]), report(7, 1, 2, &["c"]), report(8, 1, 1, &["d"])] {
            fence.add_child(stray).unwrap();
            assert_eq!(fence.take_report(), None);
        }
        fence.add_child(report(7, 1, 1, &["e"])).unwrap();
        assert_eq!(fence.take_report(), Some(report(4, 4, 1, &["a", "e"])));

        fence.add_child(report(7, 1, 1, &["e"])).unwrap();
        assert_eq!((fence.sequence(), fence.is_awaited()), (2, false));
    }
}

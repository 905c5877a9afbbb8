//! How many tasks each of a step's nodes gets, and which.

use std::iter::repeat_n;

use slurmd_wire::ReturnCode;

use super::allocation::Allocation;
use super::demand::{AcrossNodes, Memory};
use super::grant::{Grant, GrantKind, TaskOrder};
use super::refusal::{Refusal, Shortage};
use super::trial::Trial;

/// A layout counts a node's tasks in 16 bits, of which two values are special.
const MOST_TASKS_ON_A_NODE: u32 = 0xfffd;

impl Trial<'_> {
    /// The number of tasks on each of `nodes`.
    pub fn lay_out(&self, nodes: &[usize], tasks: u32) -> Result<(Vec<u32>, TaskOrder), Refusal> {
        if u64::from(tasks) > nodes.len() as u64 * u64::from(self.job.max_tasks_per_node) {
            return Err(ReturnCode::BAD_TASK_COUNT.into());
        }
        let slots = self.slots(nodes)?;
        let distribution = &self.demand.distribution;
        let mut deal = Deal { counts: vec![0; nodes.len()], left: tasks };
        let order = match distribution.across_nodes {
            AcrossNodes::Cyclic => {
                let missing =
                    u64::from(tasks).saturating_sub(slots.iter().map(|&n| u64::from(n)).sum());
                let extra = u32::try_from(missing.div_ceil(nodes.len() as u64)).unwrap_or(tasks);
                deal.rounds(1, |node| slots[node].saturating_add(extra));
                TaskOrder::Turns(1)
            }
            AcrossNodes::Plane(size) => {
                deal.rounds(1, |_| 1);
                if size > 1 {
                    deal.rounds(size, |node| slots[node].min(size));
                    deal.rounds(size, |node| slots[node]);
                }
                deal.rounds(size, |_| u32::MAX);
                TaskOrder::Turns(size)
            }
            AcrossNodes::Arbitrary => {
                let listed = self.listed(nodes, tasks)?;
                listed.iter().for_each(|&node| deal.counts[node] += 1);
                TaskOrder::Listed(listed)
            }
            AcrossNodes::Block if self.job.is_ranked => {
                let order = self.job.by_turn(nodes.iter().copied());
                deal.rounds(1, |turn| slots[order[turn]]);
                deal.rounds(1, |_| u32::MAX);
                let counts = deal.counts.clone();
                order.iter().zip(counts).for_each(|(&node, count)| deal.counts[node] = count);
                TaskOrder::Topology
            }
            AcrossNodes::Block => {
                let packs = distribution.packs.unwrap_or(self.job.packs_nodes);
                deal.rounds(1, |_| 1);
                deal.rounds(if packs { u32::MAX } else { 1 }, |node| slots[node]);
                deal.rounds(1, |_| u32::MAX);
                TaskOrder::Block
            }
        };
        if deal.counts.iter().any(|count| !(1..=MOST_TASKS_ON_A_NODE).contains(count)) {
            return Err(ReturnCode::BAD_TASK_COUNT.into());
        }
        Ok((deal.counts, order))
    }

    /// How many tasks each node takes before any is given more than it has CPUs for.
    fn slots(&self, nodes: &[usize]) -> Result<Vec<u32>, Refusal> {
        let demand = self.demand;
        let mut gres_before = vec![0; demand.gres.len()];
        let mut slots = Vec::with_capacity(nodes.len());
        for (place, &index) in nodes.iter().enumerate() {
            let node = self.node(index);
            let (mut cpus, mut used) = (u64::from(node.cpus), self.taken(index).cpus);
            let mut per_task = demand.cpus_per_task.max(1);
            if self.uses_one_thread() {
                (cpus, used) = (cpus / u64::from(node.threads), used / u64::from(node.threads));
            } else if demand.tasks_per_core == Some(1) {
                per_task = per_task.max(self.threads_per_core().unwrap_or(node.threads).into());
            }
            cpus = cpus.saturating_sub(used);

            if let Some(Memory::PerCpu(amount)) = demand.memory.filter(|_| self.job.counts_memory) {
                // Even an overlapping step goes where memory is unclaimed, while there is any.
                let unclaimed = node.memory.saturating_sub(self.held(index).memory) / amount;
                if unclaimed > 0 || demand.kind == GrantKind::Exclusive {
                    cpus = cpus.min(unclaimed);
                }
            }

            let is_last = place + 1 == nodes.len();
            let by_gres = self.cpus_for_gres(index, is_last.then_some(&gres_before));
            cpus = cpus.min(by_gres.map_err(|lack| {
                lack.refusal_as(self.layout_failure()).saying(match lack {
                    Shortage::Memory => "the step's nodes have not the memory for its GRES",
                    _ => "the step's nodes have fewer GRES than it asks for",
                })
            })?);
            for (sum, want) in gres_before.iter_mut().zip(&demand.gres) {
                *sum = sum.saturating_add(self.free_gres(index, want).unwrap_or(0));
            }

            let limit =
                demand.tasks_per_node.map_or(u64::MAX, |n| per_task.saturating_mul(n.into()));
            slots.push(u32::try_from((cpus / per_task).clamp(1, limit)).unwrap_or(u32::MAX));
        }
        Ok(slots)
    }

    fn listed(&self, nodes: &[usize], tasks: u32) -> Result<Vec<usize>, Refusal> {
        let listed =
            if self.demand.task_nodes.is_empty() { nodes } else { &self.demand.task_nodes };
        if listed.len() != tasks as usize {
            let text = "an arbitrary distribution must name one node for each task";
            return Err(Refusal::new(self.layout_failure(), text));
        }
        let place = |node| nodes.binary_search(node).map_err(|_| Shortage::Nodes.refusal());
        listed.iter().map(place).collect()
    }
}

/// Tasks being dealt to nodes like cards.
struct Deal {
    counts: Vec<u32>,
    left: u32,
}

impl Deal {
    /// Gives each node `hand` tasks in turn, until none is left or each has reached its limit.
    fn rounds(&mut self, hand: u32, limit: impl Fn(usize) -> u32) {
        self.watched_rounds(hand, limit, |_, _| {});
    }

    fn watched_rounds(
        &mut self,
        hand: u32,
        limit: impl Fn(usize) -> u32,
        mut dealt: impl FnMut(usize, u32),
    ) {
        let mut players: Vec<usize> = (0..self.counts.len()).collect();
        while self.left > 0 && !players.is_empty() {
            players.retain(|&node| {
                let count = hand.min(self.left).min(limit(node).saturating_sub(self.counts[node]));
                self.counts[node] += count;
                self.left -= count;
                dealt(node, count);
                count > 0
            });
        }
    }
}

/// The numbers of the tasks on each of a grant's nodes.
pub fn task_ids(grant: &Grant, job: &Allocation) -> Vec<Vec<u32>> {
    let tasks = |place: usize| grant.nodes[place].tasks.min(MOST_TASKS_ON_A_NODE);
    let in_blocks = |order: Vec<usize>| -> Vec<usize> {
        order.into_iter().flat_map(|place| repeat_n(place, tasks(place) as usize)).collect()
    };
    let places = match &grant.task_order {
        TaskOrder::Block => in_blocks((0..grant.nodes.len()).collect()),
        TaskOrder::Topology => in_blocks(job.by_turn(grant.nodes.iter().map(|node| node.job_node))),
        TaskOrder::Listed(places) => places.clone(),
        &TaskOrder::Turns(hand) => {
            let mut places = Vec::new();
            let mut deal = Deal { counts: vec![0; grant.nodes.len()], left: u32::MAX };
            deal.watched_rounds(hand, tasks, |place, n| places.extend(repeat_n(place, n as usize)));
            places
        }
    };
    let mut ids = vec![Vec::new(); grant.nodes.len()];
    for (id, place) in (0..).zip(places) {
        if let Some(ids) = ids.get_mut(place) {
            ids.push(id);
        }
    }
    ids
}

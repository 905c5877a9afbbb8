//! A fence between nodes: none leaves before all have come, and each gets the data of all.
//!
//! Each fence is a plain sequence of sends and receives. What comes early waits in an inbox.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};

use slurmd_link::{FenceAlgorithm, Mpi};
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tracing::warn;

use crate::Process;
use crate::group::{Branch, Group};
use crate::network::{Body, Fault, Leg, Network, Started};

/// Far more fences than a program has open at once, each with a message from every node.
const EARLY_MESSAGES_PER_NODE: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Shape {
    Tree,
    Ring,
}

pub struct Letter {
    pub place: usize,
    pub sequence: u32,
    pub leg: Leg,
    pub members: Vec<Process>,
    pub data: Vec<u8>,
}

pub struct Fences {
    network: &'static Network,
    /// How many fences each group has begun.
    counts: RefCell<HashMap<(Shape, Vec<Process>), u32>>,
    inbox: RefCell<VecDeque<Letter>>,
    news: Notify,
}

impl Fences {
    pub fn new(network: &'static Network) -> Self {
        Self { network, counts: RefCell::default(), inbox: RefCell::default(), news: Notify::new() }
    }

    pub fn receive(&self, letter: Letter) {
        let mut inbox = self.inbox.borrow_mut();
        if inbox.len() >= EARLY_MESSAGES_PER_NODE * self.network.layout.nodes.len() {
            warn!("dropped a PMIx message for a fence that no task here has joined");
            inbox.pop_front();
        }
        inbox.push_back(letter);
        self.news.notify_waiters();
    }

    /// Makes the contacts that a fence of `group` needs, while the tasks are starting. Which nodes
    /// are stock is best asked before they have ended, too.
    pub async fn prepare(&self, group: &Group) {
        let network = self.network;
        let Ok(branch) = branch(network, group).await else { return };
        if network.settings.direct && network.settings.connects_early {
            for place in branch.parent.into_iter().chain([group.neighbours().1]) {
                drop(network.send(place, 0, Body::Greeting(Vec::new())));
            }
        }
    }

    /// Returns the data of all nodes, one after the other in any order.
    pub async fn run(
        &self,
        group: &Group,
        members: &[Process],
        collects: bool,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, Fault> {
        let settings = self.network.settings;
        let shape = match settings.fence {
            _ if !settings.direct => Shape::Tree,
            FenceAlgorithm::Ring => Shape::Ring,
            FenceAlgorithm::Mixed if collects && !data.is_empty() => Shape::Ring,
            FenceAlgorithm::Mixed | FenceAlgorithm::Tree => Shape::Tree,
        };
        let sequence = {
            let mut counts = self.counts.borrow_mut();
            let count = counts.entry((shape, members.to_vec())).or_default();
            std::mem::replace(count, count.wrapping_add(1))
        };
        let fence = Fence { fences: self, shape, group, members, sequence };
        let outcome = match shape {
            Shape::Tree => fence.up_and_down(data).await,
            Shape::Ring => fence.around(data).await,
        };
        // Whatever is left came twice.
        self.inbox.borrow_mut().retain(|letter| !fence.owns(letter));
        let Mpi { nodes, tree_width, .. } = self.network.layout;
        if outcome.is_ok() && group.places.len() == nodes.len() {
            let joins_stock = shape == Shape::Ring || nodes.len() >= (*tree_width).into();
            let started = if joins_stock { Started::All } else { Started::Ours };
            self.network.started.set(started.max(self.network.started.get()));
        }
        outcome
    }

    /// Waits for the group's other nodes, so far as they are ours. No task can ask for this one.
    pub async fn part(&self, group: &Group) -> Result<(), Fault> {
        let fence = Fence { fences: self, shape: Shape::Tree, group, members: &[], sequence: 0 };
        fence.up_and_down(Vec::new()).await.map(drop)
    }
}

/// Where stock has no tree, a stock node must hear nothing of the fence. Ours hold it among
/// themselves, with the first as the parent of the others.
async fn branch(network: &'static Network, group: &Group) -> Result<Branch, Fault> {
    if let Some(branch) = group.branch(network.layout.tree_width) {
        return Ok(branch);
    }
    for &place in &group.places[..group.own] {
        if network.is_ours(place).await? {
            return Ok(Branch { parent: Some(place), children: Vec::new() });
        }
    }
    let later = &group.places[group.own + 1..];
    later.iter().for_each(|&place| drop(spawn_local(network.is_ours(place))));
    let mut children = Vec::new();
    for &place in later {
        children.extend(network.is_ours(place).await?.then_some(place));
    }
    Ok(Branch { parent: None, children })
}

struct Fence<'a> {
    fences: &'a Fences,
    shape: Shape,
    group: &'a Group,
    members: &'a [Process],
    sequence: u32,
}

impl Fence<'_> {
    async fn up_and_down(&self, mut data: Vec<u8>) -> Result<Vec<u8>, Fault> {
        let (network, places) = (self.fences.network, &self.group.places);
        let Branch { parent, mut children } = branch(network, self.group).await?;
        for &child in &children {
            data.extend(self.take(child, |leg| leg == Leg::Up).await?.data);
        }
        let mut source = parent;
        // Without direct connections, the root of stock's tree answers every node itself.
        if !network.settings.direct && places.len() >= network.layout.tree_width.into() {
            source = parent.and(Some(places[0]));
            children = if parent.is_some() { Vec::new() } else { places[1..].to_vec() };
        }
        if let Some((parent, source)) = parent.zip(source) {
            self.send(parent, Leg::Up, &data).await?;
            data = self.take(source, |leg| leg == Leg::Down).await?.data;
        }
        // A few at a time, since each has a copy of the data.
        for batch in children.chunks(32) {
            let sends: Vec<_> = batch.iter().map(|&to| self.send(to, Leg::Down, &data)).collect();
            for send in sends {
                send.await?;
            }
        }
        Ok(data)
    }

    /// Each node's data travels the ring until it reaches the node before its origin.
    async fn around(&self, mut data: Vec<u8>) -> Result<Vec<u8>, Fault> {
        let (previous, next) = self.group.neighbours();
        let [own, size] =
            [self.group.own, self.group.places.len()].map(|n| u32::try_from(n).unwrap_or(u32::MAX));
        let mut awaited: Vec<_> = (0..size).map(|origin| origin != own).collect();
        let pass_on = async |origin: u32, data: &[u8]| {
            if origin == (own + 1) % size {
                return Ok(());
            }
            let hops = (own + size - origin) % size;
            self.send(next, Leg::Ring { origin, from: own, hops }, data).await
        };
        pass_on(own, &data).await?;
        for _ in 1..size {
            let is_awaited = |leg| matches!(leg, Leg::Ring { origin, .. } if awaited.get(origin as usize) == Some(&true));
            let letter = self.take(previous, is_awaited).await?;
            if let Leg::Ring { origin, .. } = letter.leg {
                awaited[origin as usize] = false;
                pass_on(origin, &letter.data).await?;
            }
            data.extend(letter.data);
        }
        Ok(data)
    }

    fn send(
        &self,
        place: usize,
        leg: Leg,
        data: &[u8],
    ) -> impl Future<Output = Result<(), Fault>> + use<> {
        let body = Body::Fence { leg, members: self.members.to_vec(), data: data.to_vec() };
        self.fences.network.send(place, self.sequence, body)
    }

    async fn take(&self, place: usize, wanted: impl Fn(Leg) -> bool) -> Result<Letter, Fault> {
        let find = || {
            let mut inbox = self.fences.inbox.borrow_mut();
            let is_it =
                |letter: &Letter| letter.place == place && self.owns(letter) && wanted(letter.leg);
            inbox.iter().position(is_it).and_then(|index| inbox.remove(index))
        };
        let arrival = async {
            loop {
                match find() {
                    Some(letter) => return letter,
                    None => self.fences.news.notified().await,
                }
            }
        };
        self.fences.network.expect(place, arrival).await
    }

    fn owns(&self, letter: &Letter) -> bool {
        // In place of each member, stock writes the first.
        let is_stocks = letter.members.len() == self.members.len()
            && letter.members.iter().all(|member| Some(member) == self.members.first());
        letter.sequence == self.sequence
            && matches!(letter.leg, Leg::Ring { .. }) == (self.shape == Shape::Ring)
            && (is_stocks || letter.members == self.members)
    }
}

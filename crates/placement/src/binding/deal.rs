//! Deals a step's abstract CPUs out to its tasks.
//!
//! CPUs are offered to one task after another, in an order that the distribution sets. An offer is
//! turned down if the CPU is not the step's, or its core or socket has reached a quota.

use slurmd_wire::NO_VAL16;

use crate::topology::Grid;
use crate::{IdSet, Topology};

/// The second level of `--distribution`. The third only affects which cores the controller picks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// Fills a socket before the next.
    Block,
    /// Moves to the next socket after each task.
    Cyclic,
    /// Moves to the next socket after each CPU.
    FullyCyclic,
}

impl Order {
    /// From Slurm's number, whose lowest hexadecimal digit is for nodes and the next for sockets.
    pub fn new(distribution: u32, block_by_default: bool) -> Self {
        const PLANE: u32 = 4;
        const UNKNOWN: u32 = 0x2000;
        match distribution & 0xf0ff {
            0x21 | 0x22 | PLANE => Self::Block,
            0x31 | 0x32 => Self::FullyCyclic,
            1..=3 | UNKNOWN if block_by_default => Self::Block,
            _ => Self::Cyclic,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub tasks: usize,
    pub cpus_per_task: usize,
    pub tasks_per_core: Option<usize>,
    pub tasks_per_socket: Option<usize>,
    pub threads_per_core: Option<usize>,
    /// Whether a task keeps the next one off the rest of its last core.
    pub whole_cores: bool,
    pub order: Order,
}

/// A limit as srun sends it.
pub(super) fn quota(value: u16) -> Option<usize> {
    (value != 0 && value != NO_VAL16).then_some(value.into())
}

/// Each task's CPUs, or `None` if they do not fit.
pub(super) fn deal(topology: &Topology, cpus: &IdSet, mut demand: Demand) -> Option<Vec<IdSet>> {
    let threads = Grid::of(topology.registered).threads;
    // Threads that exist only in the configuration cannot be missed.
    let threads_in_use = demand.threads_per_core.filter(|_| threads <= topology.grid.threads);
    let least = threads_in_use.map_or(0, |used| demand.cpus_per_task * (threads / used));
    if cpus.len() < least.max(demand.tasks) {
        return None;
    }
    demand.cpus_per_task = demand.cpus_per_task.min(cpus.len().checked_div(demand.tasks)?);

    let mut table = Table::new(topology, cpus, demand);
    while !table.is_done() {
        let before = table.served.len();
        match demand.order {
            Order::Block => table.sweep(),
            Order::Cyclic | Order::FullyCyclic => table.rotate(),
        }
        if table.served.len() == before {
            return None;
        }
    }
    Some(table.served)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Offer {
    Declined,
    Taken,
    /// The task has all that it needs, and this many CPUs after the offered one stay unused.
    Completed {
        skip: usize,
    },
}

#[derive(Clone, Copy, Default)]
struct Load {
    tasks: usize,
    threads: usize,
}

struct Table<'a> {
    grid: Grid,
    size: usize,
    cpus: &'a IdSet,
    demand: Demand,
    served: Vec<IdSet>,
    /// The CPUs of the task being served. One may come twice, after the loads were forgotten.
    hand: Vec<usize>,
    cores: Vec<Load>,
    socket_tasks: Vec<usize>,
    /// For the cyclic orders: whose turn it is, and how many CPUs each socket has offered.
    socket: usize,
    offered: Vec<usize>,
}

impl<'a> Table<'a> {
    fn new(topology: &Topology, cpus: &'a IdSet, demand: Demand) -> Self {
        let (grid, size) = (topology.grid, topology.size());
        Self {
            grid,
            size,
            cpus,
            demand,
            served: Vec::new(),
            hand: Vec::new(),
            cores: vec![Load::default(); size],
            socket_tasks: vec![0; size],
            socket: 0,
            offered: vec![0; grid.sockets],
        }
    }

    fn is_done(&self) -> bool {
        self.served.len() >= self.demand.tasks
    }

    /// Lets further tasks share CPUs with those already served.
    fn forget_loads(&mut self) {
        self.cores.fill(Load::default());
        self.socket_tasks.fill(0);
        self.offered.fill(0);
    }

    /// Offers every CPU once, in rising order.
    fn sweep(&mut self) {
        self.forget_loads();
        let mut cpu = 0;
        while cpu < self.size && !self.is_done() {
            cpu += 1 + if let Offer::Completed { skip } = self.offer(cpu) { skip } else { 0 };
        }
    }

    /// Makes as many offers as there are CPUs, with the sockets taking turns.
    fn rotate(&mut self) {
        let (sockets, width) = (self.grid.sockets, self.grid.socket_width());
        for _ in 0..self.size {
            if self.is_done() {
                return;
            }
            let mut turns = (self.socket..sockets).chain(0..self.socket);
            match turns.find(|&socket| self.offered[socket] < width) {
                Some(socket) => self.socket = socket,
                None => self.forget_loads(),
            }
            let cpu = (self.socket * width + self.offered[self.socket]) % self.size;
            self.offered[self.socket] += 1;
            let next = (self.socket + 1) % sockets;
            match (self.offer(cpu), self.demand.order) {
                (Offer::Taken, Order::FullyCyclic) => self.socket = next,
                (Offer::Completed { skip }, order) => {
                    // Under fcyclic, stock skips on the socket whose turn comes, not on the one just used.
                    let skipping = if order == Order::FullyCyclic { next } else { self.socket };
                    self.offered[skipping] += skip;
                    self.socket = next;
                }
                _ => {}
            }
        }
    }

    fn offer(&mut self, cpu: usize) -> Offer {
        let (demand, threads) = (self.demand, self.grid.threads);
        let core = &mut self.cores[cpu / threads];
        let socket_tasks = &mut self.socket_tasks[cpu / self.grid.socket_width()];
        let quotas = [
            (core.tasks, demand.tasks_per_core),
            (core.threads, demand.threads_per_core),
            (*socket_tasks, demand.tasks_per_socket.filter(|_| demand.order == Order::Block)),
        ];
        let is_full = quotas.iter().any(|&(load, quota)| quota.is_some_and(|most| load >= most));
        if is_full || !self.cpus.contains(cpu) {
            return Offer::Declined;
        }
        core.threads += 1;
        self.hand.push(cpu);
        if self.hand.len() < demand.cpus_per_task {
            return Offer::Taken;
        }
        core.tasks += 1;
        *socket_tasks += 1;
        self.served.push(self.hand.drain(..).collect());
        // For tasks wider than a core, stock skips the threads used of the last one, not those left.
        let skip = match demand.cpus_per_task {
            _ if !demand.whole_cores => 0,
            narrow if narrow < threads => threads - narrow,
            wide => wide % threads,
        };
        Offer::Completed { skip }
    }
}

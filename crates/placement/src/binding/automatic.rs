//! Binding to a unit (threads, cores, sockets or NUMA nodes), named or guessed.

use slurmd_conf::BindUnit;
use slurmd_wire::{CpuBindFlags as Flags, LaunchFlags};

use super::deal::{Demand, Order, deal, quota};
use super::{BindingError, CpuBinding, Request};
use crate::IdSet;

const UNITS: Flags =
    Flags::TO_THREADS.union(Flags::TO_CORES).union(Flags::TO_SOCKETS).union(Flags::TO_LDOMS);

/// How many units of one kind the step has.
#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    pub whole: usize,
    partial: usize,
}

impl Request<'_> {
    pub(super) fn bind_automatically(&self, mut flags: Flags) -> Result<CpuBinding, BindingError> {
        if !flags.intersects(UNITS) {
            let Some(unit) = self.guess_unit() else { return Ok(self.share_all(flags)) };
            flags |= unit;
        }
        let demand = self.demand(flags);
        match deal(self.topology, &self.bindable, demand) {
            Some(dealt) => {
                let masks = dealt.iter().map(|cpus| self.widen(cpus, flags)).collect();
                Ok(CpuBinding::masks(self.topology, flags - UNITS, masks))
            }
            None if self.launch.flags.contains(LaunchFlags::OVERCOMMIT) => {
                Ok(self.share_all(flags))
            }
            None => Err(BindingError::Layout {
                tasks: demand.tasks,
                cpus_per_task: demand.cpus_per_task,
                allowed: self.allowed(flags),
            }),
        }
    }

    /// Counts the units that are `width` abstract CPUs wide.
    pub(super) fn census(&self, width: usize) -> Census {
        let (grid, size) = (self.topology.grid, self.topology.size());
        let mut census = Census::default();
        for first in (0..grid.sockets * grid.socket_width()).step_by(width) {
            let own = (first..first + width).filter(|cpu| self.bindable.contains(cpu % size));
            match own.count() {
                0 => {}
                count if count == width => census.whole += 1,
                _ => census.partial += 1,
            }
        }
        census
    }

    /// The widest unit of which the step has one for each CPU that it asked for, or else the site's.
    fn guess_unit(&self) -> Option<Flags> {
        let wanted = self.tasks().saturating_mul(self.cpus_per_task());
        let spares_threads = self.allocation.spared_threads() > 0;
        let fits = |&(_, width): &(Flags, usize)| {
            let Census { whole, partial } = self.census(width);
            whole + partial == wanted && (partial == 0 || spares_threads)
        };
        let grid = self.topology.grid;
        let units = [
            (Flags::TO_SOCKETS, grid.socket_width()),
            (Flags::TO_CORES, grid.threads),
            (Flags::TO_THREADS, 1),
        ];
        let default = match self.host.config.task_plugin_param.autobind {
            Some(BindUnit::Threads) => Some(Flags::TO_THREADS),
            Some(BindUnit::Cores) => Some(Flags::TO_CORES),
            Some(BindUnit::Sockets) => Some(Flags::TO_SOCKETS),
            Some(BindUnit::None) | None => None,
        };
        units.into_iter().find(fits).map(|(unit, _)| unit).or(default)
    }

    fn cpus_per_task(&self) -> usize {
        self.slice.cpus_per_task.max(1).into()
    }

    fn demand(&self, flags: Flags) -> Demand {
        let launch = self.launch;
        let parameters = self.host.config.select_parameters.unwrap_or_default();
        let one_thread = flags.contains(Flags::ONE_THREAD_PER_CORE).then_some(1);
        Demand {
            tasks: self.tasks(),
            cpus_per_task: self.cpus_per_task(),
            tasks_per_core: quota(launch.tasks_per_core),
            tasks_per_socket: quota(launch.tasks_per_socket),
            threads_per_core: quota(launch.threads_per_core).or(one_thread),
            whole_cores: flags.contains(Flags::TO_CORES) || launch.tasks_per_core == 1,
            order: Order::new(launch.task_distribution, parameters.core_default_dist_block),
        }
    }

    /// From a task's abstract CPUs to all that the step has of the units which they lie in.
    fn widen(&self, cpus: &IdSet, flags: Flags) -> IdSet {
        let grid = self.topology.grid;
        let width = if flags.contains(Flags::TO_THREADS) {
            1
        } else if flags.contains(Flags::TO_CORES) {
            grid.threads
        } else if flags.contains(Flags::TO_SOCKETS) && grid.socket_width() > 1 {
            (self.topology.size() / grid.sockets).max(1)
        } else {
            1
        };
        let units: IdSet = cpus.iter().map(|cpu| cpu / width).collect();
        let widened = self.bindable.iter().filter(|cpu| units.contains(cpu / width));
        self.locate(&widened.collect(), flags)
    }
}

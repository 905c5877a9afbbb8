//! The cores that `CoreSpecCount` or `CpuSpecList` keep for the system.

use slurmd_conf::{Config, Node};

use crate::topology::Grid;
use crate::{Geometry, IdSet, Release, Topology};

/// Which cores `CoreSpecCount` takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SpecOrder {
    #[default]
    Last,
    /// Under `SchedulerParameters=spec_cores_first`.
    First,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reserved {
    /// Abstract CPUs, for the registration. The controller refuses a node that names other cores than it.
    pub cpu_spec_list: IdSet,
    pub cpus: IdSet,
    /// Where slurmd runs: on `cpus`, or under `SlurmdOffSpec` on the others.
    pub daemon_cpus: IdSet,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("CpuSpecList={list} is not a list of CPUs from 0 to {highest}")]
pub struct ReservationError {
    list: String,
    highest: u16,
}

impl Reserved {
    pub(crate) fn new(
        topology: &Topology,
        node: &Node,
        config: &Config,
        release: Release,
        order: SpecOrder,
    ) -> Result<Option<Self>, ReservationError> {
        let line = Geometry::configured(node);
        let grid = Grid::of(if release.node_picks_spec_cores { topology.registered } else { line });
        let cpus_per_core =
            if usize::from(line.cpus) > grid.all_cores() { grid.threads } else { 1 };
        let count = node.specialization.core_count.into();
        let cores: IdSet = match (&node.specialization.cpu_list, order) {
            (Some(list), _) => read(list, line)?.iter().map(|cpu| cpu / cpus_per_core).collect(),
            (None, SpecOrder::First) => grid.cores_across_sockets().take(count).collect(),
            (None, SpecOrder::Last) => grid.cores_across_sockets().rev().take(count).collect(),
        };
        if cores.is_empty() {
            return Ok(None);
        }
        let cpus = topology.cpus_of_cores(&cores);
        let others = topology.cpus() - &cpus;
        let keeps_off = config.task_plugin_param.slurmd_off_spec && !others.is_empty();
        let width = if release.node_picks_spec_cores { grid.threads } else { cpus_per_core };
        Ok(Some(Self {
            cpu_spec_list: cores.iter().flat_map(|core| core * width..(core + 1) * width).collect(),
            daemon_cpus: if keeps_off { others } else { cpus.clone() },
            cpus,
        }))
    }
}

fn read(list: &str, line: Geometry) -> Result<IdSet, ReservationError> {
    let cpus = list.parse::<IdSet>().ok().filter(|cpus| cpus.span() <= line.cpus.into());
    cpus.ok_or_else(|| ReservationError { list: list.into(), highest: line.cpus.saturating_sub(1) })
}

//! The cores that `CoreSpecCount` or `CpuSpecList` keep for the system.

use slurmd_conf::{Config, Node, NumberList};
use slurmd_release::Release;

use crate::topology::Grid;
use crate::{Geometry, IdSet, Topology};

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
    pub cpu_spec_list: String,
    pub cpus: IdSet,
    /// Where slurmd runs: on `cpus`, or under `SlurmdOffSpec` on the others.
    pub daemon_cpus: IdSet,
}

impl Reserved {
    pub(crate) fn new(
        topology: &Topology,
        node: &Node,
        config: &Config,
        release: Release,
        order: SpecOrder,
    ) -> Option<Self> {
        let line = Geometry::configured(node);
        let grid = Grid::of(if release.node_picks_spec_cores { topology.registered } else { line });
        let cpus_per_core = cpus_per_core(line, grid);
        let count = node.specialization.core_count.into();
        let cores: IdSet = match (&node.specialization.cpu_list, order) {
            (Some(list), _) => list.iter().map(|cpu| cpu / cpus_per_core).collect(),
            (None, SpecOrder::First) => grid.cores_across_sockets().take(count).collect(),
            (None, SpecOrder::Last) => grid.cores_across_sockets().rev().take(count).collect(),
        };
        if cores.is_empty() {
            return None;
        }
        let cpus = topology.cpus_of_cores(&cores);
        let others = topology.cpus() - &cpus;
        let keeps_off = config.task_plugin_param.slurmd_off_spec && !others.is_empty();
        let width = if release.node_picks_spec_cores { grid.threads } else { cpus_per_core };
        let whole_cores: IdSet =
            cores.iter().flat_map(|core| core * width..(core + 1) * width).collect();
        // `scontrol` shows this text, and stock rewrites it only to add the other threads of cores.
        let written = node.specialization.cpu_list.as_ref();
        let written = written.filter(|_| width == 1 && !release.node_picks_spec_cores);
        Some(Self {
            cpu_spec_list: written.map_or(whole_cores.to_string(), ToString::to_string),
            daemon_cpus: if keeps_off { others } else { cpus.clone() },
            cpus,
        })
    }
}

impl Topology {
    /// The `CpuSpecList` that reserves every core with a CPU outside `allowed`, if there is one.
    pub fn spec_list_outside(&self, allowed: &IdSet, node: &Node) -> Option<NumberList> {
        let line = Geometry::configured(node);
        let width = cpus_per_core(line, Grid::of(line));
        let cores = self.cores_of_cpus(&(self.cpus() - allowed));
        let cpus = cores.iter().flat_map(|core| core * width..(core + 1) * width);
        let list: IdSet = cpus.filter(|cpu| *cpu < line.cpus.into()).collect();
        NumberList::parse(&list.to_string()).filter(|_| !list.is_empty())
    }
}

/// A line whose `CPUs` counts cores has one number for each core.
fn cpus_per_core(line: Geometry, grid: Grid) -> usize {
    if usize::from(line.cpus) > grid.all_cores() { grid.threads } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{SERVER, SERVER_KEYS, binding_config, machine, release};

    const COUNTS_CORES: &str = "CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2";

    /// The registered list, the reserved CPUs and the daemon's.
    fn reserve(settings: &str, keys: &str, name: &str, order: SpecOrder) -> Option<String> {
        let config = binding_config(settings, keys);
        let node = config.nodes.by_name("n3").unwrap();
        let topology = Topology::new(machine(SERVER), &node, &config, release(name), order);
        let reserved = topology.reserved?;
        Some(format!("{} {} {}", reserved.cpu_spec_list, reserved.cpus, reserved.daemon_cpus))
    }

    #[test]
    fn a_count_takes_cores_from_each_socket_in_turn() {
        let keys = format!("{SERVER_KEYS} CoreSpecCount=3");
        let reserve = |order| reserve("", &keys, "24.11", order).unwrap();
        assert_eq!(reserve(SpecOrder::Last), "6-7,12-15 3,6-7,11,14-15 3,6-7,11,14-15");
        assert_eq!(reserve(SpecOrder::First), "0-3,8-9 0-1,4,8-9,12 0-1,4,8-9,12");
    }

    #[test]
    fn a_list_takes_whole_cores() {
        let reserve = |keys, name| {
            let keys = format!("{keys} CpuSpecList=1,6");
            reserve("TaskPluginParam=SlurmdOffSpec", &keys, name, SpecOrder::Last).unwrap()
        };
        assert_eq!(reserve(SERVER_KEYS, "24.11"), "0-1,6-7 0,3,8,11 1-2,4-7,9-10,12-15");
        assert_eq!(reserve(COUNTS_CORES, "24.11"), "1,6 1,6,9,14 0,2-5,7-8,10-13,15");
        assert_eq!(reserve(COUNTS_CORES, "22.05"), "2-3,12-13 1,6,9,14 0,2-5,7-8,10-13,15");
    }

    #[test]
    fn a_list_of_cores_is_registered_as_written() {
        let keys = format!("{COUNTS_CORES} CpuSpecList=0-4:2");
        let reserved = reserve("", &keys, "24.11", SpecOrder::Last).unwrap();
        assert_eq!(reserved, "0-4:2 0,2,8,10 0,2,8,10");
    }

    #[test]
    fn a_core_with_a_forbidden_thread_is_reserved_whole() {
        let list = |keys, allowed: &str| {
            let config = binding_config("", keys);
            let node = config.nodes.by_name("n3").unwrap();
            let topology =
                Topology::new(machine(SERVER), &node, &config, release("26.05"), SpecOrder::Last);
            topology.spec_list_outside(&allowed.parse().unwrap(), &node).map(|l| l.to_string())
        };
        assert_eq!(list(SERVER_KEYS, "0-15"), None);
        assert_eq!(list(SERVER_KEYS, "1-10,12-15").unwrap(), "0-1,6-7");
        assert_eq!(list(COUNTS_CORES, "1-10,12-15").unwrap(), "0,3");
    }

    #[test]
    fn a_list_beyond_the_node_is_ignored() {
        let reserve =
            |keys| reserve("", &format!("{COUNTS_CORES} {keys}"), "24.11", SpecOrder::Last);
        assert_eq!(reserve("CpuSpecList=8"), None);
        assert_eq!(reserve("CpuSpecList=8 CoreSpecCount=1").unwrap(), "7 7,15 7,15");
    }
}

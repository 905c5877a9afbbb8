//! Inputs for the unit tests: made-up machines, as node n3.

use slurmd_conf::Config;
pub use slurmd_launch::testing::{config, host, release};

use crate::{Geometry, IdSet, Machine, NumaNode, SocketKind, SpecOrder, Topology};

/// From `CPUS:SOCKETS:CORES:THREADS | the CPUs of each core | the CPUs of each NUMA node`.
pub fn machine(description: &str) -> Machine {
    let [figures, cores, nodes] = description.split(" | ").collect::<Vec<_>>().try_into().unwrap();
    let figures: Vec<u16> = figures.split(':').map(|figure| figure.parse().unwrap()).collect();
    let [cpus, sockets, cores_per_socket, threads_per_core] = figures.try_into().unwrap();
    let node = |(id, cpus): (usize, &str)| NumaNode { id, cpus: set(cpus), has_memory: true };
    Machine {
        geometry: Geometry { cpus, boards: 1, sockets, cores_per_socket, threads_per_core },
        sockets: vec![(SocketKind::Package, sockets)],
        cores: cores.split(' ').map(set).collect(),
        numa_nodes: nodes.split(' ').enumerate().map(node).collect(),
    }
}

/// Two sockets of four cores of two threads, numbered as Linux numbers most servers.
pub const SERVER: &str = "16:2:4:2 | 0,8 1,9 2,10 3,11 4,12 5,13 6,14 7,15 | 0-3,8-11 4-7,12-15";
pub const SERVER_KEYS: &str = "CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2";

pub fn set(list: &str) -> IdSet {
    list.parse().unwrap()
}

/// Under cons_tres and task/affinity. `keys` are for n3's line.
pub fn binding_config(settings: &str, keys: &str) -> Config {
    let settings = settings.replace(' ', "\n");
    config(&format!(
        "SelectType=select/cons_tres\nTaskPlugin=task/affinity\n{settings}\nNodeName=DEFAULT {keys}"
    ))
}

pub fn topology(description: &str, config: &Config, name: &str) -> Topology {
    let node = config.nodes.by_name("n3").unwrap();
    Topology::new(machine(description), &node, config, release(name), SpecOrder::Last)
}

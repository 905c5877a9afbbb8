//! Inputs for the unit tests: job 7 of alice on n[1-3], seen from n3.

use slurmd_conf::Config;
use slurmd_wire::{
    Bitmap, Credential, Identity, LaunchTasks, NodeShape, Runs, SignedCredential, StepId,
};

use crate::{
    Environment, Geometry, Host, IdSet, Machine, NumaNode, Release, SocketKind, SpecOrder, Topology,
};

pub fn release(name: &str) -> Release {
    Release::new(name.parse().unwrap())
}

pub fn config(settings: &str) -> Config {
    let text = format!("ClusterName=c\nSlurmctldHost=ctl(10.0.0.1)\n{settings}\nNodeName=n[1-3]\n");
    Config::parse(text, "/etc/slurm/slurm.conf").unwrap().config
}

pub fn host<'a>(config: &'a Config, name: &str) -> Host<'a> {
    Host { config, release: release(name), node: "n3", hostname: "box", cpus: 8, pack_nodes: false }
}

pub fn credential(step: u32) -> SignedCredential {
    let shape = |sockets, cores_per_socket| NodeShape { sockets, cores_per_socket };
    let content = Credential {
        step_id: StepId { sluid: 33, ..StepId::new(7, step) },
        identity: Identity { uid: 1000, gid: 100, ..Identity::default() },
        job_nodes: "n[1-3]".into(),
        job_node_count: 3,
        step_nodes: "n[2-3]".into(),
        node_shapes: Runs(vec![(shape(1, 2), 1), (shape(2, 2), 2)]),
        step_cores: Some(Bitmap::new(10, [5, 6, 8, 9])),
        job_cpus: Runs(vec![(4, 1), (8, 2)]),
        job_memory: Runs(vec![(400, 1), (800, 2)]),
        step_memory: Runs(vec![(20, 1), (60, 1)]),
        ..Credential::default()
    };
    SignedCredential { content, ..SignedCredential::default() }
}

pub fn step_launch() -> LaunchTasks {
    let credential = credential(2);
    LaunchTasks {
        step_id: credential.step_id,
        credential,
        nodes: "n[2-3]".into(),
        task_ids: vec![vec![0, 2], vec![1, 3]],
        task_count: 4,
        work_dir: Some("/w".into()),
        response_ports: vec![4000, 4001],
        io_ports: vec![5000],
        ..LaunchTasks::default()
    }
}

/// Sorted, and without the `SLURM_` that most names start with.
pub fn listing(env: &Environment) -> Vec<String> {
    let entries = env.entries().map(|entry| entry.into_string().unwrap());
    sorted(entries.map(|entry| entry.strip_prefix("SLURM_").unwrap_or(&entry).to_owned()))
}

/// The words of both texts, in the order of [`listing`].
pub fn expected(common: &str, own: &str) -> Vec<String> {
    sorted(common.split_whitespace().chain(own.split_whitespace()).map(String::from))
}

fn sorted(entries: impl Iterator<Item = String>) -> Vec<String> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort();
    entries
}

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

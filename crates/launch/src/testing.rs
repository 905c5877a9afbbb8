//! Inputs for the unit tests: job 7 of alice on n[1-3], seen from n3.

#![allow(clippy::unwrap_used)]

use slurmd_conf::Config;
use slurmd_release::Release;
use slurmd_wire::{
    Bitmap, Credential, Identity, LaunchTasks, NodeShape, Runs, SignedCredential, StepId,
};

use crate::{Environment, Host};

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

//! Made-up jobs and requests, for tests.

use slurmd_conf::HostList;
use slurmd_wire::records::{
    GresTopology, JobDetails, JobRecord, JobResources, NodeGres, NodeRecord, StepmgrRecords,
};
use slurmd_wire::{
    Bitmap, JobGres, NO_VAL16, NodeShape, Runs, StepCreate, StepFlags, StepId, gres_id,
};

pub const JOB: u32 = 7;
pub const UID: u32 = 1000;
/// In MiB.
pub const MEMORY_PER_CPU: u64 = 100;

/// A job that has all of nodes `n1`, `n2` and so on, each given as sockets, cores and threads.
pub fn records(shapes: &[(u16, u16, u16)]) -> StepmgrRecords {
    const CORE_AND_MEMORY: u16 = 0x14;
    let nodes: Vec<NodeRecord> = (1..)
        .zip(shapes)
        .map(|(number, &(sockets, cores_per_socket, threads))| NodeRecord {
            name: format!("n{number}"),
            cpus: sockets * cores_per_socket * threads,
            sockets,
            cores_per_socket,
            threads_per_core: threads,
            cpus_per_core: threads,
            ..NodeRecord::default()
        })
        .collect();
    let names = HostList::from_names(nodes.iter().map(|node| &node.name)).to_string();
    let cores = nodes.iter().map(|node| usize::from(node.sockets * node.cores_per_socket)).sum();
    let shape =
        |n: &NodeRecord| NodeShape { sockets: n.sockets, cores_per_socket: n.cores_per_socket };
    let node_count = u32::try_from(nodes.len()).unwrap_or(u32::MAX);
    let resources = JobResources {
        node_count,
        nodes: names.clone(),
        threads_per_core: NO_VAL16,
        select_flags: CORE_AND_MEMORY,
        usable_cpus: Runs(nodes.iter().map(|node| (node.cpus, 1)).collect()),
        cpus: nodes.iter().map(|node| node.cpus).collect(),
        memory: nodes.iter().map(|node| u64::from(node.cpus) * MEMORY_PER_CPU).collect(),
        node_shapes: Runs(nodes.iter().map(|node| (shape(node), 1)).collect()),
        cores: Some(Bitmap::new(cores, 0..cores)),
        ..JobResources::default()
    };
    let job = JobRecord {
        id: StepId::whole_job(JOB),
        uid: UID,
        gid: UID,
        batch_host: "n1".to_owned(),
        nodes: names,
        node_count,
        resources: Some(resources),
        details: Some(JobDetails::default()),
        ..JobRecord::default()
    };
    StepmgrRecords { job, nodes, ..StepmgrRecords::default() }
}

/// Gives the job the same devices on each node. Each is near one socket, in turn.
pub fn add_devices(
    records: &mut StepmgrRecords,
    name: &str,
    type_name: Option<&str>,
    devices: &[usize],
) {
    const BITS: usize = 8;
    let id = gres_id(name);
    for node in &mut records.nodes {
        let (sockets, each) = (usize::from(node.sockets), usize::from(node.cores_per_socket));
        let topology = devices.iter().map(|&device| GresTopology {
            cores: Some(Bitmap::new(
                sockets * each,
                (0..each).map(|n| device % sockets * each + n),
            )),
            devices: Some(Bitmap::new(BITS, [device])),
            ..GresTopology::default()
        });
        node.gres.push(NodeGres { id, topology: topology.collect(), ..NodeGres::default() });
    }
    let nodes = records.nodes.len();
    records.job.gres.push(JobGres {
        id,
        type_name: type_name.map(Into::into),
        node_count: records.job.node_count,
        total: (devices.len() * nodes) as u64,
        counts: vec![devices.len() as u64; nodes],
        devices: vec![Some(Bitmap::new(BITS, devices.iter().copied())); nodes],
        ..JobGres::default()
    });
}

/// `srun --exact -N nodes -n tasks -m block`.
pub fn request(nodes: u32, tasks: u32) -> StepCreate {
    StepCreate {
        step_id: StepId::whole_job(JOB),
        uid: UID,
        flags: StepFlags::EXCLUSIVE,
        min_nodes: nodes,
        max_nodes: nodes,
        task_count: tasks,
        cpu_count: tasks,
        task_distribution: 2,
        ..StepCreate::default()
    }
}

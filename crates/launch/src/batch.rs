//! How a batch script starts.

use slurmd_conf::HostList;
use slurmd_wire::{BatchLaunch, MEM_PER_CPU, NO_VAL, NO_VAL16};

use crate::environment::{NULL, format_cpus};
use crate::file_name::Fields;
use crate::host::Occupant;
use crate::slice::locate;
use crate::{Environment, Host, Inherited, LaunchError, OutputFiles, Stdio, task_count};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchPlan {
    pub environment: Environment,
    pub inherited: Inherited,
    pub stdio: Stdio,
    pub output: OutputFiles,
    /// 0 is unlimited.
    pub memory_mb: u64,
}

/// `user` is the name of the credential's user. The job's own variables override those of `login`.
pub fn plan_batch(
    host: &Host,
    launch: &BatchLaunch,
    user: &str,
    login: Option<Environment>,
) -> Result<BatchPlan, LaunchError> {
    let (nodes, _) = locate(host, &launch.nodes, "job's host list")?;
    let given = launch.cpus_per_node.0.iter().map(|&(_, repeats)| u64::from(repeats)).sum();
    if given != nodes.len() as u64 {
        return Err(LaunchError::NodeCount { what: "CPUs", given, nodes: nodes.len() });
    }

    let mut env = login.unwrap_or_default();
    env.extend(&launch.env);
    describe_job(&mut env, host, launch, nodes.len());
    describe_tasks(&mut env, host, launch, nodes.len());
    host.forget_gpus(&mut env, "SLURM_JOB_GPUS");
    let occupant = Occupant {
        id: launch.step_id(),
        credential: &launch.credential,
        user,
        node_id: 0,
        cpus: launch.cpus_per_node.get(0).unwrap_or(0).into(),
        oom_kill_step: launch.oom_kill_step,
    };
    host.describe(&mut env, &occupant);
    for name in ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"] {
        env.set(name, 0);
    }

    let fields = Fields {
        release: host.release,
        directory: launch.work_dir.as_deref().unwrap_or_default(),
        job: launch.job_id(),
        step: None,
        sluid: launch.step_id().sluid,
        array_job: launch.array_task_id.map_or(launch.job_id(), |_| launch.array_job_id),
        array_task: launch.array_task_id.unwrap_or(NO_VAL),
        restarts: launch.restart_count.into(),
        job_name: env.bytes("SLURM_JOB_NAME").unwrap_or(NULL),
        user,
        host: host.name_in_files(),
        node: 0,
        task: 0,
    };
    let stdio = Stdio::of_batch(launch, &fields);
    let memory_mb = launch.credential.job_memory.get(0).unwrap_or(0);
    let inherited = Inherited::take(&mut env, host.config, memory_mb, true);
    let output = OutputFiles::new(host, launch.open_mode);
    Ok(BatchPlan { environment: env, inherited, stdio, output, memory_mb })
}

fn describe_job(env: &mut Environment, host: &Host, launch: &BatchLaunch, nodes: usize) {
    env.set("ENVIRONMENT", "BATCH");
    env.set("HOSTNAME", host.node);
    env.set("SLURM_CLUSTER_NAME", &host.config.cluster_name);
    env.set("SLURM_JOB_NUM_NODES", nodes);
    env.set("SLURM_NNODES", nodes);
    env.set("SLURM_JOB_NODELIST", &launch.nodes);
    env.set("SLURM_NODELIST", &launch.nodes);
    env.set("SLURM_JOB_CPUS_PER_NODE", format_cpus(&launch.cpus_per_node));
    env.set_bytes("SLURM_JOB_PARTITION", launch.partition.as_deref().unwrap_or(NULL));
    env.set_some_bytes("SLURM_JOB_ACCOUNT", launch.account.as_deref());
    env.set_some_bytes("SLURM_JOB_QOS", launch.qos.as_deref());
    env.set_some_bytes("SLURM_JOB_RESERVATION", launch.reservation.as_deref());
    env.set_some("SLURM_OVERCOMMIT", launch.overcommit.then_some(1));
    env.set_some("SLURM_RESTART_COUNT", (launch.restart_count > 0).then_some(launch.restart_count));
    if let Some(task) = launch.array_task_id {
        env.set("SLURM_ARRAY_JOB_ID", launch.array_job_id);
        env.set("SLURM_ARRAY_TASK_ID", task);
    }
    if host.release.node_aliases_variable {
        env.set_bytes("SLURM_NODE_ALIASES", launch.alias_list.as_deref().unwrap_or(NULL));
    }
    match launch.requested_memory {
        0 => {}
        memory if memory & MEM_PER_CPU != 0 => env.set("SLURM_MEM_PER_CPU", memory & !MEM_PER_CPU),
        memory => env.set("SLURM_MEM_PER_NODE", memory),
    }
}

fn describe_tasks(env: &mut Environment, host: &Host, launch: &BatchLaunch, nodes: usize) {
    let release = host.release;
    let cpus_per_task =
        if matches!(launch.cpus_per_task, 0 | NO_VAL16) { 1 } else { launch.cpus_per_task };
    if env.get("SLURM_CPUS_PER_TASK").is_some() {
        env.set("SLURM_CPUS_PER_TASK", cpus_per_task);
    }
    if release.corrects_tres_per_task {
        let tres = env
            .get("SLURM_TRES_PER_TASK")
            .and_then(|tres| with_cpus(tres.to_str()?, cpus_per_task));
        env.set_some("SLURM_TRES_PER_TASK", tres);
    }
    env.set_some_bytes("SLURM_TRES_PER_TASK", launch.tres_per_task.as_deref());

    let mut tasks = launch.task_count;
    if tasks == 0 && release.derives_task_count {
        let per_node = env.number::<u32>("SLURM_NTASKS_PER_NODE").unwrap_or(0);
        tasks = per_node.saturating_mul(u32::try_from(nodes).unwrap_or(u32::MAX));
    }
    for name in ["SLURM_NTASKS", "SLURM_NPROCS"] {
        if tasks > 0 && (release.derives_task_count || env.get(name).is_none()) {
            env.set(name, tasks);
        }
    }

    if release.lays_out_batch_tasks {
        let named = env
            .get("SLURM_ARBITRARY_NODELIST")
            .and_then(|list| HostList::parse(list.to_str()?).ok());
        let counts =
            named.and_then(|hosts| task_count::tally(&hosts, nodes)).unwrap_or_else(|| {
                let slots: Vec<u32> =
                    launch.cpus_per_node.iter().map(|cpus| (cpus / cpus_per_task).into()).collect();
                let all = slots.iter().fold(0, |sum: u32, &slots| sum.saturating_add(slots));
                task_count::spread(if tasks > 0 { tasks } else { all }, &slots, host.pack_nodes)
            });
        env.set("SLURM_TASKS_PER_NODE", task_count::format_counts(&counts));
    }
}

/// A list such as `cpu=2,gres/gpu=1` with another number of CPUs, if it has one.
fn with_cpus(tres: &str, cpus: u16) -> Option<String> {
    let (before, count) = tres.split_once("cpu=")?;
    Some(format!("{before}cpu={cpus}{}", count.trim_start_matches(|c| c != ',')))
}

#[cfg(test)]
mod tests;

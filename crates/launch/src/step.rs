//! How this node's tasks of a step start.

use std::ffi::OsString;
use std::net::IpAddr;

use slurmd_wire::{CpuBindFlags, LaunchFlags, LaunchTasks, MemoryBindFlags, NO_VAL, StepId};

use crate::binding::{describe_cpu_binding, describe_memory_binding};
use crate::environment::NULL;
use crate::file_name::Fields;
use crate::host::Occupant;
use crate::{Environment, Host, Inherited, LaunchError, OutputFiles, Slice, Stdio, multi_prog};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepPlan {
    pub slice: Slice,
    /// What the tasks have in common.
    pub environment: Environment,
    pub inherited: Inherited,
    pub tasks: Vec<TaskPlan>,
    pub output: OutputFiles,
    pub terminal: Option<Terminal>,
    /// srun's port for messages from this node.
    pub response_port: Option<u16>,
    /// srun's port for this node's standard streams.
    pub io_port: Option<u16>,
    /// One node of each step tells the user why it was killed.
    pub announces_kill: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskPlan {
    /// As srun knows it, without any heterogeneous offset.
    pub id: u32,
    /// To be set on top of the step's.
    pub environment: Environment,
    /// Under `--multi-prog`, in place of the request's. Empty if the file has no command for this task.
    pub arguments: Option<Vec<OsString>>,
    pub stdio: Stdio,
}

/// The pseudo-terminal of task 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terminal {
    /// srun's port for changes of size.
    pub resize_port: Option<u16>,
    pub columns: u16,
    pub rows: u16,
}

/// `user` is the name of the credential's user, and `srun` the address that the request first came from.
pub fn plan_step(
    host: &Host,
    launch: &LaunchTasks,
    user: &str,
    srun: IpAddr,
) -> Result<StepPlan, LaunchError> {
    let slice = Slice::new(host, launch)?;
    let shifted = |number: u32, offset: Option<u32>| {
        number.checked_add(offset.unwrap_or(0)).ok_or(LaunchError::HetOffset)
    };
    let ranks = slice.task_ids.iter().map(|&task| shifted(task, launch.het.task_offset));
    let ranks = ranks.collect::<Result<Vec<_>, _>>()?;
    let own_port =
        |ports: &[u16]| ports.get((slice.node_index as usize).checked_rem(ports.len())?).copied();
    let response_port = own_port(&launch.response_ports);

    let mut env = Environment::default();
    env.extend(&launch.env);
    let occupant = Occupant {
        id: StepId { job: launch.het.job_id.unwrap_or(launch.job_id()), ..launch.step_id },
        credential: &launch.credential,
        user,
        node_id: shifted(slice.node_index, launch.het.node_offset)?,
        cpus: slice.cpus,
        oom_kill_step: launch.oom_kill_step,
    };
    host.describe(&mut env, &occupant);
    describe_options(&mut env, host, launch);
    env.set("SLURM_SRUN_COMM_HOST", srun.to_canonical());
    env.set("SLURM_LAUNCH_NODE_IPADDR", srun.to_canonical());
    env.set_some("SLURM_SRUN_COMM_PORT", response_port);
    env.set("SLURM_GTIDS", ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(","));

    let fields = Fields {
        release: host.release,
        directory: launch.work_dir.as_deref().unwrap_or_default(),
        job: launch.job_id(),
        step: Some(launch.step_id.step),
        sluid: launch.step_id.sluid,
        array_job: env.number("SLURM_ARRAY_JOB_ID").unwrap_or(launch.job_id()),
        array_task: env.number("SLURM_ARRAY_TASK_ID").unwrap_or(NO_VAL),
        restarts: launch.credential.restart_count.into(),
        job_name: env.bytes("SLURM_JOB_NAME").unwrap_or(NULL),
        user,
        host: host.name_in_files(),
        node: slice.node_index,
        task: 0,
    };
    let (mut tasks, mut size) = (Vec::new(), 0);
    // srun sends the file's text as the first argument.
    let file = launch.argv.get(1).filter(|_| launch.flags.contains(LaunchFlags::MULTI_PROG));
    let commands =
        file.map(|file| multi_prog::commands_of(file, &slice.task_ids)).unwrap_or_default();
    let patterns = [&launch.stdin, &launch.stdout, &launch.stderr].into_iter().flatten();
    let patterns: usize = patterns.map(|pattern| pattern.len()).sum();
    for (local, (&task, rank)) in slice.task_ids.iter().zip(ranks).enumerate() {
        let command = commands.get(&task);
        // Text that expands to nothing still takes time to read.
        let written = patterns + command.map_or(0, |command| command.text.len());
        if written > LARGEST_TASK_LIST {
            return Err(LaunchError::TooLarge);
        }
        let plan = plan_task(launch, Fields { task, ..fields }, command, local, rank);
        size += plan.size().max(written);
        if size > LARGEST_TASK_LIST {
            return Err(LaunchError::TooLarge);
        }
        tasks.push(plan);
    }
    let has_terminal = launch.flags.contains(LaunchFlags::PTY) && slice.task_ids.contains(&0);
    let is_shell = launch.step_id.is_interactive();
    Ok(StepPlan {
        inherited: Inherited::take(&mut env, host.config, slice.step_memory_mb, is_shell),
        tasks,
        output: OutputFiles::new(host, launch.open_mode),
        terminal: has_terminal.then(|| Terminal {
            resize_port: env.number("SLURM_PTY_PORT"),
            columns: env.number("SLURM_PTY_WIN_COL").unwrap_or(0),
            rows: env.number("SLURM_PTY_WIN_ROW").unwrap_or(0),
        }),
        response_port,
        io_port: own_port(&launch.io_ports),
        announces_kill: env.number("SLURM_STEP_KILLED_MSG_NODE_ID").unwrap_or(0)
            == slice.node_index,
        environment: env,
        slice,
    })
}

fn describe_options(env: &mut Environment, host: &Host, launch: &LaunchTasks) {
    env.set_some_bytes("SLURMD_TRES_BIND", launch.tres_bind.as_deref());
    env.set_some_bytes("SLURMD_TRES_FREQ", launch.tres_frequency.as_deref());
    if launch.step_id.is_interactive() {
        host.forget_gpus(env, "SLURM_JOB_GPUS");
        return;
    }
    host.forget_gpus(env, "SLURM_STEP_GPUS");
    // Left set, it would stop a nested srun from using the site's default.
    if env.bytes("SLURM_MPI_TYPE") == Some(b"none") {
        env.remove("SLURM_MPI_TYPE");
    }
    if launch.flags.contains(LaunchFlags::EXTERNAL_LAUNCHER) {
        describe_cpu_binding(env, CpuBindFlags::NONE, b"", host.release);
        describe_memory_binding(env, MemoryBindFlags::NONE, b"", host.release);
    } else {
        let cpus = launch.cpu_bind.as_deref().unwrap_or_default();
        let memory = launch.memory_bind.as_deref().unwrap_or_default();
        describe_cpu_binding(env, launch.cpu_bind_flags, cpus, host.release);
        describe_memory_binding(env, launch.memory_bind_flags, memory, host.release);
    }
}

/// In bytes. What a request says once is repeated for each task, in memory and in the spool.
const LARGEST_TASK_LIST: usize = 16 << 20;

impl TaskPlan {
    fn size(&self) -> usize {
        let files =
            [&self.stdio.stdin, &self.stdio.stdout, &self.stdio.stderr].map(|route| match route {
                crate::Route::File(path) => path.as_os_str().len(),
                _ => 0,
            });
        let arguments = self.arguments.iter().flatten().map(|argument| argument.len() + 8);
        arguments.chain(files).sum()
    }
}

fn plan_task(
    launch: &LaunchTasks,
    fields: Fields,
    command: Option<&multi_prog::Command>,
    local: usize,
    rank: u32,
) -> TaskPlan {
    let id = fields.task;
    let mut environment = Environment::default();
    environment.set("SLURM_PROCID", rank);
    environment.set("SLURM_LOCALID", local);
    let arguments = launch.flags.contains(LaunchFlags::MULTI_PROG).then(|| {
        let [_, _, shared @ ..] = launch.argv.as_slice() else { return Vec::new() };
        let Some(own) = command.and_then(multi_prog::Command::words) else { return Vec::new() };
        own.into_iter().chain(shared.iter().cloned().map(OsString::from)).collect()
    });
    let stdio = if launch.flags.contains(LaunchFlags::PTY) {
        Stdio::of_terminal(id)
    } else {
        Stdio::of_task(launch, fields)
    };
    TaskPlan { id, environment, arguments, stdio }
}

#[cfg(test)]
mod tests;

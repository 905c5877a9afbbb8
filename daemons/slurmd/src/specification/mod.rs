//! From a verified request to the whole specification of a work, so that its stepd needs nothing else.

mod clients;
mod confinement;
mod mpi;
mod options;
mod plugins;
mod pmix;
mod scripts;
mod user;

use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use slurmd_conf::{HostList, ProctrackType};
use slurmd_launch::{
    Environment, Host, Inherited, LaunchError, Route, Stdio, TreePosition, login_failure,
    plan_batch, plan_step, wants_login_environment,
};
use slurmd_link::{
    Batch, Hooks, OutputFiles, Policy, Program, Srun, Step, Stream, Task, Terminal, Tracking, Tree,
    User,
};
use slurmd_placement::{BindingError, IdSet, bind_batch, bind_step, unbound};
use slurmd_wire::{
    BatchLaunch, Credential, LaunchFlags, LaunchTasks, ReturnCode, StepId, Text, Version,
};

use self::confinement::Grant;
pub use self::confinement::{job_namespace, measured_resources};
pub use self::options::{STEPMGR, lacks};
use self::plugins::Origin;
pub use self::scripts::{epilog_owed, has_script, script, script_patterns, script_variables};
pub use self::user::{user, user_name, user_of};
use crate::job::LaunchFailure;
use crate::node::Node;
use crate::peers::Peers;
use crate::setup::Setup;

const LOGIN_PATIENCE: Duration = Duration::from_secs(120);
/// How long a node waits for those below it in the completion tree, and longer for each level.
const TREE_PATIENCE: Duration = Duration::from_secs(60);
const TREE_PATIENCE_PER_LEVEL: Duration = Duration::from_secs(3);

impl From<LaunchError> for LaunchFailure {
    fn from(error: LaunchError) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<BindingError> for LaunchFailure {
    fn from(error: BindingError) -> Self {
        Self::new(error.code(), error)
    }
}

fn gres<'a>(
    setup: &'a Setup,
    host: &Host<'_>,
) -> Result<&'a slurmd_gres::Inventory, LaunchFailure> {
    let found = setup.gres(host.release);
    found
        .map(|found| &found.inventory)
        .map_err(|cause| LaunchFailure::new(ReturnCode::SETUP_ENVIRONMENT_ERROR, cause))
}

fn apply(changes: &[slurmd_gres::Change], environment: &mut Environment) {
    for (name, value) in changes {
        match value {
            Some(value) => environment.set(name, value),
            None => drop(environment.remove(name)),
        }
    }
}

pub fn batch(
    node: &Node,
    version: Version,
    launch: &BatchLaunch,
    user: User,
) -> Result<Step, LaunchFailure> {
    let script = launch.script.as_deref().filter(|script| !script.is_empty());
    let script = script.ok_or_else(|| {
        LaunchFailure::new(ReturnCode::CREATE_BATCH_DIR_ERROR, "the job has no script")
    })?;
    let setup = &node.setup();
    let host = &setup.host(node.release(version));
    let mut plan = plan_batch(host, launch, &user.name.to_string_lossy(), None)?;
    let devices = gres(setup, host)?.plan_job(&launch.credential);
    apply(&devices.environment, &mut plan.environment);
    let login_environment = wants_login_environment(launch).then_some(LOGIN_PATIENCE);
    let step = Step {
        user,
        program: program(
            &launch.argv,
            &plan.environment,
            launch.work_dir.as_ref(),
            &plan.inherited,
        ),
        tasks: vec![task(0, &Environment::default(), None, plan.stdio)],
        output: OutputFiles {
            append: plan.output.append,
            create_folders: plan.output.create_folders,
            label_offset: None,
        },
        nicer: plan.inherited.priority.nicer(),
        hooks: hooks(host, None, None),
        policy: policy(host, true),
        batch: Some(Batch { script: script.into(), login_environment }),
        login_failure: login_environment
            .and_then(|_| login_failure(host, launch.step_id().job, launch.het_job_id)),
        ..Default::default()
    };
    let step = plugins::attach(node, host, Origin::Batch(launch), step);
    let grant = Grant {
        bindings: vec![bind_batch(host, setup.topology(host.release), launch)?],
        oom_kills_step: launch.oom_kill_step,
        frequency: launch.accounting_frequency.as_ref(),
        ..Grant::new(&launch.credential, launch.step_id(), plan.memory_mb, devices)
    };
    let step = options::for_batch(setup, host, launch, grant.confine(node, host, step)?);
    Ok(options::note_missing_priority(&plan.inherited, step))
}

/// What is known of a job from any of its requests.
pub struct Tenant<'a> {
    pub credential: &'a Credential,
    pub id: StepId,
    pub user: &'a User,
    pub x11: Option<&'a slurmd_wire::X11Forwarding>,
    pub het_job: Option<u32>,
    pub work_dir: Option<&'a Text>,
}

/// The step that holds all that a job has on the node, for as long as it has it.
pub async fn extern_step(
    node: &Node,
    version: Version,
    job: Tenant<'_>,
) -> Result<Step, LaunchFailure> {
    let (setup, credential) = (&node.setup(), job.credential);
    let host = &setup.host(node.release(version));
    let list = "job's host list";
    let nodes = HostList::parse(&credential.job_nodes)
        .map_err(|source| LaunchError::HostList { list, source })?;
    let place = nodes
        .position(host.node)
        .ok_or_else(|| LaunchError::NotListed { node: host.node.into(), list })?;
    let [rank, size] = [place, nodes.len()].map(|number| u32::try_from(number).unwrap_or(u32::MAX));
    let position = TreePosition::new(rank, size);
    let parent = position.and_then(|position| nodes.get(position.parent? as usize));
    let silent = Stdio { stdin: Route::Null, stdout: Route::Null, stderr: Route::Null };
    let step = Step {
        user: job.user.clone(),
        program: Program {
            environment: host.extern_environment().variables(),
            ..Default::default()
        },
        tasks: vec![task(rank, &Environment::default(), None, silent)],
        policy: policy(host, false),
        tree: tree(node, credential, position, parent.as_deref()).await,
        x11: clients::forwarding(setup, credential, job.x11, version).await,
        is_extern: Some(()),
        ..Default::default()
    };
    let step = plugins::attach(node, host, Origin::Extern { credential, rank }, step);
    let id = StepId { het_component: None, ..job.id.with_step(StepId::EXTERN) };
    let memory = credential.job_memory.get(place).unwrap_or_default();
    let grant = Grant {
        bindings: vec![unbound(host, setup.topology(host.release), credential)],
        node_index: rank,
        het_job: job.het_job,
        work_dir: job.work_dir,
        ..Grant::new(credential, id, memory, gres(setup, host)?.plan_job(credential))
    };
    grant.confine(node, host, step).map(|step| options::for_extern_step(host, memory, step))
}

/// Where a launch came from.
#[derive(Clone, Copy)]
pub struct Caller {
    pub address: IpAddr,
    pub uid: u32,
    pub version: Version,
}

pub async fn step(
    node: &Node,
    launch: &LaunchTasks,
    user: User,
    srun: Caller,
) -> Result<Step, LaunchFailure> {
    let setup = &node.setup();
    let host = &setup.host(node.release(srun.version));
    let mut plan = plan_step(host, launch, &user.name.to_string_lossy(), srun.address)?;
    let bindings = bind_step(host, setup.topology(host.release), launch, &mut plan)?;
    let masks =
        bindings.iter().map(|binding| IdSet::from_words(binding.cpus.clone().unwrap_or_default()));
    let task_cpus: Vec<_> = masks.map(|cpus| cpus.iter().collect()).collect();
    let devices = gres(setup, host)?.plan_step(launch, &task_cpus);
    apply(&devices.environment, &mut plan.environment);
    for (task, own) in plan.tasks.iter_mut().zip(&devices.tasks) {
        own.environment.iter().for_each(|(name, value)| task.environment.set(name, value));
    }
    let at = |port: Option<u16>| port.map(|port| SocketAddr::new(srun.address, port));
    let labelled = launch.flags.contains(LaunchFlags::LABEL_IO);
    let label_offset = labelled.then(|| launch.het.task_offset.unwrap_or_default());
    let slice = &plan.slice;
    let step = Step {
        user,
        program: program(
            &launch.argv,
            &plan.environment,
            launch.work_dir.as_ref(),
            &plan.inherited,
        ),
        output: OutputFiles {
            append: plan.output.append,
            create_folders: plan.output.create_folders,
            label_offset,
        },
        nicer: plan.inherited.priority.nicer(),
        hooks: hooks(host, launch.task_prolog.as_ref(), launch.task_epilog.as_ref()),
        policy: policy(host, plan.announces_kill),

        srun: Some(Srun {
            protocol: srun.version.to_wire(),
            uid: srun.uid,
            messages: at(plan.response_port),
            stdio: at(plan.io_port),
            stdio_key: std::ffi::OsStr::from_bytes(launch.io_key()).into(),
            node_index: plan.slice.node_index,
            line_buffered: launch.flags.contains(LaunchFlags::BUFFERED_IO),
        }),
        mpi: mpi::mpi(setup, &Peers::of(node), host, launch, slice.node_index).await?,
        uses_display: clients::has_display(setup, &launch.credential).then_some(()),
        node_offset: launch.step_id.het_component.and(launch.het.node_offset),
        terminal: plan.terminal.map(|size| Terminal {
            resizes: at(size.resize_port),
            columns: size.columns,
            rows: size.rows,
        }),
        tree: tree(node, &launch.credential, slice.tree, slice.parent_node.as_deref()).await,
        tasks: plan
            .tasks
            .into_iter()
            .map(|own| task(own.id, &own.environment, own.arguments, own.stdio))
            .collect(),
        ..Default::default()
    };
    let step = clients::find_broadcast(node, launch.step_id, step);
    let step = plugins::attach(node, host, Origin::Tasks(launch, slice), step);
    // The request's sluid is the user's word.
    let id = StepId { sluid: launch.credential.step_id.sluid, ..launch.step_id };
    let grant = Grant {
        bindings,
        allocated: slice.job_node_index.is_some(),
        step_mib: slice.step_memory_mb,
        node_index: slice.node_index,
        task_offset: launch.het.task_offset.unwrap_or_default(),
        oom_kills_step: launch.oom_kill_step,
        frequency: launch.accounting_frequency.as_ref(),
        ..Grant::new(&launch.credential, id, slice.job_memory_mb, devices)
    };
    let step = options::for_tasks(setup, host, launch, grant.confine(node, host, step)?);
    Ok(options::note_missing_priority(&plan.inherited, step))
}

async fn tree(
    node: &Node,
    credential: &Credential,
    position: Option<TreePosition>,
    parent_node: Option<&str>,
) -> Option<Tree> {
    let position = position?;
    let parent = match parent_node {
        Some(name) => Peers::of(node).addresses_in_job(credential, name).await,
        None => Vec::new(),
    };
    let wait =
        TREE_PATIENCE + TREE_PATIENCE_PER_LEVEL * position.max_depth.saturating_sub(position.depth);
    Some(Tree { rank: position.rank, descendants: position.children, wait, parent })
}

fn program(
    arguments: &[Text],
    environment: &Environment,
    folder: Option<&Text>,
    inherited: &Inherited,
) -> Program {
    Program {
        arguments: arguments.iter().map(|argument| argument.as_os_str().into()).collect(),
        environment: environment.variables(),
        folder: folder.cloned().unwrap_or_default().into(),
        umask: inherited.umask,
        nice: inherited
            .priority
            .nice(rustix::process::getpriority_process(None).unwrap_or_default()),
        propagated_limits: inherited.propagated.iter().map(ToString::to_string).collect(),
        ceilings: inherited
            .ceilings
            .iter()
            .map(|(name, value)| (name.to_string(), *value))
            .collect(),
    }
}

fn task(
    id: u32,
    environment: &Environment,
    arguments: Option<Vec<std::ffi::OsString>>,
    stdio: Stdio,
) -> Task {
    let stream = |route| match route {
        Route::Srun => Stream::Srun,
        Route::Null => Stream::Null,
        Route::File(path) => Stream::File(path.into()),
    };
    let (stdin, stdout, stderr) = (stream(stdio.stdin), stream(stdio.stdout), stream(stdio.stderr));
    Task { id, environment: environment.variables(), arguments, stdin, stdout, stderr }
}

fn hooks(host: &Host<'_>, user_prolog: Option<&Text>, user_epilog: Option<&Text>) -> Hooks {
    let site =
        |path: &Option<PathBuf>| Some(host.release.task_hook(host.config, path.as_ref()?).into());
    let user = |path: Option<&Text>| path.filter(|path| !path.is_empty()).cloned().map(Into::into);
    Hooks {
        site_prolog: site(&host.config.task_prolog),
        user_prolog: user(user_prolog),
        user_epilog: user(user_epilog),
        site_epilog: site(&host.config.task_epilog),
    }
}

fn policy(host: &Host<'_>, announces_kill: bool) -> Policy {
    let config = host.config;
    Policy {
        tracking: if config.proctrack_type == ProctrackType::Pgid {
            Tracking::ProcessGroup
        } else {
            Tracking::Descendants
        },
        kill_wait: config.kill_wait,
        suspend_grace: config.suspend_grace,
        unkillable_timeout: host.release.unkillable_step_timeout(config),
        unkillable_program: config.unkillable_step_program.clone().map(Into::into),
        announces_kill,
    }
}

//! From a verified request to the whole specification of a work, so that its stepd needs nothing else.

use std::ffi::CString;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::{self, Gid, Uid};
use slurmd_auth::VerifiedCredential;
use slurmd_conf::{ProctrackType, Scripts};
use slurmd_link::{
    Batch, EpilogOwed, Hooks, Limit, OutputFiles, Payload, Policy, Program, Script, Srun, Step,
    Stream, Task, Terminal, Tracking, Tree, User, Variable,
};
use slurmd_placement::{
    Environment, Host, Inherited, LaunchError, LimitKind, Route, ScriptTrigger, Slice, Stdio,
    plan_batch, plan_step, script_environment, wants_login_environment,
};
use slurmd_wire::{
    BatchLaunch, LaunchFlags, LaunchTasks, ReturnCode, StepId, TerminateJob, Text, Version,
};

use crate::job::LaunchFailure;
use crate::setup::Setup;

const LOGIN_PATIENCE: Duration = Duration::from_secs(120);
/// How long a node waits for those below it in the completion tree, and longer for each level.
const TREE_PATIENCE: Duration = Duration::from_secs(60);
const TREE_PATIENCE_PER_LEVEL: Duration = Duration::from_secs(3);

impl From<LaunchError> for LaunchFailure {
    fn from(error: LaunchError) -> Self {
        Self::new(ReturnCode::INVALID_JOB_CREDENTIAL, error)
    }
}

/// The credential's user. What the controller left out is looked up here.
pub async fn user(credential: &VerifiedCredential) -> User {
    let identity = &credential.identity;
    let name = match &identity.user_name {
        Some(name) if !name.is_empty() => name.as_os_str().into(),
        _ => user_name(identity.uid).await.into(),
    };
    let mut user =
        User { uid: identity.uid, gid: identity.gid, groups: identity.gids.clone(), name };
    if user.groups.is_empty() {
        let (name, gid) =
            (CString::new(user.name.as_bytes()).unwrap_or_default(), Gid::from_raw(user.gid));
        let found = tokio::task::spawn_blocking(move || unistd::getgrouplist(&name, gid)).await;
        user.groups = found
            .ok()
            .and_then(Result::ok)
            .unwrap_or(vec![gid])
            .into_iter()
            .map(Gid::as_raw)
            .collect();
    }
    user
}

/// The number itself, if the user is unknown here.
pub async fn user_name(uid: u32) -> String {
    let found =
        tokio::task::spawn_blocking(move || unistd::User::from_uid(Uid::from_raw(uid))).await;
    if let Ok(Ok(Some(entry))) = found { entry.name } else { uid.to_string() }
}

/// `None` if the site has no such script.
pub fn script(
    host: &Host<'_>,
    scripts: &Scripts,
    environment: impl FnOnce() -> Vec<Variable>,
) -> Option<Payload> {
    let last = scripts.patterns.len().checked_sub(1)?;
    let counted =
        scripts.patterns.iter().skip(if host.release.runs_every_script_line { 0 } else { last });
    Some(Payload::Script(Script {
        // A script that the controller distributes is named without a folder.
        patterns: counted
            .map(|pattern| host.config.path.with_file_name("").join(pattern).into())
            .collect(),
        environment: environment(),
        timeout: scripts.timeout,
    }))
}

pub fn script_variables(
    host: &Host<'_>,
    trigger: ScriptTrigger<'_>,
    user_name: &str,
) -> Vec<Variable> {
    variables(&script_environment(host, trigger, user_name))
}

/// For the case that no order to end the job ever comes, and the launch is all there is to go by.
pub fn epilog_owed(
    host: &Host<'_>,
    credential: &VerifiedCredential,
    trigger: ScriptTrigger<'_>,
    user_name: &str,
) -> Option<EpilogOwed> {
    if host.config.epilog.patterns.is_empty() && host.config.prolog.patterns.is_empty() {
        return None;
    }
    let (het_job_id, spank_env, work_dir) = match trigger {
        ScriptTrigger::Prolog(launch) => (launch.het_job_id, &launch.spank_env, &launch.work_dir),
        ScriptTrigger::Batch(launch) => (launch.het_job_id, &launch.spank_env, &launch.work_dir),
        ScriptTrigger::Tasks(launch) => (0, &launch.spank_env, &launch.work_dir),
        ScriptTrigger::Ending(order) => (order.het_job_id, &order.spank_env, &order.work_dir),
    };
    let order = TerminateJob {
        step_id: credential.step_id.with_step(StepId::WHOLE_JOB),
        het_job_id,
        uid: credential.identity.uid,
        gid: credential.identity.gid,
        credential: Some((**credential).clone()),
        nodes: credential.job_nodes.clone(),
        spank_env: spank_env.clone(),
        work_dir: work_dir.clone(),
        ..Default::default()
    };
    Some(EpilogOwed {
        uid: order.uid,
        cores: own_cores(credential, host.node).unwrap_or_default(),
        can_shrink: credential.job_node_count > 1,
        environment: script_variables(host, ScriptTrigger::Ending(&order), user_name),
    })
}

fn own_cores(credential: &VerifiedCredential, node: &str) -> Option<Vec<u32>> {
    let place = slurmd_conf::HostList::parse(&credential.job_nodes).ok()?.position(node)?;
    let mut widths = credential.node_shapes.0.iter().flat_map(|(shape, repeats)| {
        std::iter::repeat_n(
            usize::from(shape.sockets) * usize::from(shape.cores_per_socket),
            *repeats as usize,
        )
    });
    let first: usize = widths.by_ref().take(place).sum();
    let bits = first..first + widths.next()?;
    let own = credential.job_cores.as_ref()?.ones().filter(|bit| bits.contains(bit));
    own.map(|bit| u32::try_from(bit - first).ok()).collect()
}

pub fn batch(host: &Host<'_>, launch: &BatchLaunch, user: User) -> Result<Payload, LaunchFailure> {
    refuse_if(launch.container.is_some(), "--container")?;
    refuse_if(launch.credential.selinux_context.is_some(), "--context")?;
    let script = launch.script.as_deref().filter(|script| !script.is_empty());
    let script = script.ok_or_else(|| {
        LaunchFailure::new(ReturnCode::CREATE_BATCH_DIR_ERROR, "the job has no script")
    })?;
    let plan = plan_batch(host, launch, &user.name.to_string_lossy(), None)?;
    let login_environment = wants_login_environment(launch).then_some(LOGIN_PATIENCE);
    Ok(Payload::Step(Box::new(Step {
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
        hooks: hooks(host, None, None),
        policy: policy(host, true),
        release: host.release.version.to_wire(),
        batch: Some(Batch { script: script.into(), login_environment }),
        srun: None,
        terminal: None,
        tree: None,
    })))
}

/// Where a launch came from.
#[derive(Clone, Copy)]
pub struct Caller {
    pub address: IpAddr,
    pub uid: u32,
    pub version: Version,
}

pub async fn step(
    setup: &Setup,
    host: &Host<'_>,
    launch: &LaunchTasks,
    user: User,
    srun: Caller,
) -> Result<Step, LaunchFailure> {
    let managed = !launch.stepmgr.is_empty()
        || launch.stepmgr_records.is_some()
        || launch.flags.contains(LaunchFlags::LOCAL_IO);
    refuse_if(managed, "--stepmgr")?;
    refuse_if(launch.container.is_some(), "--container")?;
    refuse_if(launch.credential.selinux_context.is_some(), "--context")?;
    refuse_if(
        launch.flags.contains(LaunchFlags::PARALLEL_DEBUG),
        "starting tasks stopped for a debugger",
    )?;
    let plan = plan_step(host, launch, &user.name.to_string_lossy(), srun.address)?;
    let at = |port: Option<u16>| port.map(|port| SocketAddr::new(srun.address, port));
    let labelled = launch.flags.contains(LaunchFlags::LABEL_IO);
    let label_offset = labelled.then(|| launch.het.task_offset.unwrap_or_default());
    Ok(Step {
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
        hooks: hooks(host, launch.task_prolog.as_ref(), launch.task_epilog.as_ref()),
        policy: policy(host, plan.announces_kill),
        release: host.release.version.to_wire(),
        batch: None,
        srun: Some(Srun {
            protocol: srun.version.to_wire(),
            uid: srun.uid,
            messages: at(plan.response_port),
            stdio: at(plan.io_port),
            stdio_key: std::ffi::OsStr::from_bytes(launch.io_key()).into(),
            node_index: plan.slice.node_index,
            line_buffered: launch.flags.contains(LaunchFlags::BUFFERED_IO),
        }),
        terminal: plan.terminal.map(|size| Terminal {
            resizes: at(size.resize_port),
            columns: size.columns,
            rows: size.rows,
        }),
        tree: tree(setup, launch, &plan.slice).await,
        tasks: plan
            .tasks
            .into_iter()
            .map(|own| task(own.id, &own.environment, own.arguments, own.stdio))
            .collect(),
    })
}

fn refuse_if(asked: bool, feature: &str) -> Result<(), LaunchFailure> {
    if asked {
        Err(LaunchFailure::new(
            ReturnCode::NOT_SUPPORTED,
            format!("{feature} is not supported on this node"),
        ))
    } else {
        Ok(())
    }
}

async fn tree(setup: &Setup, launch: &LaunchTasks, slice: &Slice) -> Option<Tree> {
    let position = slice.tree.as_ref()?;
    let mut parent = Vec::new();
    if let Some(name) = &slice.parent_node {
        // The controller's word comes first: a cloud node's address is in no file.
        let place = slurmd_conf::HostList::parse(&launch.credential.job_nodes)
            .ok()
            .and_then(|nodes| nodes.position(name));
        parent.extend(place.and_then(|place| *launch.credential.job_node_addresses.get(place)?));
        if parent.is_empty() {
            parent = setup.node_addresses(name).await;
        }
    }
    let wait =
        TREE_PATIENCE + TREE_PATIENCE_PER_LEVEL * position.max_depth.saturating_sub(position.depth);
    Some(Tree { rank: position.rank, descendants: position.children, wait, parent })
}

fn variables(environment: &Environment) -> Vec<Variable> {
    environment.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn program(
    arguments: &[Text],
    environment: &Environment,
    folder: Option<&Text>,
    inherited: &Inherited,
) -> Program {
    let limit = |limit: &slurmd_placement::Limit| {
        let (name, value) = (limit.name().into(), limit.value);
        match limit.kind {
            LimitKind::Ceiling => Limit::Ceiling { name, value },
            kind => Limit::Soft { name, value, insists: kind == LimitKind::Requested },
        }
    };
    Program {
        arguments: arguments.iter().map(|argument| argument.as_os_str().into()).collect(),
        environment: variables(environment),
        folder: folder.cloned().unwrap_or_default().into(),
        umask: inherited.umask,
        nice: inherited
            .priority
            .nice(rustix::process::getpriority_process(None).unwrap_or_default()),
        limits: inherited.limits.iter().map(limit).collect(),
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
    Task { id, environment: variables(environment), arguments, stdin, stdout, stderr }
}

fn hooks(host: &Host<'_>, user_prolog: Option<&Text>, user_epilog: Option<&Text>) -> Hooks {
    let site = |path: &Option<PathBuf>| path.clone().map(Into::into);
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

use slurmd_wire::{HetLaunch, Text};

use super::*;
use crate::Route;
use crate::testing::{config, credential, expected, host, listing, step_launch};

fn try_plan(name: &str, launch: &LaunchTasks) -> Result<StepPlan, LaunchError> {
    plan_step(&host(&config(""), name), launch, "alice", "::ffff:10.0.0.9".parse().unwrap())
}

fn plan(name: &str, launch: &LaunchTasks) -> StepPlan {
    try_plan(name, launch).unwrap()
}

fn texts(entries: &[&str]) -> Vec<Text> {
    entries.iter().copied().map(Text::from).collect()
}

#[test]
fn arguments_that_every_task_repeats_are_bounded() {
    let argv = texts(&["x", "* prog", &"a".repeat(9 << 20)]);
    let launch = LaunchTasks { argv, flags: LaunchFlags::MULTI_PROG, ..step_launch() };
    let planned = plan_step(&host(&config(""), "24.11"), &launch, "alice", [10, 0, 0, 9].into());
    assert!(matches!(planned, Err(LaunchError::TooLarge)), "{:?}", planned.err());
}

#[test]
fn text_that_every_task_reads_is_bounded_even_if_it_says_nothing() {
    let argv = texts(&["x", &format!("* prog{}", " ".repeat(9 << 20))]);
    let launches = [
        LaunchTasks { argv, flags: LaunchFlags::MULTI_PROG, ..step_launch() },
        LaunchTasks { stdout: Some("0".repeat(17 << 20).into()), ..step_launch() },
    ];
    for launch in launches {
        assert!(matches!(try_plan("24.11", &launch), Err(LaunchError::TooLarge)));
    }
}

#[test]
fn the_whole_environment_in_each_release() {
    let common = "SLURMD_NODENAME=n3 CONF=/etc/slurm/slurm.conf CPUS_ON_NODE=6 GTIDS=1,3 JOBID=7 JOB_GID=100 \
        JOB_ID=7 JOB_UID=1000 JOB_USER=alice LAUNCH_NODE_IPADDR=10.0.0.9 NODEID=1 SRUN_COMM_HOST=10.0.0.9 \
        SRUN_COMM_PORT=4001 STEPID=2 STEP_ID=2 TOPOLOGY_ADDR=n3 TOPOLOGY_ADDR_PATTERN=node UMASK=0022 \
        RLIMIT_CORE=0";
    let env = texts(&["SLURM_MPI_TYPE=none", "SLURM_UMASK=0022", "SLURM_RLIMIT_CORE=0"]);
    let launch = LaunchTasks { env, ..step_launch() };
    for (name, own) in [
        ("22.05", "WORKING_CLUSTER=c:10.0.0.1:6817:9728:102"),
        ("23.02", "WORKING_CLUSTER=c:10.0.0.1:6817:9984:102"),
        ("23.11", ""),
        ("24.05", ""),
        ("24.11", "OOM_KILL_STEP=0"),
        ("25.05", "OOM_KILL_STEP=0"),
        ("25.11", "OOM_KILL_STEP=0"),
        ("26.05", "OOM_KILL_STEP=0 JOB_SLUID=s0000000000011"),
    ] {
        let plan = plan(name, &launch);
        assert_eq!(listing(&plan.environment), expected(common, own), "{name}");
        assert_eq!(listing(&plan.tasks[1].environment), ["LOCALID=1", "PROCID=3"]);
        assert_eq!((plan.io_port, plan.announces_kill), (Some(5000), false));
    }
}

#[test]
fn a_heterogeneous_step_counts_on_from_earlier_components() {
    let het = HetLaunch {
        job_id: Some(6),
        offset: Some(1),
        node_offset: Some(10),
        task_offset: Some(20),
        ..HetLaunch::default()
    };
    let mut launch = LaunchTasks { het, stdout: Some("%t_%n".into()), ..step_launch() };
    let old = plan("24.11", &launch);
    let shown = ["SLURM_JOB_ID", "SLURM_NODEID", "SLURM_GTIDS"]
        .map(|name| old.environment.get(name).unwrap());
    assert_eq!(shown, ["6", "11", "21,23"]);
    assert_eq!((old.tasks[0].id, old.tasks[0].environment.number("SLURM_PROCID")), (1, Some(21)));
    assert_eq!(old.tasks[0].stdio.stdout, Route::File("/w/22_1".into()));
    assert_eq!(plan("26.05", &launch).tasks[0].stdio.stdout, Route::File("/w/2_1".into()));

    launch.het.task_offset = Some(u32::MAX);
    assert!(matches!(try_plan("24.11", &launch), Err(LaunchError::HetOffset)));
}

#[test]
fn an_interactive_step_looks_like_a_shell() {
    let credential = credential(StepId::INTERACTIVE);
    let launch = LaunchTasks {
        step_id: credential.step_id,
        credential,
        env: texts(&["SLURM_UMASK=0022"]),
        cpu_bind_flags: CpuBindFlags::TO_CORES,
        ..step_launch()
    };
    let env = plan("24.11", &launch).environment;
    assert_eq!(
        ["SLURM_STEP_ID", "SLURM_UMASK", "SLURM_CPU_BIND"].map(|name| env.get(name)),
        [None; 3]
    );
    assert_eq!(plan("26.05", &launch).environment.get("SLURM_STEP_ID").unwrap(), "-6");
}

#[test]
fn a_number_connects_one_task() {
    let launch =
        LaunchTasks { stdin: Some("3".into()), stderr: Some("/dev/null".into()), ..step_launch() };
    let tasks = plan("24.11", &launch).tasks;
    assert_eq!(
        tasks[0].stdio,
        Stdio { stdin: Route::Null, stdout: Route::Srun, stderr: Route::Null }
    );
    assert_eq!(tasks[1].stdio.stdin, Route::Srun);
}

#[test]
fn only_task_zero_has_the_terminal() {
    let env = texts(&["SLURM_PTY_PORT=77", "SLURM_PTY_WIN_COL=80", "SLURM_PTY_WIN_ROW=24"]);
    let mut launch = LaunchTasks { env, flags: LaunchFlags::PTY, ..step_launch() };
    assert_eq!(plan("24.11", &launch).terminal, None);
    launch.task_ids.reverse();
    let plan = plan("24.11", &launch);
    assert_eq!(plan.terminal, Some(Terminal { resize_port: Some(77), columns: 80, rows: 24 }));
    assert_eq!(
        [&plan.tasks[0].stdio.stdout, &plan.tasks[1].stdio.stdout],
        [&Route::Srun, &Route::Null]
    );
}

#[test]
fn each_task_of_a_multi_prog_step_has_its_own_command() {
    let argv = texts(&["file", "0-1 a %t", "extra"]);
    let tasks =
        plan("24.11", &LaunchTasks { argv, flags: LaunchFlags::MULTI_PROG, ..step_launch() }).tasks;
    assert_eq!(tasks[0].arguments.as_deref().unwrap(), ["a", "1", "extra"]);
    assert_eq!(tasks[1].arguments, Some(vec![]));
}

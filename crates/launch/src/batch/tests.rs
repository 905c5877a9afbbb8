use slurmd_wire::{Runs, StepId, Text};

use super::*;
use crate::testing::{config, credential, expected, host, listing};
use crate::{Route, wants_login_environment};

fn launch(env: &[&str]) -> BatchLaunch {
    BatchLaunch {
        credential: credential(StepId::BATCH),
        nodes: "n[3-4]".into(),
        cpus_per_node: Runs(vec![(6, 2)]),
        partition: Some("main".into()),
        work_dir: Some("/w".into()),
        env: env.iter().copied().map(Text::from).collect(),
        ..BatchLaunch::default()
    }
}

fn plan(name: &str, launch: &BatchLaunch) -> BatchPlan {
    plan_batch(&host(&config(""), name), launch, "alice", None).unwrap()
}

fn variable(name: &str, launch: &BatchLaunch, variable: &str) -> Option<String> {
    plan(name, launch).environment.get(variable).map(|value| value.to_str().unwrap().to_owned())
}

#[test]
fn the_whole_environment_in_each_release() {
    let common = "A=1 ENVIRONMENT=BATCH HOSTNAME=n3 SLURMD_NODENAME=n3 CLUSTER_NAME=c CONF=/etc/slurm/slurm.conf \
        CPUS_ON_NODE=6 GTIDS=0 JOBID=7 JOB_CPUS_PER_NODE=6(x2) JOB_GID=100 JOB_ID=7 JOB_NODELIST=n[3-4] \
        JOB_NUM_NODES=2 JOB_PARTITION=main JOB_UID=1000 JOB_USER=alice LOCALID=0 MEM_PER_CPU=100 NNODES=2 \
        NODEID=0 NODELIST=n[3-4] PROCID=0 RLIMIT_CORE=0 TOPOLOGY_ADDR=n3 TOPOLOGY_ADDR_PATTERN=node";
    let mut launch =
        launch(&["A=1", "SLURM_UMASK=0022", "SLURM_RLIMIT_CORE=0", "SLURM_CONF_SERVER=x"]);
    launch.requested_memory = MEM_PER_CPU | 100;
    for (name, own) in [
        (
            "22.05",
            "TASKS_PER_NODE=6(x2) NODE_ALIASES=(null) WORKING_CLUSTER=c:10.0.0.1:6817:9728:102",
        ),
        (
            "23.02",
            "TASKS_PER_NODE=6(x2) NODE_ALIASES=(null) WORKING_CLUSTER=c:10.0.0.1:6817:9984:102",
        ),
        ("23.11", "TASKS_PER_NODE=6(x2)"),
        ("24.05", "TASKS_PER_NODE=6(x2)"),
        ("24.11", "TASKS_PER_NODE=6(x2) OOM_KILL_STEP=0"),
        ("25.05", "TASKS_PER_NODE=6(x2) OOM_KILL_STEP=0"),
        ("25.11", "TASKS_PER_NODE=6(x2) OOM_KILL_STEP=0"),
        ("26.05", "OOM_KILL_STEP=0 JOB_SLUID=s0000000000011 STEP_ID=-5 STEPID=-5"),
    ] {
        assert_eq!(listing(&plan(name, &launch).environment), expected(common, own), "{name}");
    }
}

#[test]
fn the_task_count_overrides_the_submitters_from_23_02() {
    let per_node = launch(&["SLURM_NTASKS_PER_NODE=2"]);
    assert_eq!(variable("22.05", &per_node, "SLURM_NTASKS"), None);
    assert_eq!(variable("23.02", &per_node, "SLURM_NTASKS").unwrap(), "4");
    let counted = BatchLaunch { task_count: 5, ..launch(&["SLURM_NTASKS=9"]) };
    assert_eq!(variable("22.05", &counted, "SLURM_NTASKS").unwrap(), "9");
    assert_eq!(variable("23.02", &counted, "SLURM_NTASKS").unwrap(), "5");
    assert_eq!(variable("23.02", &counted, "SLURM_TASKS_PER_NODE").unwrap(), "3,2");
}

#[test]
fn cpus_per_task_follow_the_allocation() {
    let env = ["SLURM_CPUS_PER_TASK=1", "SLURM_TRES_PER_TASK=cpu=1,gres/bw=1"];
    let launch = BatchLaunch { cpus_per_task: 3, ..launch(&env) };
    assert_eq!(variable("24.11", &launch, "SLURM_CPUS_PER_TASK").unwrap(), "3");
    assert_eq!(variable("24.11", &launch, "SLURM_TASKS_PER_NODE").unwrap(), "2(x2)");
    assert_eq!(variable("24.11", &launch, "SLURM_TRES_PER_TASK").unwrap(), "cpu=3,gres/bw=1");
    assert_eq!(variable("24.05", &launch, "SLURM_TRES_PER_TASK").unwrap(), "cpu=1,gres/bw=1");
}

#[test]
fn the_login_environment_only_fills_gaps() {
    let launch = launch(&["SLURM_GET_USER_ENV=1", "A=job"]);
    assert!(wants_login_environment(&launch));
    let login = Environment::from_entries(["A=login", "B=login"]);
    let env =
        plan_batch(&host(&config(""), "24.11"), &launch, "alice", Some(login)).unwrap().environment;
    assert_eq!([env.get("A").unwrap(), env.get("B").unwrap()], ["job", "login"]);
}

#[test]
fn both_outputs_share_a_default_file() {
    let file = |path: &str| Route::File(path.into());
    let plain = plan("24.11", &launch(&[])).stdio;
    assert_eq!(
        plain,
        Stdio {
            stdin: Route::Null,
            stdout: file("/w/slurm-7.out"),
            stderr: file("/w/slurm-7.out")
        }
    );
    let array = BatchLaunch {
        array_job_id: 5,
        array_task_id: Some(2),
        stderr: Some("%N".into()),
        ..launch(&[])
    };
    assert_eq!(plan("24.11", &array).stdio.stdout, file("/w/slurm-5_2.out"));
    assert_eq!(plan("25.05", &array).stdio.stderr, file("/w/box"));
    assert_eq!(plan("25.11", &array).stdio.stderr, file("/w/n3"));
}

#[test]
fn cpu_counts_must_match_the_host_list() {
    let launch = BatchLaunch { cpus_per_node: Runs(vec![(1, u32::MAX)]), ..launch(&[]) };
    let error = plan_batch(&host(&config(""), "24.11"), &launch, "alice", None).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the request has CPUs for 4294967295 nodes, but its host list names 2"
    );
}

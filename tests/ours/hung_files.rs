//! A mount stops answering. Only what needs it waits, and `--status` names the path.

use slurmd_tests::frame::{Answer, PING, PING_REPLY, VERSION, exchange, request, token};
use slurmd_tests::observe::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(tmp_fs),
    test!(the_directory_of_plugstack_conf),
    test!(the_log),
    test!(slurm_conf_at_a_reconfigure),
    test!(the_slurmstepd_binary),
    test!(a_node_features_helper),
    test!(the_health_check_program),
];

const REQUESTS: usize = 20;
const FEW_THREADS: usize = 8;

/// Hangs the share under two running jobs, and has `provoke` make slurmd need `path` many times.
fn hang(cluster: &Cluster, share: &Share, path: &str, provoke: impl Fn()) {
    let [cancelled, finished] = ["exec sleep 700", "await go; exit 3"].map(|rest| {
        let job = Job::submit("", &format!("echo up; {rest}"));
        job.wait_output("up");
        job
    });
    let config = status_json("")["slurmd"]["config"].clone();
    share.hang();
    (0..REQUESTS).for_each(|_| provoke());
    // The command must not hang on the daemon's files either.
    until_awaited(&format!("n1 -f {config}"), "file", path);

    let ping = request(VERSION, PING, &token("slurm", PING, &[]), &[]);
    assert_eq!(exchange(cluster.port("n1"), &ping), Answer::Other(PING_REPLY));
    out(&format!("scancel {cancelled}; touch go"));
    cancelled.wait_state("CANCELLED");
    assert_eq!(finished.wait_state("FAILED").field("ExitCode"), "3:0");
    let threads = root(&format!("cat /proc/{}/task/*/comm", cluster.pid("n1")));
    assert!(threads.lines().count() <= FEW_THREADS, "slurmd has these threads:\n{threads}");
}

fn recover(cluster: &Cluster, share: &Share) {
    share.recover();
    until_not_awaited("n1", "file");
    cluster.wait_idle();
    cluster.wait_no_steps();
}

/// For a path that no new job needs either.
fn jobs_go_on(cluster: &Cluster, share: &Share, path: &str, provoke: impl Fn()) {
    hang(cluster, share, path, provoke);
    assert_eq!(out("srun echo fine"), "fine");
    recover(cluster, share);
}

fn reconfigure(cluster: &Cluster) {
    root(&format!("kill -HUP {}", cluster.pid("n1")));
}

fn tmp_fs() {
    let share = Share::new("/export", "/share");
    let cluster = Cluster::new(1).set("TmpFS", "/share").start();
    let show = "SLURMD_NODENAME=n1 scontrol show slurmd";
    jobs_go_on(&cluster, &share, "/share", || drop(spawn(show)));
    assert_matches(&out(show), "^Actual temp disk space += 1024 MB");
}

/// No such file is there, but a launch has to know that.
fn the_directory_of_plugstack_conf() {
    let share = Share::new("/export", "/share");
    let cluster = Cluster::new(1).node_keys("CPUs=32");
    let cluster = cluster.start_with_own("PlugStackConfig=/share/plugstack.conf");
    hang(&cluster, &share, "/share/plugstack.conf", || {
        Job::submit("", "echo ran >>runs");
    });
    recover(&cluster, &share);
    for job in out("squeue -h -o %i").lines() {
        Job::from_id(job).hurry();
    }
    until_eq(|| read("runs").lines().count(), REQUESTS);
}

fn the_log() {
    let share = Share::new(LOGS, "/share");
    let cluster = Cluster::new(1).set("SlurmdLogFile", "/share/%n.log").start();
    jobs_go_on(&cluster, &share, "/share/n1.log", || reconfigure(&cluster));
    until_contains(|| cluster.log("n1"), "[3.0] done with step");
}

fn slurm_conf_at_a_reconfigure() {
    let share = Share::new("/etc/slurm", "/share");
    let cluster = Cluster::new(1).set("PlugStackConfig", "/etc/slurm/plugstack.conf");
    cluster.start_controller();
    cluster.start_node("n1", "-f /share/slurm.conf");
    cluster.wait_idle();
    let cluster = cluster.set("TaskProlog", script("/opt/new", "echo print new"));
    jobs_go_on(&cluster, &share, "/share/slurm.conf", || reconfigure(&cluster));
    until_eq(|| out("srun true"), "new");
}

fn the_slurmstepd_binary() {
    let share = Share::new(Daemons::Tested.directory(), "/share");
    let cluster = Cluster::new(1).node_keys("CPUs=32");
    cluster.start_controller();
    cluster.start_node("n1", "-d /share/slurmstepd");
    cluster.wait_idle();
    hang(&cluster, &share, "/share/slurmstepd", || {
        Job::submit("", "echo ran >>runs");
    });
    until_eq(|| read("runs").lines().count(), REQUESTS);
    recover(&cluster, &share);
}

fn a_node_features_helper() {
    let share = Share::new("/export", "/share");
    script("/export/helper", "echo small");
    write("/etc/slurm/helpers.conf", "Feature=small,big Helper=/share/helper\nExecTime=200\n");
    let cluster = Cluster::new(1).set("NodeFeaturesPlugins", "node_features/helpers").start();
    jobs_go_on(&cluster, &share, "/share/helper", || reconfigure(&cluster));
    assert_eq!(cluster.field("n1", "ActiveFeatures"), "small");
}

fn the_health_check_program() {
    let share = Share::new("/export", "/share");
    script("/export/health", "touch /run/checked");
    let cluster = Cluster::new(1).set("HealthCheckProgram", "/share/health");
    let cluster = cluster.set("HealthCheckInterval", "1").start();
    jobs_go_on(&cluster, &share, "/share/health", || {});
    root("rm /run/checked");
    until("the node is checked again", || exists("/run/checked"));
}

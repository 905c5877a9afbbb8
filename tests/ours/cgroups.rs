//! Machines and processes that defeat stock's use of cgroups.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_task_that_dies_late_drains_nothing),
    test!(an_unkillable_task_is_named_and_cleared_once_it_goes),
    test!(an_unkillable_task_leaves_an_administrator_s_reason),
    test!(a_delegated_cgroup_needs_no_bus),
    test!(a_read_only_tree_is_refused_by_name),
    test!(daemons_die_without_cgroups_too),
    test!(a_dead_stepd_leaves_no_cgroup),
];

/// A cancelled job whose one process cannot die, and that process.
fn stuck_job(timeout: &str) -> (Cluster, Job, DeafMount, i32) {
    let cluster = confined(Cluster::new(1), "ConstrainRAMSpace=yes");
    let cluster = cluster.set("MessageTimeout", "2").set("UnkillableStepTimeout", timeout).start();
    let mut deaf = DeafMount::new("/deaf");
    let job = Job::submit("", "echo $$; exec cat /deaf/file");
    deaf.take_request();
    let pid = job.wait_output("\n").trim().parse().expect("a pid");
    out(&format!("scancel {job}"));
    until_eq(|| Process::get(pid).map(|process| process.state), Some('D'));
    (cluster, job, deaf, pid)
}

fn a_task_that_dies_late_drains_nothing() {
    let (cluster, job, deaf, _) = stuck_job("600");
    assert_eq!(job.field("JobState"), "COMPLETING");
    drop(deaf);
    job.wait_state("CANCELLED");
    cluster.wait_idle();
    until_eq(job_cgroups, [""; 0]);
}

fn an_unkillable_task_is_named_and_cleared_once_it_goes() {
    let (cluster, job, deaf, pid) = stuck_job("3");
    let reason = until_contains(|| out("sinfo -ho %E"), "Kill task failed");
    assert_matches(&reason, &format!(r"\b{pid}\b.*\bD\b"));
    assert_contains(&cluster.log("n1"), read(format!("/proc/{pid}/wchan")).trim());
    drop(deaf);
    job.wait_state("CANCELLED");
    until_eq(job_cgroups, [""; 0]);
    cluster.wait_no_steps();
}

fn an_unkillable_task_leaves_an_administrator_s_reason() {
    let (cluster, job, deaf, _) = stuck_job("10");
    root("scontrol update NodeName=n1 State=DRAIN Reason=repair");
    until_contains(|| cluster.log("n1"), "Kill task failed");
    drop(deaf);
    job.wait_state("CANCELLED");
    cluster.wait_no_steps();
    assert_eq!(out("sinfo -ho %E"), "repair");
}

/// The sandbox's v2 tree. Beside v1 it has no controllers, but can still track and fence devices.
pub fn unified_cluster(size: u16) -> (Cluster, &'static str) {
    let cluster = confined(Cluster::new(size), "");
    let tree = match cgroup_version() {
        CgroupVersion::V2 => "/sys/fs/cgroup",
        CgroupVersion::V1 if exists("/sys/fs/cgroup/unified") => "/sys/fs/cgroup/unified",
        CgroupVersion::V1 => skip("this machine has no cgroup v2"),
    };
    write("/etc/slurm/cgroup.conf", &format!("CgroupMountpoint={tree}\nConstrainDevices=yes\n"));
    (cluster, tree)
}

fn a_delegated_cgroup_needs_no_bus() {
    let (cluster, tree) = unified_cluster(1);
    root(&format!(
        "cd {tree}; mkdir given; echo {} >given/cgroup.procs
        mount --bind given given; mount -o remount,bind,ro {tree}",
        std::process::id()
    ));
    let cluster = cluster.start();
    let group = "0::/given/system.slice/n1_slurmstepd.scope/job_1/step_0/user/task_0";
    assert_eq!(out("srun grep ^0:: /proc/self/cgroup"), group);
    cluster.stop_node("n1", Signal::TERM);
    cluster.start_node("n1", "");
    assert_eq!(out("srun grep ^0:: /proc/self/cgroup"), group.replace("job_1", "job_2"));
}

fn a_read_only_tree_is_refused_by_name() {
    let (_cluster, tree) = unified_cluster(1);
    root(&format!("mount -o remount,bind,ro {tree}"));
    let said = sh("slurmd -D -N n1").user("root").run().fails().stderr;
    assert_contains(&said, "ProctrackType=proctrack/cgroup cannot be applied: cannot make");
    assert_contains(&said, "Read-only file system");
}

fn daemons_die_without_cgroups_too() {
    for tracking in ["proctrack/linuxproc", "proctrack/pgid"] {
        let cluster = Cluster::new(1).set("ProctrackType", tracking).start();
        let body = |seconds| format!("(setsid sleep {seconds} &>/dev/null &); sleep 600");
        let jobs = [501, 502].map(|seconds| Job::submit("", &body(seconds)));
        until_eq(|| [processes("sleep 501").len(), processes("sleep 502").len()], [1, 1]);
        out(&format!("scancel {}", jobs[0]));
        until_eq(|| processes("sleep 501"), []);
        assert_eq!(processes("sleep 502").len(), 1);
        out(&format!("scancel {}", jobs[1]));
        until_eq(|| processes("sleep 502"), []);
        cluster.wait_idle();
        cluster.wipe();
    }
}

fn a_dead_stepd_leaves_no_cgroup() {
    let cluster = confined(Cluster::new(1), "ConstrainRAMSpace=yes\nConstrainCores=yes").start();
    // With no environment and no parent, only its cgroup says whose it is.
    Job::submit("--no-requeue", "(env -i setsid sleep 500 &>/dev/null &); await go");
    until_eq(|| processes("sleep 500").len(), 1);
    processes("slurmstepd").iter().for_each(|stepd| kill(stepd.pid, Signal::KILL));
    until_eq(|| processes("sleep 500"), []);
    until_eq(job_cgroups, [""; 0]);
    cluster.wait_idle();
}

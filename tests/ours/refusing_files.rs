//! Jobs end although the log hangs or the spool takes no writes.

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] =
    &[test!(jobs_run_while_the_log_hangs), test!(jobs_end_across_a_restart_on_a_read_only_spool)];

/// A named pipe without a reader hangs whoever opens it.
fn jobs_run_while_the_log_hangs() {
    root("mkfifo /var/log/pipe");
    let cluster = Cluster::new(1).traced().set("SlurmdLogFile", "/var/log/pipe").start();
    let job = Job::submit("", "srun stage task 3");
    job.ends_once("FAILED", "3:0");
    expect_stages("n1", job, "prolog task epilog");
    let cancelled = Job::submit("", "echo up; exec sleep 700");
    cancelled.wait_output("up");
    out(&format!("scancel {cancelled}"));
    cancelled.wait_state("CANCELLED");
    cluster.wait_no_steps();
    let reader = sh("cat /var/log/pipe").user("root").spawn();
    until_contains(|| reader.stdout(), "Launching batch job 1");
}

fn jobs_end_across_a_restart_on_a_read_only_spool() {
    let disk = SpoolDisk::mount("n1");
    let cluster = Cluster::new(1).traced().start();
    let holds = [hold("task:1"), hold("task:2")];
    let jobs = [3, 4].map(|code| Job::submit("", &format!("stage task {code}")));
    wait_event("n1", "task:1(");
    wait_event("n1", "task:2(");
    disk.make_read_only();

    let [first, second] = holds;
    first.release();
    jobs[0].ends_once("FAILED", "3:0");
    cluster.stop_node("n1", Signal::KILL);
    second.release();
    until_contains(|| cluster.log("n1"), "[2.batch] done with step");
    cluster.start_node("n1", "");
    jobs[1].ends_once("FAILED", "4:0");
    jobs.into_iter().for_each(|job| expect_stages("n1", job, "prolog task epilog"));
    assert!(!cluster.log("n1").contains("has died"));

    disk.repair();
    sh("scontrol update NodeName=n1 State=RESUME").user("root").run();
    assert_eq!(out("srun echo fine"), "fine");
    until_eq(|| root("find /run/slurmd-rs.spare -mindepth 2"), "");
}

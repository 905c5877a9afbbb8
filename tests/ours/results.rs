//! A job's end reaches the controller, though its slurmstepd dies or the controller is away.

use std::time::{Duration, Instant};

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(wait_for_an_absent_controller_and_come_promptly).on(Debian::ALL),
    test!(a_standbys_answer_is_no_acknowledgement),
    test!(a_killed_batch_stepd_fails_its_job),
    test!(a_stepd_killed_while_slurmd_is_away_fails_its_job),
    test!(a_killed_stock_stepd_fails_its_job).on(Debian::ALL),
    test!(a_killed_step_stepd_fails_only_its_step),
    test!(a_killed_prolog_stepd_fails_the_prolog),
    test!(a_stepd_killed_with_its_result_in_hand_loses_nothing),
];

/// One process stays in the step's session, and one leaves it and its parent.
const SPREADS: &str = "setsid --fork sleep 601; echo up; sleep 602";

fn expect_no_tasks() {
    until_eq(|| [processes("sleep 601"), processes("sleep 602")].concat(), []);
}

fn spreading_job() -> Job {
    let job = Job::submit("", SPREADS);
    until("both processes run", || {
        processes("sleep 601").len() + processes("sleep 602").len() == 2
    });
    job
}

fn expect_failed_by_its_stepd(cluster: &Cluster, job: Job, stepd: i32) {
    job.ends_once("FAILED", "0:9");
    expect_no_tasks();
    assert_contains(&cluster.log("n1"), &format!("its slurmstepd (pid {stepd}) died"));
    cluster.wait_idle();
    cluster.wait_no_steps();
    expect_stages("n1", job, "prolog epilog");
}

fn a_killed_batch_stepd_fails_its_job() {
    let cluster = Cluster::new(1).traced().start();
    let (job, stepd) = (spreading_job(), stepd_of("1.batch"));
    let tasks = hold("task");
    let bystander = Job::submit("", "stage task 4");
    wait_event("n1", "task:2(");
    kill(stepd, Signal::KILL);
    expect_no_tasks();
    tasks.release();
    bystander.ends_once("FAILED", "4:0");
    expect_failed_by_its_stepd(&cluster, job, stepd);
    assert_matches(&job.output(), r"\Aup\n.*JOB 1 ON n1 FAILED: its slurmstepd .* died");
}

fn a_stepd_killed_while_slurmd_is_away_fails_its_job() {
    let cluster = Cluster::new(1).traced().start();
    let (job, stepd) = (spreading_job(), stepd_of("1.batch"));
    cluster.stop_node("n1", Signal::KILL);
    kill(stepd, Signal::KILL);
    cluster.start_node("n1", "");
    expect_failed_by_its_stepd(&cluster, job, stepd);
}

fn a_killed_stock_stepd_fails_its_job() {
    needs_release(..=Release::NEWEST_KNOWN);
    install(Daemons::Stock);
    let cluster = Cluster::new(1).traced().start();
    let (job, stepd) = (spreading_job(), stepd_of("1.batch"));
    cluster.stop_node("n1", Signal::TERM);
    install(Daemons::Tested);
    cluster.start_node("n1", "");
    // An answer shows that slurmd has got to know the stepd.
    out("scancel --batch --signal=CONT 1 && srun true");
    kill(stepd, Signal::KILL);
    expect_failed_by_its_stepd(&cluster, job, stepd);
}

fn a_killed_step_stepd_fails_only_its_step() {
    let cluster = Cluster::new(1).traced().start();
    let job = Job::submit("", &format!("srun sh -c '{SPREADS}'; echo gave $?; srun echo next"));
    job.wait_output("up");
    kill(stepd_of("1.0"), Signal::KILL);
    job.ends_once("COMPLETED", "0:0");
    assert_matches(&job.output(), r"^gave [1-9]\d*\nnext$");
    assert_eq!(job.field("DerivedExitCode"), "0:9");
    assert_contains(&cluster.log("n1"), "STEP 1.0 ON n1 FAILED: its slurmstepd");
    expect_no_tasks();
    cluster.wait_idle();
}

fn a_killed_prolog_stepd_fails_the_prolog() {
    let cluster = Cluster::new(1).traced().start();
    let _prolog = hold("prolog");
    let job = Job::submit("", "stage task");
    wait_event("n1", "prolog:1(");
    kill(stepd_of("1.prolog"), Signal::KILL);
    until_eq(|| cluster.state("n1"), "drained");
    job.wait_state("PENDING");
    until_eq(|| events("n1"), ["prolog:1(", "epilog:1(", "epilog:1)"]);
    assert_eq!(processes("flock"), []);
    assert_contains(&cluster.log("n1"), "died, so the script is ended and counts as failed");
}

/// Job 1 ends, with 3, after `go_away`.
fn end_unheard(cluster: &Cluster, go_away: impl FnOnce()) -> Job {
    let tasks = hold("task");
    let job = Job::submit("", "stage task 3");
    wait_event("n1", "task:1(");
    go_away();
    tasks.release();
    until_contains(|| cluster.log("n1"), "waits for the controller");
    job
}

#[track_caller]
fn expect_reported(cluster: &Cluster, job: Job) {
    job.ends_once("FAILED", "3:0");
    assert_eq!(job.output(), "", "the daemons' troubles are not the user's");
    cluster.wait_idle();
    cluster.wait_no_steps();
    expect_stages("n1", job, "prolog task epilog");
}

fn wait_for_an_absent_controller_and_come_promptly() {
    let cluster = Cluster::new(1).traced().start();
    let job = end_unheard(&cluster, || cluster.stop_controller(Signal::TERM));
    // By now the stepd's own pauses are longer than the time allowed below.
    out("sleep 26");
    cluster.start_controller();
    let back = Instant::now();
    job.wait_state("FAILED");
    assert!(back.elapsed() < Duration::from_secs(14), "slurmd did not wake the stepd");
    expect_reported(&cluster, job);
}

fn a_stepd_killed_with_its_result_in_hand_loses_nothing() {
    let cluster = Cluster::new(1).traced().start();
    let job = end_unheard(&cluster, || cluster.stop_controller(Signal::TERM));
    let before = cluster.log("n1").len();
    out("sleep 1");
    kill(stepd_of("1.batch"), Signal::KILL);
    until_contains(|| cluster.log("n1").split_off(before), "has died");
    cluster.start_controller();
    expect_reported(&cluster, job);
}

fn a_standbys_answer_is_no_acknowledgement() {
    let cluster = Cluster::new(1).traced().with_backup().start();
    cluster.start_backup();

    // The spare stays a standby for SlurmctldTimeout, which is two minutes.
    let job = end_unheard(&cluster, || cluster.stop_controller(Signal::TERM));
    assert_contains(&cluster.log("n1").to_lowercase(), "standby");
    expect_standstill("n1");
    assert!(Process::get(stepd_of("1.batch")).is_some());
    cluster.start_controller();
    expect_reported(&cluster, job);
}

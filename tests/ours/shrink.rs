//! Job 1 gives up n2, and the controller hands that to job 2 at once.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_late_abort_is_ignored),
    test!(a_batch_job_waits_for_the_epilog).on(Debian::ALL),
    test!(a_batch_job_waits_for_the_epilog_with_alloc).on(Debian::ALL),
    test!(an_srun_waits_for_the_epilog).on(Debian::ALL),
    test!(an_srun_waits_for_the_epilog_with_alloc),
    test!(tasks_wait_where_there_is_no_prolog),
    test!(the_next_job_waits_for_a_prolog_still_running),
    test!(a_lost_abort_still_brings_the_epilog_first).on(Debian::ALL),
    test!(a_lost_abort_is_found_out_on_shared_nodes),
    test!(a_held_batch_job_survives_a_restart),
    test!(a_held_srun_survives_a_restart),
    test!(a_held_job_can_be_cancelled),
    test!(a_hung_epilog_has_a_deadline),
    test!(a_step_ends_on_the_node_given_up).on(Debian::ALL),
    test!(a_running_job_is_never_held),
    test!(a_job_that_is_still_here_is_left_alone).on(Debian::ALL),
    test!(ordinary_launches_ask_the_controller_nothing),
];

const IN_ORDER: &str = "prolog:1 epilog:1 prolog:2 task:2 epilog:2";

fn lazy() -> Cluster {
    Cluster::new(2).traced()
}

fn alloc() -> Cluster {
    lazy().set("PrologFlags", "Alloc")
}

/// The job has had a step on both nodes.
fn with_wide_job(cluster: Cluster, options: &str) -> Cluster {
    let cluster = cluster.start();
    out(&format!("salloc --no-shell -N2 {options} && srun --jobid=1 -N2 true"));
    cluster.wait_no_steps();
    cluster
}

fn shrink() {
    out("scontrol update JobId=1 NodeList=n1");
}

fn next_batch_job() -> Job {
    let job = Job::submit("-w n2 --exclusive", "stage task 3");
    until("the node has heard of it", || exists(format!("{}/{job}.job", spool("n2"))));
    job
}

fn next_srun() -> Running {
    let srun = spawn("srun -w n2 --exclusive stage task 3");
    until("the node has heard of it", || exists(format!("{}/2.job", spool("n2"))));
    srun
}

#[track_caller]
fn expect_handed_over(order: &str) {
    Job(2).ends_once("FAILED", "3:0");
    until_eq(|| events("n2"), in_turn(order));
    assert_eq!(Job(1).field("JobState"), "RUNNING");
    assert!(!events("n1").contains(&"epilog:1(".into()));
}

/// `meanwhile` runs while job 2 is held behind job 1's epilog.
fn behind_the_epilog<T>(cluster: Cluster, next: fn() -> T, meanwhile: fn(&Cluster)) -> T {
    let cluster = with_wide_job(cluster, "--exclusive");
    let epilog = hold("epilog:1");
    shrink();
    let next = next();
    wait_event("n2", "epilog:1(");
    expect_standstill("n2");
    meanwhile(&cluster);
    assert_eq!(events("n2").last().map(String::as_str), Some("epilog:1("));
    epilog.release();
    next
}

fn a_batch_job_waits_for_the_epilog() {
    behind_the_epilog(lazy(), next_batch_job, |_| {});
    expect_handed_over(IN_ORDER);
}

fn a_batch_job_waits_for_the_epilog_with_alloc() {
    behind_the_epilog(alloc(), next_batch_job, |_| {});
    expect_handed_over(IN_ORDER);
}

fn an_srun_waits_for_the_epilog() {
    behind_the_epilog(lazy(), next_srun, |_| {}).wait().exits(3);
    expect_handed_over(IN_ORDER);
}

fn an_srun_waits_for_the_epilog_with_alloc() {
    behind_the_epilog(alloc(), next_srun, |_| {}).wait().exits(3);
    expect_handed_over(IN_ORDER);
}

fn tasks_wait_where_there_is_no_prolog() {
    behind_the_epilog(lazy().unset("Prolog"), next_srun, |_| {}).wait().exits(3);
    expect_handed_over("epilog:1 task:2 epilog:2");
}

fn the_next_job_waits_for_a_prolog_still_running() {
    let _cluster = lazy().set("PrologFlags", "Alloc,NoHold").start();
    let prolog = hold("prolog:1@n2");
    out("salloc --no-shell -N2 --exclusive");
    wait_event("n2", "prolog:1(");
    shrink();
    next_batch_job();
    expect_standstill("n2");
    prolog.release();
    expect_handed_over(IN_ORDER);
}

/// A controller that restarts forgets the messages that it still had to send.
fn with_abort_lost(cluster: Cluster, options: &str) {
    let cluster = with_wide_job(cluster, options);
    cluster.stop_node("n2", Signal::KILL);
    shrink();
    cluster.stop_controller(Signal::TERM);
    cluster.start_controller();
    cluster.start_node("n2", "");
}

fn a_lost_abort_still_brings_the_epilog_first() {
    with_abort_lost(alloc(), "--exclusive");
    next_batch_job();
    expect_handed_over(IN_ORDER);
}

fn a_lost_abort_is_found_out_on_shared_nodes() {
    with_abort_lost(lazy(), "--ntasks-per-node=2");
    run("srun -w n2 stage task 3").exits(3);
    expect_handed_over(IN_ORDER);
}

fn a_late_abort_is_ignored() {
    let cluster = with_wide_job(alloc(), "--exclusive");
    cluster.stop_node("n2", Signal::TERM);
    let deaf = TcpListener::bind(("0.0.0.0", cluster.port("n2"))).expect("take the node's port");
    shrink();
    drop((deaf.accept(), deaf));
    let is_put_aside = || out("sdiag | sed -n '/^Pending RPC/,$p'").contains("REQUEST_ABORT_JOB");
    until("the controller puts the abort aside", is_put_aside);
    cluster.start_node("n2", "");
    let task = hold("task");
    next_batch_job();
    wait_event("n2", "task:2(");

    // The retry takes a minute, which is more than `until` allows.
    let asked = Instant::now();
    while is_put_aside() && asked.elapsed() < Duration::from_secs(90) {
        std::thread::sleep(Duration::from_secs(2));
    }
    until("the abort is sent again", || !is_put_aside());
    expect_standstill("n2");
    task.release();
    expect_handed_over(IN_ORDER);
}

/// The controller gives up a batch job that a registration omits after `BatchStartTimeout`.
fn restart(cluster: &Cluster) {
    let registrations = || cluster.log("n2").matches("registered").count();
    let before = registrations();
    cluster.stop_node("n2", Signal::KILL);
    cluster.start_node("n2", "");
    until("n2 registers", || registrations() > before);
    expect_standstill("n2");
}

fn a_held_batch_job_survives_a_restart() {
    behind_the_epilog(alloc().set("BatchStartTimeout", "1"), next_batch_job, restart);
    expect_handed_over(IN_ORDER);
}

/// Its launch must have been acknowledged, or it would have died with slurmd.
fn a_held_srun_survives_a_restart() {
    behind_the_epilog(lazy(), next_srun, restart).wait().exits(3);
    expect_handed_over(IN_ORDER);
}

fn a_held_job_can_be_cancelled() {
    behind_the_epilog(alloc(), next_batch_job, |_| {
        out("scancel 2");
        expect_standstill("n2");
    });
    until_eq(|| out("sinfo -h -n n2 -o %T"), "idle");
    assert_eq!(Job(2).field("JobState"), "CANCELLED");
    assert_eq!(events("n2"), in_turn("prolog:1 epilog:1"), "an epilog ran without its prolog");
}

fn a_hung_epilog_has_a_deadline() {
    let cluster = with_wide_job(alloc().set("PrologEpilogTimeout", "8"), "--exclusive");
    let _for_ever = hold("epilog:1");
    shrink();
    next_batch_job().ends_once("FAILED", "3:0");
    let cut_short = [in_turn("prolog:1"), vec!["epilog:1(".into()]].concat();
    assert_eq!(events("n2"), [cut_short, in_turn("prolog:2 task:2 epilog:2")].concat());
    assert_contains(&cluster.log("n2"), "timed out after 8 s");
    assert_eq!(processes("flock"), []);
}

fn a_step_ends_on_the_node_given_up() {
    let cluster = with_wide_job(lazy(), "");
    let step = spawn("srun --jobid=1 -w n2 -N1 -n1 sleep 1000");
    until_eq(|| processes("sleep 1000").len(), 1);
    shrink();
    step.wait();
    cluster.wait_no_steps();
    assert_eq!(processes("sleep 1000"), []);
    out("scancel 1");
    cluster.wait_idle();
}

fn a_running_job_is_never_held() {
    let cluster = with_wide_job(alloc(), "");
    out("salloc --no-shell -w n2 && srun --jobid=2 true");
    let _epilog = hold("epilog:1");
    shrink();
    wait_event("n2", "epilog:1(");
    let newcomer = Job::submit("-w n2", "stage task");
    until("the node has heard of it", || exists(format!("{}/3.job", spool("n2"))));
    out("srun --jobid=2 stage task");
    // Nor after a restart, and its end is not held either.
    restart(&cluster);
    out("srun --jobid=2 stage task && scancel 2");
    expect_stages("n2", Job(2), "prolog task task epilog");
    assert_eq!(events_of("n2", newcomer), [""; 0]);
}

/// Each gives the node cause to ask: it has been away, and the job's cores are handed out again.
fn a_job_that_is_still_here_is_left_alone() {
    let cluster = with_wide_job(alloc(), "--exclusive");
    restart(&cluster);
    root("scontrol suspend 1");
    next_batch_job().ends_once("FAILED", "3:0");
    wait_event("n2", "epilog:2)");
    root("scontrol resume 1");
    out("srun --jobid=1 -N2 -n2 stage task");
    assert_eq!(events("n2"), in_turn("prolog:1 prolog:2 task:2 epilog:2 task:1"));
}

/// Wide jobs come and go beside one that could shrink, and nobody polls the controller.
fn ordinary_launches_ask_the_controller_nothing() {
    let _cluster = with_wide_job(alloc(), "");
    root("sdiag --reset");
    for id in 2..=5 {
        let job = Job::submit(if id % 2 == 0 { "-N2" } else { "-w n2" }, "srun stage task");
        expect_stages("n2", job, "prolog task epilog");
    }
    let usual = [
        "MESSAGE_EPILOG_COMPLETE",
        "REQUEST_COMPLETE_BATCH_SCRIPT",
        "REQUEST_COMPLETE_PROLOG",
        "REQUEST_HET_JOB_ALLOC_INFO",
        "REQUEST_JOB_STEP_CREATE",
        "REQUEST_STATS_INFO",
        "REQUEST_STEP_COMPLETE",
        "REQUEST_SUBMIT_BATCH_JOB",
    ];
    let mut seen = sorted_lines(&out("sdiag | sed '/by user/,$d' | grep -E ' count:[1-9]'"));
    assert!(seen.iter().any(|line| line.contains("REQUEST_COMPLETE_PROLOG")), "{seen:?}");
    seen.retain(|line| !usual.iter().any(|kind| line.contains(kind)));
    assert_eq!(seen, [""; 0]);
}

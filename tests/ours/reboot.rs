//! Reboots and feature changes, and jobs whose srun died in the queue.

use std::time::{Duration, Instant};

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_batch_job_gets_its_feature_and_its_reboot).on(Debian::ALL),
    test!(a_live_srun_gets_its_reboot_across_a_restart),
    test!(a_dead_srun_causes_no_reboot).on(Debian::ALL),
    test!(a_cancel_during_the_feature_change_runs_no_script),
    test!(a_node_in_doubt_reboots),
    test!(a_failing_helper_downs_the_node_without_a_reboot),
    test!(an_administrators_reboot_is_never_held).on(Debian::ALL),
    test!(a_reboot_waits_for_the_epilog_of_a_shrunk_job),
    test!(by_default_a_dead_srun_has_its_prolog_and_epilog),
    test!(by_default_no_prolog_waits),
    test!(confirm_allocations_skips_the_scripts_of_a_dead_srun).on(Debian::ALL),
    test!(confirm_allocations_lets_a_live_salloc_through),
    test!(confirm_allocations_holds_no_job_that_did_not_queue),
];

/// How long the controller tries to reach a queued srun. Holds follow from it.
const SHORT_TIMEOUT: &str = "6";
/// A hold that follows from this one would outlast [`promptly`].
const LONG_TIMEOUT: &str = "50";

fn rebootable(size: u16, timeout: &str) -> Cluster {
    Cluster::new(size)
        .traced()
        .set("PrologFlags", "Alloc")
        .set("MessageTimeout", timeout)
        .set("RebootProgram", script("/opt/reboot", "exec /usr/bin/stage reboot"))
}

/// The node has the feature `small`, and can change to `big`.
fn with_features() -> Cluster {
    write("/run/feature", "small\n");
    let change = "/usr/bin/stage change && [ ! -e /tmp/stuck ] && echo $1 >/run/feature";
    let helper = script("/opt/helper", &format!("[ $1 ] || exec cat /run/feature\n{change}"));
    let lines =
        format!("Feature=small Helper={helper}\nFeature=big Helper={helper}\nExecTime=60\n");
    write("/etc/slurm/helpers.conf", &lines);
    let cluster = rebootable(1, SHORT_TIMEOUT).set("NodeFeaturesPlugins", "node_features/helpers");
    let cluster = cluster.start();
    assert_eq!(cluster.field("n1", "ActiveFeatures"), "small");
    assert_eq!(cluster.field("n1", "AvailableFeatures").len(), "small,big".len());
    cluster
}

fn confirming(timeout: &str) -> Cluster {
    rebootable(1, timeout).set("SlurmdParameters", "config_overrides,confirm_allocations").start()
}

/// Plays the machine, once RebootProgram has run.
#[track_caller]
fn come_back(cluster: &Cluster) {
    wait_event("n1", "reboot)");
    cluster.stop_node("n1", Signal::TERM);
    // Boot times are whole seconds, and this one must follow the request.
    out("sleep 2");
    cluster.start_node("n1", "-b");
}

/// Queues a client as job 2 behind job 1, and lets it be scheduled once `meanwhile` has run.
fn queued(command: &str, meanwhile: fn(&Running)) -> Running {
    let first = hold("task:1");
    Job::submit("--exclusive", "stage task");
    wait_event("n1", "task:1(");
    let client = spawn(command);
    until_contains(|| client.stderr(), "queued and waiting");
    meanwhile(&client);
    // The controller's clock, which tells the node that the job queued, counts seconds.
    out("sleep 1");
    first.release();
    client
}

/// srun has a helper process, which would cancel the job.
fn dies(srun: &Running) {
    root(&format!("kill -STOP -- -{0} && kill -KILL -- -{0}", srun.pid()));
}

#[track_caller]
fn expect_after_job_1(stages: &str) {
    until_eq(|| events("n1"), in_turn(&format!("prolog:1 task:1 epilog:1 {stages}")));
}

#[track_caller]
fn promptly(action: impl FnOnce()) {
    let started = Instant::now();
    action();
    assert!(started.elapsed() < Duration::from_secs(40), "it was held");
}

fn a_batch_job_gets_its_feature_and_its_reboot() {
    let cluster = with_features();
    let job = Job::submit("-C big", "stage task 3");
    come_back(&cluster);
    until_eq(|| cluster.field("n1", "ActiveFeatures"), "big");
    job.ends_once("FAILED", "3:0");
    assert_eq!(events("n1"), in_turn("change reboot prolog:1 task:1 epilog:1"));
    assert_eq!(read("/run/feature"), "big\n");
}

fn wait_for_the_request(cluster: &Cluster) {
    until_contains(|| cluster.log("n1"), "holding the reboot");
}

fn a_live_srun_gets_its_reboot_across_a_restart() {
    let cluster = with_features();
    let srun = queued("srun -C big stage task 3", |_| {});
    wait_for_the_request(&cluster);
    cluster.stop_node("n1", Signal::KILL);
    cluster.start_node("n1", "");
    come_back(&cluster);
    srun.wait().exits(3);
    expect_after_job_1("change reboot prolog:2 task:2 epilog:2");
}

fn a_dead_srun_causes_no_reboot() {
    let cluster = with_features();
    queued("srun -C big stage task", dies);
    until_eq(|| out("squeue -h"), "");
    cluster.wait_idle();
    assert_eq!(cluster.field("n1", "ActiveFeatures"), "small");
    // The node is of use again, as what it really is.
    out("srun -C small stage task");
    expect_after_job_1("prolog:3 task:3 epilog:3");
    assert_eq!(read("/run/feature"), "small\n");
}

fn a_cancel_during_the_feature_change_runs_no_script() {
    let cluster = with_features();
    let change = hold("change");
    Job::submit("-C big", "stage task");
    wait_event("n1", "change(");
    out("scancel 1");
    expect_standstill("n1");
    change.release();
    come_back(&cluster);
    cluster.wait_idle();
    assert_eq!(events("n1"), in_turn("change reboot"));
    assert_eq!(cluster.field("n1", "ActiveFeatures"), "big");
}

fn a_node_in_doubt_reboots() {
    let cluster = with_features();
    Job::submit("-C big", "stage task");
    wait_for_the_request(&cluster);
    cluster.stop_controller(Signal::KILL);
    until_eq(|| events("n1"), in_turn("change reboot"));
}

fn a_failing_helper_downs_the_node_without_a_reboot() {
    let cluster = with_features();
    write("/tmp/stuck", "");
    Job::submit("-C big", "stage task");
    until_contains(|| out("sinfo -h -o %E").to_lowercase(), "feature");
    expect_standstill("n1");
    until_eq(|| cluster.state("n1"), "down");
    assert!(!events("n1").contains(&"reboot(".into()));
}

fn an_administrators_reboot_is_never_held() {
    let cluster = rebootable(1, LONG_TIMEOUT).start();
    root("scontrol reboot nextstate=RESUME n1");
    promptly(|| wait_event("n1", "reboot("));
    come_back(&cluster);
    cluster.wait_idle();
    out("srun stage task");
    until_eq(|| events("n1"), in_turn("reboot prolog:1 task:1 epilog:1"));
}

fn a_reboot_waits_for_the_epilog_of_a_shrunk_job() {
    let cluster = rebootable(2, LONG_TIMEOUT).start();
    let epilog = hold("epilog");
    out("salloc --no-shell -N2 && srun --jobid=1 -N2 true");
    out("scontrol update JobId=1 NodeList=n2");
    wait_event("n1", "epilog:1(");
    root("scontrol reboot n1");
    until_contains(|| cluster.field("n1", "State"), "REBOOT_ISSUED");
    expect_standstill("n1");
    epilog.release();
    until_eq(|| events("n1"), in_turn("prolog:1 epilog:1 reboot"));
}

fn by_default_a_dead_srun_has_its_prolog_and_epilog() {
    let cluster = rebootable(1, SHORT_TIMEOUT).start();
    queued("srun stage task", dies);
    expect_after_job_1("prolog:2 epilog:2");
    cluster.wait_idle();
}

fn by_default_no_prolog_waits() {
    let _cluster = rebootable(1, LONG_TIMEOUT).start();
    let srun = queued("srun stage task 3", |_| {});
    let only_the_exit = r"\Asrun: error: n1: task 0: Exited[^\n]*\n\z";
    promptly(|| assert_matches(&srun.wait().exits(3).stderr, only_the_exit));
}

fn confirm_allocations_skips_the_scripts_of_a_dead_srun() {
    let cluster = confirming(SHORT_TIMEOUT);
    queued("srun stage task", dies);
    until_eq(|| out("squeue -h"), "");
    cluster.wait_idle();
    out("srun stage task");
    expect_after_job_1("prolog:3 task:3 epilog:3");
}

fn confirm_allocations_lets_a_live_salloc_through() {
    let _cluster = confirming(SHORT_TIMEOUT);
    queued("salloc srun stage task 3", |_| {}).wait().exits(3);
    expect_after_job_1("prolog:2 task:2 epilog:2");
}

fn confirm_allocations_holds_no_job_that_did_not_queue() {
    let _cluster = confirming(LONG_TIMEOUT);
    promptly(|| {
        out("srun true");
        Job::submit("", "true").wait_state("COMPLETED");
    });
}

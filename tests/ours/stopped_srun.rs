//! An srun that is stopped, or has vanished from the network, holds up only its own living job.

use std::time::{Duration, Instant};

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(loses_nothing_while_its_job_lives),
    test!(holds_up_no_cancel).on(Debian::ALL),
    test!(holds_up_no_cancel_on_a_terminal),
    test!(holds_up_no_cancel_once_its_tasks_are_over),
    test!(holds_up_no_cancel_of_its_step_alone),
    test!(holds_up_no_end_of_its_batch_job),
    test!(holds_up_no_cancel_when_it_has_vanished),
];

const FLOOD: &str = "stage task; exec yes $(seq 100)";

/// Stock would drain the nodes within the time that these tests allow.
fn impatient(size: u16) -> Cluster {
    let alarm = script("/opt/alarm", "touch /tmp/alarm");
    Cluster::new(size)
        .traced()
        .set("UnkillableStepTimeout", "5")
        .set("UnkillableStepProgram", alarm)
}

/// Lets the tasks of job 1 go on only after `silence` has run.
fn silenced<T>(cluster: &Cluster, start: impl FnOnce() -> T, silence: impl FnOnce(&T)) -> T {
    let tasks = hold("task");
    let srun = start();
    cluster.nodes().iter().for_each(|node| wait_event(node, "task:1("));
    silence(&srun);
    tasks.release();
    cluster.nodes().iter().for_each(|node| wait_event(node, "task:1)"));
    srun
}

fn stop_every_srun<T>(_: &T) {
    processes("srun").iter().for_each(|srun| kill(srun.pid, Signal::STOP));
}

/// Returns once every buffer between these writers and srun is full.
fn wait_blocked(name: &str, count: usize) {
    let written = || -> Vec<_> {
        processes(name).iter().map(|writer| read(format!("/proc/{}/io", writer.pid))).collect()
    };
    until("the tasks block", || {
        let before = written();
        std::thread::sleep(Duration::from_secs(1));
        before.len() == count && before == written()
    });
}

#[track_caller]
fn expect_freed(cluster: &Cluster) {
    let asked = Instant::now();
    cluster.wait_no_steps();
    cluster.wait_idle();
    assert!(asked.elapsed() < Duration::from_secs(25), "freed after {:?}", asked.elapsed());
    assert!(!exists("/tmp/alarm"), "UnkillableStepProgram ran");
    cluster.nodes().iter().for_each(|node| expect_stages(node, Job(1), "prolog task epilog"));
}

fn loses_nothing_while_its_job_lives() {
    const LINES: u32 = 3_000_000;
    let cluster = impatient(1).start();
    let command = format!("srun sh -c 'stage task; seq {LINES}; exit 5'");
    let srun = silenced(&cluster, || spawn(&command), stop_every_srun);
    wait_blocked("seq", 1);
    cluster.stop_node("n1", Signal::KILL);
    cluster.start_node("n1", "");
    out("sleep 7");
    assert_eq!(processes("seq").len(), 1, "the output is piling up somewhere");
    processes("srun").iter().for_each(|srun| kill(srun.pid, Signal::CONT));
    let output = srun.wait().exits(5).stdout;
    assert!(output.lines().map(|line| line.parse().ok()).eq((1..=LINES).map(Some)));
    expect_freed(&cluster);
}

fn holds_up_no_cancel() {
    let cluster = impatient(2).start();
    silenced(&cluster, || spawn(&format!("srun -N2 sh -c '{FLOOD}'")), stop_every_srun);
    wait_blocked("yes", 2);
    out("scancel 1");
    expect_freed(&cluster);
}

fn holds_up_no_cancel_on_a_terminal() {
    let cluster = impatient(1).start();
    let open = || Terminal::open(sh(&format!("srun --pty sh -c '{FLOOD}'")), 24, 80);
    let _terminal = silenced(&cluster, open, stop_every_srun);
    wait_blocked("yes", 1);
    out("scancel 1");
    expect_freed(&cluster);
}

fn holds_up_no_cancel_once_its_tasks_are_over() {
    let cluster = impatient(1).start();
    silenced(&cluster, || spawn("srun stage task 5"), stop_every_srun);
    out("sleep 7");
    assert_eq!(Job(1).field("JobState"), "RUNNING");
    out("scancel 1");
    expect_freed(&cluster);
}

fn holds_up_no_cancel_of_its_step_alone() {
    let cluster = impatient(1).start();
    out("salloc --no-shell");
    silenced(&cluster, || spawn(&format!("srun --jobid=1 sh -c '{FLOOD}'")), stop_every_srun);
    wait_blocked("yes", 1);
    out("scancel --signal=KILL 1.0");
    cluster.wait_no_steps();
    assert_eq!(out("srun --jobid=1 echo next"), "next");
    out("scancel 1");
    expect_freed(&cluster);
}

fn holds_up_no_end_of_its_batch_job() {
    let cluster = impatient(2).start();
    let submit =
        || Job::submit("-N2", &format!("srun sh -c '{FLOOD}' >/dev/null & await go; exit 3"));
    let job = silenced(&cluster, submit, stop_every_srun);
    wait_blocked("yes", 2);
    write("go", "");
    expect_freed(&cluster);
    job.ends_once("FAILED", "3:0");
}

/// Unlike a stopped one, it acknowledges no packet, and takes no new connection.
fn holds_up_no_cancel_when_it_has_vanished() {
    let cable = "ip netns add laptop && ip link add cable type veth peer name cable netns laptop";
    if sh(cable).user("root").run().status != 0 {
        skip("this kernel has no veth");
    }
    root(
        "ip address add 10.9.0.1/24 dev cable && ip link set cable up &&
         ip -n laptop address add 10.9.0.2/24 dev cable && ip -n laptop link set cable up &&
         ip -n laptop link set lo up",
    );
    write("/etc/hosts", "127.0.0.1 localhost\n10.9.0.1 ctl\n");
    let cluster = impatient(1).set("SlurmctldHost", "ctl(10.9.0.1)").start();
    let srun = format!("ip netns exec laptop runuser -u alice -- srun sh -c '{FLOOD}'");
    silenced(
        &cluster,
        || sh(&srun).user("root").spawn(),
        |_| {
            root("ip -n laptop address flush dev cable");
        },
    );
    wait_blocked("yes", 1);
    out("scancel 1");
    expect_freed(&cluster);
}

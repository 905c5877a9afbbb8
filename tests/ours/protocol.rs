//! One binary for every release: finding the controller's version, pinning it, and following it.

use slurmd_tests::frame::{Answer, PING, exchange, request, token};
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(finds_the_controllers_release).on(Debian::ALL),
    test!(pinned_to_23_02).on(&[Debian::Trixie]),
    test!(pinned_to_23_11).on(&[Debian::Trixie]),
    test!(pinned_to_24_05).on(&[Debian::Trixie]),
    test!(pinned_to_25_05).on(&[Debian::Testing]),
    test!(pinned_to_25_11).on(&[Debian::Testing]),
    test!(follows_an_upgraded_controller).on(&[Debian::Trixie]).with(&[Debian::Testing]),
    test!(an_unknown_version_is_refused_by_name),
];

#[track_caller]
fn expect_speaking(cluster: &Cluster, spoken: Release) {
    for node in cluster.nodes() {
        until_contains(|| cluster.log(&node), &format!("speaking protocol {spoken}"));
        until_contains(|| format!("={}", cluster.field(&node, "Version")), &format!("={spoken}."));
    }
}

fn finds_the_controllers_release() {
    let spoken = release().min(Release::NEWEST_KNOWN);
    expect_speaking(&Cluster::new(1).start(), spoken);
}

fn pinned_to(pin: Release) {
    needs_to_accept(release(), pin);
    let parameters = format!("config_overrides,protocol={pin}");
    let cluster = basics::start(Cluster::new(2).set("SlurmdParameters", &parameters));
    expect_speaking(&cluster, pin);
    basics::check(&cluster);
    // At that version, a later sattach sends an empty request.
    if pin > Release(23, 2) {
        attach_to_a_step();
    }
    run_a_heterogeneous_step();
    expect_speaking(&cluster, pin);
    assert!(!cluster.log("n1").contains(&format!("speaking protocol {}", release())));
}

/// With the options whose place or meaning in a launch differs by release.
fn run_a_heterogeneous_step() {
    let part = "-l --slurmd-debug=debug --cpu-freq=high printenv SLURM_PROCID";
    let step = format!("salloc -N2 --ntasks-per-node=2 srun -n1 {part} : -n2 {part}");
    let done = sh(&step).user("root").run().exits(0);
    assert_eq!(sorted_lines(&done.stdout), ["0: 0", "1: 1", "2: 2"]);
    assert_matches(&done.stderr, "^1: .*debug: ");
}

/// sattach speaks its step's version.
fn attach_to_a_step() {
    let srun = spawn("srun -N2 sh -c 'echo $SLURM_JOB_ID; await attached; exit 3'");
    until_eq(|| srun.stdout().lines().count(), 2);
    let job = srun.stdout().lines().next().map(Job::from_id);
    let sattach = spawn(&format!("sattach {}.0", job.expect("a line")));
    until_eq(|| sattach.stdout().lines().count(), 2);
    write("attached", "");
    sattach.wait().exits(3);
}

fn pinned_to_23_02() {
    pinned_to(Release(23, 2));
}

fn pinned_to_23_11() {
    pinned_to(Release(23, 11));
}

fn pinned_to_24_05() {
    pinned_to(Release(24, 5));
}

fn pinned_to_25_05() {
    pinned_to(Release(25, 5));
}

fn pinned_to_25_11() {
    pinned_to(Release(25, 11));
}

fn follows_an_upgraded_controller() {
    needs_to_accept(release_of(Debian::Testing), release());
    let cluster = Cluster::new(1).start();
    expect_speaking(&cluster, release());
    let pid = cluster.pid("n1");
    let job = Job::submit("", "echo up; await go; exit 3");
    job.wait_output("up");

    cluster.stop_controller(Signal::TERM);
    cluster.start_controller_of(Debian::Testing);
    expect_speaking(&cluster, Release::NEWEST_KNOWN);
    write("go", "");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
    assert_eq!(sh("srun echo fine").on(Debian::Testing).out(), "fine");
    assert_eq!(cluster.pid("n1"), pid);
}

fn an_unknown_version_is_refused_by_name() {
    let cluster = Cluster::new(1).start();
    let ping = request(0x3000, PING, &token("root", PING, b""), b"");
    let answer = exchange(cluster.port("n1"), &ping);
    assert!(matches!(answer, Answer::ReturnCode(1..)), "{answer:?}");
    assert_matches(
        &until_contains(|| cluster.log("n1"), "0x3000"),
        r"0x3000.*22\.05|22\.05.*0x3000",
    );
    assert_eq!(out("srun echo fine"), "fine");
}

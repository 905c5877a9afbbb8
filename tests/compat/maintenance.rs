//! Looking after a node: health checks, power actions, and changing its log while it runs.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(health_is_checked_before_registering_and_on_request).on(Debian::ALL),
    test!(a_hung_check_at_start_is_killed).on(&[Debian::Testing]),
    test!(the_log_level_and_flags_change_at_run_time).on(&[Debian::Trixie, Debian::Testing]),
    test!(power_actions_run_on_the_node).on(&[Debian::Testing]),
];

fn health_is_checked_before_registering_and_on_request() {
    let has_verdicts = release() >= Release(26, 5);
    let check = "echo $UID $(tr '\\0' ' ' </proc/$$/environ) >>/tmp/checks
        [ -e /tmp/sick ] || exit 0
        until [ -e /tmp/go ]; do /bin/sleep 0.1; done
        /bin/rm /tmp/sick
        /usr/bin/scontrol update nodename=$SLURMD_NODENAME state=drain reason=sick
        echo disk full; exit 4";
    let cluster = Cluster::new(1)
        .set("HealthCheckProgram", script("/etc/slurm/health", check))
        .set("SlurmctldParameters", "health_check_report")
        .set("HealthCheckInterval", "3600");
    write("/tmp/sick", "");
    cluster.start_controller();
    cluster.start_node("n1", "");
    until_eq(|| read("/tmp/checks"), "0 SLURMD_NODENAME=n1\n");
    assert_contains(&cluster.state("n1"), "unknown");
    write("/tmp/go", "");
    until_eq(|| cluster.state("n1"), "drained");
    until_contains(|| cluster.log("n1"), "health_check failed: rc:4 output:disk full");

    let _cluster = cluster.set("HealthCheckInterval", "1");
    root("scontrol reconfigure");
    let last = || read("/tmp/checks").lines().skip(1).last().unwrap_or_default().to_owned();
    let expect = |verdict: &str| {
        let verdict = format!(" SLURM_NODE_IS_HEALTHY={verdict}");
        let expected = format!("0 SLURMD_NODENAME=n1{}", if has_verdicts { &verdict } else { "" });
        until_eq(last, expected);
    };
    expect("no");
    root("scontrol update nodename=n1 state=resume");
    expect("yes");
}

fn a_hung_check_at_start_is_killed() {
    let check = "echo ran >>/tmp/checks; /bin/sleep 1000 & wait";
    let cluster = Cluster::new(1)
        .set("HealthCheckProgram", script("/etc/slurm/health", check))
        .set("HealthCheckNodeState", "START_ONLY")
        .set("HealthCheckTimeout", "1")
        .start();
    until_eq(|| processes("sleep"), []);
    assert_contains(&cluster.log("n1"), "health_check");
    assert_eq!(read("/tmp/checks"), "ran\n");

    cluster.stop_node("n1", Signal::TERM);
    let cluster = cluster.set("HealthCheckNodeState", "REBOOT_ONLY");
    cluster.start_node("n1", "--parameters allow_ecores");
    until_contains(|| out("scontrol show node n1"), "Parameters=allow_ecores");
    assert_eq!(read("/tmp/checks"), "ran\n");
}

fn the_log_level_and_flags_change_at_run_time() {
    let cluster = Cluster::new(2).set("TreeWidth", "1").set("DebugFlags", "Steps").start();
    let level = |node| {
        out(&format!(
            "SLURMD_NODENAME={node} scontrol show slurmd | awk '/Slurmd Debug/ {{print $NF}}'"
        ))
    };
    run("scontrol setdebug debug2 nodes=n[1-2]");
    assert_eq!(level("n1"), "3");
    assert!(!cluster.log("n2").contains("debug"));

    root("scontrol setdebug debug2 nodes=n[1-2]");
    assert_eq!(["n1", "n2"].map(level), ["6", "6"]);
    let job = Job::submit("-w n2", "true");
    until_contains(|| cluster.log("n2"), &format!("[{job}.batch] debug"));

    root("scontrol setdebugflags +Route nodes=n[1-2]; scontrol setdebugflags -Steps nodes=n2");
    assert_contains(&cluster.log("n1"), "Set DebugFlags to Route,Steps\n");
    assert_contains(&cluster.log("n2"), "Set DebugFlags to Route\n");
    kill(cluster.pid("n1"), Signal::HUP);
    until_eq(|| level("n1"), "3");
}

fn power_actions_run_on_the_node() {
    let program = script("/etc/slurm/power", "echo $SLURM_NODE_NAME: $* >>/tmp/power");
    let action = |name| format!("PowerAction={name} Location=slurmd Program=\"{program} {name}\"");
    let _cluster = Cluster::new(3)
        .set("RebootProgram", "warm")
        .set("SuspendProgram", "off")
        .set("ResumeProgram", "/bin/true")
        .set("SuspendTime", "3600")
        .line(&["warm", "cold", "off"].map(action).join("\n"))
        .start();
    root("scontrol reboot n1; scontrol reboot action=cold n2; scontrol power down n3");
    until_eq(|| sorted_lines(&read("/tmp/power")), ["n1: warm", "n2: cold", "n3: off n3"]);
}

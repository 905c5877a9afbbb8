//! Our slurmd under systemd.

use slurmd_tests::*;

use crate::node::{NEWER, Node, OLDER, Tool};

pub const TESTS: &[Test] = &[
    test!(reload_stop_and_crash_leave_jobs_alone),
    test!(the_watchdog_is_fed_and_ends_a_hung_slurmd),
    test!(children_inherit_none_of_systemds_variables),
    test!(stocks_unit_runs_our_slurmd).on(&[Debian::Bookworm, Debian::Trixie]),
    test!(an_upgrade_restarts_a_slurmd_that_cannot_reload),
    test!(an_upgrade_spares_a_slurmd_whose_successor_would_not_start),
    test!(a_trial_before_the_switch_tells_what_would_fail),
];

fn our_node(cluster: Cluster) -> Node {
    let node = Node::stock(Tool::Dpkg, cluster);
    node.install(OLDER);
    node
}

fn override_unit(node: &Node, settings: &str) {
    write("/etc/systemd/system/slurmd.service.d/test.conf", &format!("[Service]\n{settings}\n"));
    node.systemd.out("systemctl daemon-reload; systemctl restart slurmd");
}

fn reload_stop_and_crash_leave_jobs_alone() {
    let node = our_node(Cluster::new(1));
    assert_eq!(node.systemd.out("systemd-analyze verify --man=no slurmd.service 2>&1"), "");
    serves_under_its_unit(&node);
    assert_ne!(node.show("StatusText"), "");
    assert_ne!(
        node.systemd
            .out("journalctl -q _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID slurmd)"),
        ""
    );

    let job = Job::submit("", "echo begun; await /tmp/crashed");
    job.wait_output("begun");
    let by_fields = format!("journalctl -o cat -u slurmd SLURM_JOB_ID={job} SLURM_STEP_ID=batch");
    until_contains(|| node.systemd.out(&by_fields), &format!("Launching batch job {job} "));
    node.systemd.out("kill -KILL $(systemctl show -P MainPID slurmd)");
    until_eq(|| node.show("NRestarts"), "1");
    assert_eq!(node.running(), "ours");
    write("/tmp/crashed", "");
    job.wait_state("COMPLETED");
}

/// A reload takes a new configuration in the same process, and a job outlives a stop.
fn serves_under_its_unit(node: &Node) {
    let job = Job::submit("", "echo begun; await /tmp/stopped; echo alive; await /tmp/end; exit 3");
    job.wait_output("begun");

    let pid = node.show("MainPID");
    append(CONF, &format!("TaskProlog={}\n", script("/etc/slurm/hello", "echo print hello")));
    node.systemd.out("systemctl reload slurmd");
    until_eq(|| out("srun true"), "hello");
    assert_eq!((node.running(), node.show("MainPID")), ("ours", pid));

    node.systemd.out("systemctl stop slurmd");
    assert_eq!((node.running(), node.show("Result").as_str()), ("none", "success"));
    write("/tmp/stopped", "");
    job.wait_output("alive");
    node.systemd.out("systemctl start slurmd");
    write("/tmp/end", "");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
}

fn the_watchdog_is_fed_and_ends_a_hung_slurmd() {
    let node = our_node(Cluster::new(1));
    assert_eq!(node.show("WatchdogUSec"), "2min");
    // A stopped process does not die of the usual SIGABRT.
    override_unit(&node, "WatchdogSec=6\nWatchdogSignal=SIGKILL");
    let pid = node.show("MainPID");
    // The new binary must take the duty over.
    node.install(NEWER);
    for _ in 0..2 {
        let fed = node.show("WatchdogTimestampMonotonic");
        until("the watchdog is fed", || node.show("WatchdogTimestampMonotonic") != fed);
    }
    assert_eq!(node.show("MainPID"), pid);

    node.systemd.out(&format!("kill -STOP {pid}"));
    until_eq(|| node.show("NRestarts"), "1");
    assert_eq!(node.running(), "ours");
}

fn children_inherit_none_of_systemds_variables() {
    let prolog = script("/etc/slurm/prolog", "env >/tmp/prolog");
    let _node = our_node(Cluster::new(1).set("Prolog", prolog));
    let batch = Job::submit("--export=NONE", "env").wait_state("COMPLETED").output();
    let (step, bare_step) = (out("srun env"), out("srun --export=NONE /usr/bin/env"));
    let systemds = [
        "NOTIFY_SOCKET",
        "WATCHDOG_",
        "INVOCATION_ID",
        "JOURNAL_",
        "SYSTEMD_",
        "RUNTIME_DIRECTORY",
        "MEMORY_PRESSURE_",
        "SLURMD_OPTIONS",
    ];
    for environment in [batch, step, bare_step, read("/tmp/prolog")] {
        assert_contains(&environment, "SLURM_JOB_ID=");
        let inherited = |line: &&str| systemds.iter().any(|name| line.starts_with(name));
        assert_eq!(environment.lines().find(inherited), None);
    }
}

fn stocks_unit_runs_our_slurmd() {
    root("cp /usr/lib/systemd/system/slurmd.service /etc/systemd/system");
    let node = our_node(Cluster::new(1));
    assert_eq!(node.show("FragmentPath"), "/etc/systemd/system/slurmd.service");
    serves_under_its_unit(&node);
}

fn an_upgrade_restarts_a_slurmd_that_cannot_reload() {
    let node = our_node(Cluster::new(1));
    override_unit(&node, "ExecReload=");
    assert_contains(&node.install(NEWER), "restarting it");
    node.expect("ours", "enabled");
}

fn an_upgrade_spares_a_slurmd_whose_successor_would_not_start() {
    let node = our_node(Cluster::new(1));
    let (pid, conf) = (node.show("MainPID"), read(CONF));
    append(CONF, "KillWait=soon\n");
    assert_matches(&node.install(NEWER), "the old slurmd stays.*KillWait");

    write(CONF, &conf);
    assert_eq!(out("srun echo ran"), "ran");
    node.systemd.out("systemctl reload slurmd");
    let moved = format!("[ /proc/{pid}/exe -ef /usr/sbin/slurmd ]");
    until_eq(|| node.systemd.sh(&moved).run().status, 0);
}

/// As docs/upgrading.md has it.
fn a_trial_before_the_switch_tells_what_would_fail() {
    let node = Node::stock(Tool::Dpkg, Cluster::new(1));
    let pid = node.show("MainPID");
    root(&format!("dpkg-deb -x {} /tmp/new", node.tool.ours(OLDER)));
    let trial = "/tmp/new/usr/sbin/slurmd -N n1 --check";
    for found in [root(trial), out(trial)] {
        assert_contains(&found, "a slurmd is running");
    }
    let status = sh("/tmp/new/usr/sbin/slurmd -N n1 --status").user("root").run().fails();
    assert_contains(&status.stderr, "runs the stock slurmd");
    assert_eq!((node.running(), node.show("MainPID")), ("stock", pid));
    assert_eq!(out("srun echo ran"), "ran");

    append(CONF, "SwitchType=switch/hpe_slingshot\n");
    assert_contains(&sh(trial).user("root").run().fails().stdout, "SwitchType");
}

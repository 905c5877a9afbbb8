//! slurmd as a program: flags, signals, pid file and logs.

use std::fs::{read_link, rename};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(daemonises_and_keeps_a_pid_file),
    test!(stays_in_the_foreground_until_signalled),
    test!(a_second_start_replaces_the_first),
    test!(flags_choose_the_files),
    test!(flags_set_niceness_locking_and_directory),
    test!(boot_flag_reports_a_reboot),
    test!(help_version_and_bad_arguments),
    test!(describes_the_hardware_as_stock_does),
    test!(log_level_follows_the_config_and_verbose_flags),
    test!(sigusr2_reopens_the_log),
    test!(sighup_and_reconfigure_reread_the_config),
    test!(logs_to_syslog_without_a_log_file),
    test!(logs_to_syslog_beside_the_log_file_when_asked),
    test!(shows_its_status),
    test!(shuts_down_on_request_and_leaves_steps_running),
];

fn controller_only(cluster: Cluster) -> Cluster {
    cluster.start_controller();
    cluster
}

fn daemonises_and_keeps_a_pid_file() {
    let cluster = controller_only(Cluster::new(1));
    // The pipe ends only when the daemon has let go of it.
    root("slurmd -N n1 2>&1 | cat");
    cluster.wait_idle();
    let daemon = Process::get(cluster.pid("n1")).expect("a live slurmd");
    assert_eq!((daemon.name.as_str(), daemon.parent), ("slurmd", 1));
    assert_eq!(root(&format!("readlink /proc/{}/fd/0", daemon.pid)), "/dev/null");
    assert_eq!(root("stat -c '%U %a' /run/slurmd.n1.pid"), "root 644");
    assert_eq!(out("srun echo fine"), "fine");
    cluster.stop_node("n1", Signal::TERM);
    assert!(!exists("/run/slurmd.n1.pid"));
}

fn stays_in_the_foreground_until_signalled() {
    let cluster = controller_only(Cluster::new(3));
    let mut signals = vec![("n1", Signal::TERM), ("n2", Signal::INT)];
    signals.extend((release() >= Release(24, 11)).then_some(("n3", Signal::QUIT)));
    for (node, signal) in signals {
        let daemon = sh(&format!("slurmd -D -N {node}")).user("root").spawn();
        assert_eq!(out(&format!("srun -w {node} echo fine")), "fine");
        assert_eq!(cluster.pid(node), daemon.pid());
        kill(daemon.pid(), signal);
        assert_ne!(daemon.wait().exits(0).stderr, "", "-D logs to stderr");
    }
}

fn a_second_start_replaces_the_first() {
    let cluster = Cluster::new(1).start();
    let first = cluster.pid("n1");
    root("slurmd -N n1");
    until_eq(|| Process::get(first), None);
    assert_ne!(cluster.pid("n1"), first);
    until("a job runs", || run("srun true").status == 0);
}

fn flags_choose_the_files() {
    let cluster = controller_only(Cluster::new(2));
    root("cp /usr/sbin/slurmstepd /opt/slurmstepd && rm /usr/sbin/slurmstepd");
    write("/etc/slurm/other.conf", &read(CONF).replace("/var/lib/slurm/%n", "/var/lib/other-%n"));
    cluster.start_node(
        "n1",
        "-c -f /etc/slurm/other.conf -L /var/log/slurm/other.log -d /opt/slurmstepd",
    );
    root("SLURM_CONF=/etc/slurm/other.conf slurmd -N n2 -d /opt/slurmstepd");
    cluster.wait_idle();
    assert_eq!(out("srun -N2 echo fine"), "fine\nfine");
    assert!(exists("/var/lib/other-n1") && exists("/var/lib/other-n2"));
    assert!(!exists("/var/lib/slurm/n1") && !exists("/var/lib/slurm/n2"));
    assert_ne!(cluster.log("other"), "");
    assert_eq!(cluster.log("n1"), "");
}

fn flags_set_niceness_locking_and_directory() {
    let cluster = controller_only(Cluster::new(2));
    cluster.start_node("n1", "-n 19 -M -s");
    cluster.start_node("n2", "");
    cluster.wait_idle();
    let [flagged, plain] = ["n1", "n2"].map(|node| cluster.pid(node));
    assert_eq!(Process::get(flagged).map(|daemon| daemon.nice), Some(19));
    assert_matches(&read(format!("/proc/{flagged}/status")), r"^VmLck:\s+[1-9]");
    assert_matches(&read(format!("/proc/{plain}/status")), r"^VmLck:\s+0 ");
    let directory = |pid| read_link(format!("/proc/{pid}/cwd")).expect("a working directory");
    assert_eq!(directory(flagged), Path::new(LOGS));
    assert_eq!(directory(plain), Path::new("/"));
}

fn boot_flag_reports_a_reboot() {
    let cluster = Cluster::new(1).set("ReturnToService", "0").start();
    // Boot times are whole seconds, and this one must follow the node's last answer.
    cluster.stop_node("n1", Signal::TERM);
    out("sleep 3");
    cluster.start_node("n1", "-b");
    until_eq(|| cluster.state("n1"), "down");
    assert_contains(&out("scontrol show node n1"), "Node unexpectedly rebooted");
}

fn help_version_and_bad_arguments() {
    let _configured = Cluster::new(1);
    for flag in ["-V", "--version"] {
        assert_matches(&out(&format!("slurmd {flag}")), r"^slurm\S* \d+\.\d+\.\d+");
    }
    let help = out("slurmd -h 2>&1");
    for flag in ["-C", "-D", "-f", "-L", "-N", "-v", "-V"] {
        assert_contains(&help, flag);
    }
    let refused = |flags| sh(&format!("slurmd -D {flags}")).user("root").run().fails().stderr;
    assert_contains(&refused("--no-such-flag"), "no-such-flag");
    assert_ne!(refused("-N no-such-node"), "");
    assert_ne!(run("slurmd -D -N n1").fails().stderr, "", "alice may not run a node");
}

fn describes_the_hardware_as_stock_does() {
    // This is how a config gets written, so it must work without one.
    for configured in [false, true] {
        let _cluster = configured.then(|| Cluster::new(1));
        let (tested, stock) = (out("slurmd -C"), out("/opt/stock/slurmd -C"));
        assert_eq!(tested.lines().next(), stock.lines().next());
        assert_matches(&tested, r"\ANodeName=ctl CPUs=\d+ .*\nUpTime=\d+-\d\d:\d\d:\d\d\z");
    }
}

fn log_level_follows_the_config_and_verbose_flags() {
    let cluster = controller_only(Cluster::new(3));
    let start = |node, level, flags| {
        let conf = format!("/etc/slurm/{node}.conf");
        write(&conf, &format!("{}SlurmdDebug={level}\n", read(CONF)));
        cluster.start_node(node, &format!("-f {conf} {flags}"));
    };
    start("n1", "info", "");
    start("n2", "debug2", "");
    start("n3", "info", "-vv");
    cluster.wait_idle();
    out("srun -N3 true");
    let has_debug_lines = |node| cluster.log(node).to_lowercase().contains("debug");
    assert_eq!(["n1", "n2", "n3"].map(has_debug_lines), [false, true, true]);
    assert_matches(&cluster.log("n1"), r"\A\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+\] \S");
    assert_eq!(root("stat -c '%U %a' /var/log/slurm/n1.log"), "root 600");
}

fn sigusr2_reopens_the_log() {
    let cluster = Cluster::new(1).set("SlurmdDebug", "debug").start();
    let pid = cluster.pid("n1");
    rename("/var/log/slurm/n1.log", "/var/log/slurm/rotated.log").expect("rotate the log");
    kill(pid, Signal::USR2);
    until("the log is made anew", || exists("/var/log/slurm/n1.log"));
    let before = cluster.log("n1").len();
    out("srun true");
    until("the job is logged", || cluster.log("n1").len() > before);
    assert_eq!(cluster.pid("n1"), pid);
}

fn sighup_and_reconfigure_reread_the_config() {
    let hook = |word| script("/etc/slurm/hook", &format!("echo print {word}")).to_owned();
    let mut cluster = Cluster::new(1).start();
    let job = Job::submit("", "echo up; await go; exit 3");
    job.wait_output("up");

    cluster = cluster.set("TaskProlog", &hook("first"));
    kill(cluster.pid("n1"), Signal::HUP);
    until_eq(|| run("srun true").stdout, "first\n");

    let _cluster = cluster.unset("TaskProlog");
    root("scontrol reconfigure");
    until_eq(|| run("srun echo plain").stdout, "plain\n");

    write("go", "");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
}

/// Plays the system's logger, which writes /tmp/syslog.
fn start_syslog() {
    let socket = UnixDatagram::bind("/dev/log").expect("bind /dev/log");
    write("/tmp/syslog", "");
    std::thread::spawn(move || {
        let mut message = [0; 8192];
        while let Ok(length) = socket.recv(&mut message) {
            append("/tmp/syslog", &format!("{}\n", String::from_utf8_lossy(&message[..length])));
        }
    });
}

/// Priority 30 is the daemon facility at level info.
fn expect_syslog(cluster: &Cluster) {
    start_syslog();
    root("slurmd -N n1");
    cluster.wait_idle();
    let tag = format!("[{}]: ", cluster.pid("n1"));
    let log = until_contains(|| read("/tmp/syslog"), &tag);
    assert_matches(&log, r"^<30>.*\[\d+\]: \S");
}

fn logs_to_syslog_without_a_log_file() {
    expect_syslog(&controller_only(Cluster::new(1).unset("SlurmdLogFile")));
}

fn logs_to_syslog_beside_the_log_file_when_asked() {
    let cluster = controller_only(Cluster::new(1).set("SlurmdSyslogDebug", "info"));
    expect_syslog(&cluster);
    assert_ne!(cluster.log("n1"), "");
}

fn shows_its_status() {
    let cluster = Cluster::new(1).start();
    let status = || out("SLURMD_NODENAME=n1 scontrol show slurmd");
    let idle = status();
    let pid = cluster.pid("n1").to_string();
    for (key, value) in [
        ("Active Steps", "NONE"),
        ("Actual CPUs", r"[1-9]\d*"),
        ("Actual real memory", r"[1-9]\d* MB"),
        ("Boot time", r"20\d\d-.*"),
        ("Hostname", "n1"),
        ("Slurmd Debug", "3"),
        ("Slurmd PID", &pid),
        ("Slurmd Logfile", "/var/log/slurm/n1.log"),
        ("Version", &format!(r"{}\.\d.*", release())),
    ] {
        assert_matches(&idle, &format!("^{key} += {value}$"));
    }
    let step = spawn("srun sh -c 'echo up; await go'");
    until_contains(|| step.stdout(), "up");
    assert_matches(&status(), r"^Active Steps += (StepId=)?1\.0\b");
}

fn shuts_down_on_request_and_leaves_steps_running() {
    let cluster = Cluster::new(3).start();
    let job = Job::submit("", "echo up; await go; echo done");
    job.wait_output("up");
    root("scontrol shutdown");
    until_eq(|| processes("slurmd"), []);
    assert!(!exists("/run/slurmd.n1.pid"));
    until_eq(|| processes("slurmctld"), []);
    cluster.start_controller();
    cluster.start_node("n1", "");
    write("go", "");
    assert_eq!(job.wait_state("COMPLETED").output(), "up\ndone\n");
}

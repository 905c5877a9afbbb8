//! auth/slurm where we promise more than stock: daemons that change, bad keys, and bad callers.

use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use slurmd_tests::Daemons::{Stock, Tested};
use slurmd_tests::slurm_auth::*;
use slurmd_tests::*;

use crate::workload::Workload;

pub const TESTS: &[Test] = &[
    test!(jobs_outlast_a_takeover_an_upgrade_and_a_rollback).on(KEYED),
    test!(a_step_waits_for_slurmd_and_never_holds_the_key).on(&[Debian::Trixie]),
    test!(the_releases_between_by_pinning).on(KEYED),
    test!(each_fault_of_a_key_is_named).on(&[Debian::Trixie]),
    test!(no_user_shuts_another_out_of_the_socket).on(&[Debian::Trixie]),
];

fn jobs_outlast_a_takeover_an_upgrade_and_a_rollback() {
    needs_release(..=Release::NEWEST_KNOWN);
    install(Stock);
    let cluster = Cluster::new(2).keyed().traced().start().without_controller_sack();
    let mut workload = Workload::start();
    let socket = || root(&format!("stat -c %i {SACK}"));
    let first_socket = socket();
    // From stock, and then from ourselves. No command may fail meanwhile.
    for _ in 0..2 {
        let asking = spawn("rm -f enough; until [ -e enough ]; do scontrol ping || exit; done");
        until("commands flow", || !asking.stdout().is_empty());
        let starts = |node: &str| cluster.log(node).matches("started as node").count();
        let before = ["n1", "n2"].map(|node| (node, starts(node)));
        install(Tested);
        for (node, before) in before {
            kill(cluster.pid(node), Signal::HUP);
            until("the next slurmd runs", || starts(node) > before);
            assert!(sack_accepts(0, &sack_token(0, ANYONE, b"")));
        }
        until_eq(|| processes("slurmd").len(), 2);
        write("enough", "");
        assert_eq!(asking.wait().exits(0).stderr, "");
        assert_eq!(socket(), first_socket);
    }
    workload.exercise();
    workload.finish(&cluster);

    let job = Job::submit("-N2", "srun sh -c 'echo up; await go; exit 6'");
    job.wait_output("up\nup");
    cluster.nodes().iter().for_each(|node| cluster.stop_node(node, Signal::USR1));
    install(Stock);
    cluster.nodes().iter().for_each(|node| cluster.start_node(node, ""));
    write("go", "");
    cluster.wait_no_steps();
    job.ends_once("FAILED", "6:0");
}

fn holds_the_key(pid: i32) -> bool {
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).expect("open a process's memory");
    read(format!("/proc/{pid}/maps")).lines().filter(|line| line.contains(" rw")).any(|line| {
        let mut bounds = line.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16));
        let (Some(Ok(start)), Some(Ok(end))) = (bounds.next(), bounds.next()) else { return false };
        let mut bytes = vec![0; end - start];
        let _ = memory.read_at(&mut bytes, start as u64);
        String::from_utf8_lossy(&bytes).contains(SECRET)
    })
}

fn a_step_waits_for_slurmd_and_never_holds_the_key() {
    let cluster = Cluster::new(1).keyed().set("SlurmdDebug", "debug5").set("MessageTimeout", "2");
    let cluster = cluster.start().without_controller_sack();
    let step = spawn("srun -Q sh -c 'echo up; await go; exit 5'");
    let job = Job::submit("", "echo up; await go; exit 3");
    job.wait_output("up");
    until_eq(|| step.stdout(), "up\n");
    assert!(holds_the_key(cluster.pid("n1")));
    assert_eq!(processes("slurmstepd").iter().filter(|stepd| !holds_the_key(stepd.pid)).count(), 2);
    assert_eq!(root(&format!("grep -rlF -D skip {SECRET} /var/lib/slurm {LOGS} /run; true")), "");

    cluster.stop_node("n1", Signal::KILL);
    write("go", "");
    until_contains(|| cluster.log("n1"), "neither slurmd nor sackd answers");
    cluster.start_node("n1", "");
    assert_matches(&step.wait().exits(5).stderr, r"\Asrun: error: n1: task 0: Exited[^\n]*\n\z");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
    cluster.wait_idle();
    cluster.wait_no_steps();
}

fn the_releases_between_by_pinning() {
    let older = release() <= Release(24, 11);
    for pin in
        if older { [Release(23, 11), Release(24, 5)] } else { [Release(25, 5), Release(25, 11)] }
    {
        needs_to_accept(release(), pin);
        write_key(KEY, SECRET);
        let cluster = (Cluster::new(2).set("AuthType", "auth/slurm").set("CredType", "cred/slurm"))
            .set("SlurmdParameters", &format!("config_overrides,protocol={pin}"))
            .set("PrologFlags", "Alloc")
            .start();
        assert_contains(&cluster.field("n1", "Version"), &format!("{pin}."));
        run("sbatch --wait -N2 -o batch --wrap 'srun id -un; exit 3'").exits(3);
        assert_eq!(read("batch"), "alice\nalice\n");
        cluster.wait_idle();
        cluster.wipe();
    }
}

fn each_fault_of_a_key_is_named() {
    let cluster = Cluster::new(2).keyed().set("AuthInfo", "disable_sack");
    let refusal = |key: &str| {
        let command = format!("{key}; SLURM_SACK_KEY=/root/key slurmd -D -N n1");
        sh(&command).user("root").run().fails().stderr
    };
    assert_matches(&refusal("true"), "there is no key .*slurm.jwks, /root/key");
    assert_matches(
        &refusal("install -m 604 /etc/hostname /root/key"),
        "/root/key is insecure.*0604",
    );

    // The controller heeds `disable_sack` too, so it gets a configuration without.
    root(&format!("cp {CONF} /etc/slurm/node.conf"));
    let cluster = cluster.unset("AuthInfo");
    cluster.start_controller();
    cluster.start_node("n1", "-f /etc/slurm/node.conf");
    root("mkdir /root/other; cp /etc/slurm/*.conf /root/other");
    write_key("/root/other/slurm.key", "another");
    cluster.start_node("n2", "-f /root/other/node.conf");
    until_contains(|| cluster.log("n2"), "check that the keys and the clocks agree");
    run("SLURMD_NODENAME=n2 scontrol show slurmd");
    until_contains(|| cluster.log("n2"), "another key than the one in /root/other/slurm.key");

    root(&format!("chmod 666 {KEY}"));
    kill(cluster.pid("n1"), Signal::HUP);
    assert_matches(&until_contains(|| cluster.log("n1"), "is insecure"), "stays in force.*0666");
    let job = Job::submit("-w n1", "echo up; await go; exit 3");
    job.wait_output("up");
    assert!(!exists(SACK));
    // The stepd needs no public socket.
    root(&format!("mv {CONTROLLER_SACK} /run/slurmctld/away"));
    write("go", "");
    cluster.wait_no_steps();
    root(&format!("mv /run/slurmctld/away {CONTROLLER_SACK}"));
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
}

fn no_user_shuts_another_out_of_the_socket() {
    let cluster =
        Cluster::new(1).keyed().set("MessageTimeout", "90").start().without_controller_sack();
    let (pid, bob) = (cluster.pid("n1"), uid_of("bob"));
    for (kind, body) in
        [(7, &b""[..]), (64001, b"\0"), (64001, &[0xff; 8]), (64002, b"\0\0\0\x01x")]
    {
        assert_eq!(ask_sack(bob, kind, body), b"");
    }
    let mut huge = connect_as(bob, SACK);
    huge.write_all(b"\x2a\0\xff\xff\xff\xff").expect("announce 4 GiB");
    assert_eq!(huge.read(&mut [0]).expect("a prompt close"), 0);
    until_contains(|| cluster.log("n1"), "1048576 is the limit");
    assert!(!sack_accepts(bob, "eyJ.."));

    let mut idle: Vec<_> = (0..513).map(|_| connect_as(bob, SACK)).collect();
    assert_eq!(idle[512].read(&mut [0]).expect("a prompt close"), 0);
    assert_eq!(out("srun echo fine"), "fine");
    assert_eq!(cluster.pid("n1"), pid);
    let inherited = out("srun sh -c 'ls -l /proc/$$/fd; env'");
    assert!(!inherited.contains("socket:") && !inherited.contains("SACK"), "{inherited}");
}

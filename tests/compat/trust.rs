//! Who may ask a node for what, and what noise on its port costs.

use std::io::Write;
use std::net::TcpStream;

use slurmd_tests::frame::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(only_root_and_the_slurm_user_may_command_a_node).on(&[Debian::Trixie]),
    test!(a_token_vouches_for_one_message_only).on(&[Debian::Trixie]),
    test!(a_user_cannot_launch_without_an_allocation),
    test!(an_expired_credential_launches_nothing),
    test!(a_revoked_credential_launches_nothing),
    test!(noise_on_the_port_disturbs_no_job),
];

fn only_root_and_the_slurm_user_may_command_a_node() {
    let cluster = Cluster::new(1).start();
    let (pid, port) = (cluster.pid("n1"), cluster.port("n1"));
    let ask = |user, kind, body: &[u8]| {
        exchange(port, &request(VERSION, kind, &token(user, kind, body), body))
    };
    assert_eq!(ask("root", PING, b""), Answer::Other(PING_REPLY));
    assert_eq!(ask("slurm", PING, b""), Answer::Other(PING_REPLY));
    assert!(ask("alice", PING, b"").is_refusal());

    assert!(ask("alice", SHUTDOWN, &[0, 0]).is_refusal());
    assert_eq!(out("srun echo fine"), "fine");
    assert_eq!(cluster.pid("n1"), pid);
    ask("slurm", SHUTDOWN, &[0, 0]);
    until_eq(|| Process::get(pid), None);
}

fn a_token_vouches_for_one_message_only() {
    let cluster = Cluster::new(1).start();
    let (pid, port) = (cluster.pid("n1"), cluster.port("n1"));
    let damaged = token("root", SHUTDOWN, &[0, 0]).replacen("MUNGE:A", "MUNGE:B", 1);
    for wrong in
        [token("root", PING, &[0, 0]), token("root", SHUTDOWN, &[0, 1]), damaged, String::new()]
    {
        assert!(exchange(port, &request(VERSION, SHUTDOWN, &wrong, &[0, 0])).is_refusal());
    }
    assert_eq!(out("srun echo fine"), "fine");
    assert_eq!(cluster.pid("n1"), pid);
}

fn a_user_cannot_launch_without_an_allocation() {
    let _cluster = Cluster::new(1).start();
    run("srun --no-allocate -w n1 touch ran").fails();
    assert!(!exists("ran"));
}

/// srun runs its `--prolog` between getting a credential and using it.
fn an_expired_credential_launches_nothing() {
    let cluster = Cluster::new(1).set("AuthInfo", "cred_expire=5").start();
    let said = run(&format!("srun --prolog={} touch ran", script("./delay", "sleep 7"))).fails();
    assert_contains(&said.stderr, "failed on node n1: Job credential expired");
    assert!(!exists("ran"));
    cluster.wait_idle();
}

fn a_revoked_credential_launches_nothing() {
    let cluster = Cluster::new(1).start();
    script("hold", "touch held; await go");
    let step = spawn("srun --prolog=./hold touch ran");
    until("srun holds a credential", || exists("held"));
    // Stopped, it does not hear of the job's end, and goes on to launch.
    kill(step.pid(), Signal::STOP);
    out("scancel 1");
    cluster.wait_idle();
    write("go", "");
    kill(step.pid(), Signal::CONT);
    step.wait().fails();
    cluster.wait_no_steps();
    assert!(!exists("ran"));
}

fn noise_on_the_port_disturbs_no_job() {
    let cluster = Cluster::new(1).start();
    let pid = cluster.pid("n1");
    let job = Job::submit("", "echo up; await go");
    job.wait_output("up");
    let connect = || TcpStream::connect(("127.0.0.1", cluster.port("n1"))).expect("connect");
    let mut lingering: Vec<TcpStream> = (0..20).map(|_| connect()).collect();
    lingering[0].write_all(b"\0\0\x10\0the rest never comes").expect("send half a frame");

    let ping = request(VERSION, PING, &token("alice", PING, b""), b"");
    let noises: [&[u8]; 8] = [
        b"",
        b"GET / HTTP/1.0\r\n\r\n",
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
        &[0xff; 64],
        b"\0\0\0\0",
        b"\0\0\0\x08\0\0\0\0\0\0\0\0",
        b"\0\0\0\x10\x2a\0\0\0\x17\x71\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff",
        &ping[..ping.len() - 9],
    ];
    for noise in noises {
        connect().write_all(noise).expect("send noise");
    }
    assert_eq!(out("srun echo fine"), "fine");
    write("go", "");
    job.wait_state("COMPLETED");
    assert_eq!(cluster.pid("n1"), pid);
}

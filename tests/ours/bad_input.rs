//! Bad configs and bad requests, where we promise more than stock.

use std::io::Write;
use std::net::TcpStream;

use slurmd_tests::frame::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(unknown_and_retired_keys_only_warn),
    test!(a_bad_value_is_reported_with_file_and_line),
    test!(a_replayed_request_is_refused),
    test!(a_flood_of_noise_is_logged_briefly),
    test!(input_for_tasks_that_read_files_is_dropped),
    test!(requests_past_a_limit_are_refused_under_a_memory_cap),
    test!(configurations_past_a_limit_are_refused_under_a_memory_cap),
];

fn unknown_and_retired_keys_only_warn() {
    let cluster = Cluster::new(1);
    cluster.start_controller();
    let with_mark = format!("\u{feff}{}NoSuchKey=1\nFastSchedule=1\n", read(CONF));
    write("/etc/slurm/node.conf", &with_mark);
    cluster.start_node("n1", "-f /etc/slurm/node.conf");
    cluster.wait_idle();
    assert_eq!(out("srun echo fine"), "fine");
    let said = read(format!("{LOGS}/n1.stderr"));
    assert_matches(&said, "(?i)NoSuchKey");
    assert_matches(&said, "(?i)FastSchedule");
}

fn a_bad_value_is_reported_with_file_and_line() {
    write("/etc/slurm/more.conf", "# one\n# two\nKillWait=soon\n");
    let _configured = Cluster::new(1).unset("KillWait").line("Include /etc/slurm/more.conf");
    let said = sh("slurmd -D -N n1").user("root").run().fails().stderr;
    assert_matches(&said, r"/etc/slurm/more\.conf\D{1,8}3\b.*KillWait");
}

fn a_replayed_request_is_refused() {
    let cluster = Cluster::new(2).start();
    let ping = request(VERSION, PING, &token("root", PING, b""), b"");
    // Nodes that share a munged each get one use of a token.
    for node in cluster.nodes() {
        assert_eq!(exchange(cluster.port(&node), &ping), Answer::Other(PING_REPLY));
        assert!(exchange(cluster.port(&node), &ping).is_refusal());
    }
}

fn a_flood_of_noise_is_logged_briefly() {
    let cluster = Cluster::new(1).start();
    let before = cluster.log("n1").lines().count();
    for _ in 0..500 {
        let mut peer = TcpStream::connect(("127.0.0.1", cluster.port("n1"))).expect("connect");
        peer.write_all(b"\0\0\0\x04\x2a\0\0\0").expect("send noise");
    }
    until("the noise is logged", || cluster.log("n1").lines().count() > before);
    assert_eq!(out("srun echo fine"), "fine");
    let lines = cluster.log("n1").lines().count() - before;
    assert!(lines < 100, "{lines} lines for 500 bad requests");
}

fn input_for_tasks_that_read_files_is_dropped() {
    let _cluster = Cluster::new(2).start();
    out("for t in 0 1 2; do echo file $t >part$t; done");
    let read = out("echo unwanted | srun -N2 -n3 -i part%t cat");
    assert_eq!(sorted_lines(&read), ["file 0", "file 1", "file 2"]);
}

fn requests_past_a_limit_are_refused_under_a_memory_cap() {
    const ADDRESS_REQUEST: u16 = 3016;
    /// Of a frame, with its length.
    const FORWARD_COUNT_AT: usize = 14;
    let cluster = Cluster::new(1).start();
    let pid = cluster.pid("n1");
    root(&format!("prlimit --pid {pid} --data={}:", 128 << 20));

    let length = |bytes: usize| u32::try_from(bytes).expect("a length").to_be_bytes();
    let ping_with = |at: usize, field: &[u8]| {
        let mut ping = request(VERSION, PING, &token("alice", PING, b""), b"");
        ping.splice(at..at + 2, field.iter().copied());
        [&length(ping.len() - 4), &ping[4..]].concat()
    };
    let hosts = b"n[1-9999][1-9999][1-9999]\0";
    let relay = [&[0, 1][..], &length(hosts.len()), hosts, &[0; 8]].concat();
    // Two bytes each here, and 32 in memory.
    let addresses = [&length(4_200_000)[..], &vec![0; 8_400_000]].concat();
    let signed = token("alice", ADDRESS_REQUEST, &addresses);
    for (bytes, cause) in [
        (length((128 << 20) + 1).to_vec(), "the limit is 134217728"),
        (ping_with(FORWARD_COUNT_AT, &relay), "more than 1048576 names"),
        (ping_with(FORWARD_COUNT_AT + 2, &[0xff; 2]), "a request cannot carry replies"),
        (
            request(VERSION, ADDRESS_REQUEST, &signed, &addresses),
            "lists would take more than 128 MiB",
        ),
    ] {
        assert!(exchange(cluster.port("n1"), &bytes).is_refusal(), "{cause}");
        until(cause, || cluster.log("n1").contains(cause));
    }
    let million = format!("{}[1-1000]n[1-1000]", "a".repeat(240));
    let job = Job::submit(
        &format!("-n1 --export='ALL,SLURM_ARBITRARY_NODELIST={million}'"),
        "echo tasks $SLURM_TASKS_PER_NODE",
    );
    job.wait_output("tasks 1");
    assert_eq!((out("srun echo fine").as_str(), cluster.pid("n1")), ("fine", pid));
}

fn configurations_past_a_limit_are_refused_under_a_memory_cap() {
    let _configured = Cluster::new(1);
    let refusal = |line: &str| {
        write("/etc/slurm/large.conf", &format!("{}{line}\n", read(CONF)));
        let slurmd =
            format!("prlimit --data={} slurmd -D -N n1 -f /etc/slurm/large.conf", 256 << 20);
        sh(&slurmd).user("root").run().fails().stderr
    };
    assert_contains(&refusal("NodeName=m[1-99999999999]"), "more than 1048576 names");
    assert_contains(&refusal("Include /dev/zero"), "limited to 64 MiB");
    for depth in 1..=17 {
        write(&format!("/etc/slurm/deep{depth}"), &format!("Include deep{}\n", depth + 1));
    }
    assert_contains(&refusal("Include deep1"), "nested more than 16 deep");
    let doubling = (1..40).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1));
    write("/etc/slurm/topology.yaml", &format!("- &a0 x\n{}", String::from_iter(doubling)));
    let check = sh(&format!("prlimit --data={} slurmd -N n1 --check", 256 << 20));
    assert_contains(&check.user("root").run().stdout, "aliases take more than 64 MiB");
}

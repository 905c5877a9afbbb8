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

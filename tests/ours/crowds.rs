//! Crowds of idle and dribbling connections at each socket, beside honest callers.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use slurmd_tests::frame::*;
use slurmd_tests::slurm_auth::{connect_as, uid_of};
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(idle_connections_make_way_for_a_ping_and_a_job),
    test!(half_sent_requests_share_a_bounded_memory),
    test!(no_crowd_of_users_locks_a_steps_owner_out),
    test!(only_its_user_and_root_get_through_a_display).on(&[Debian::Trixie]),
    test!(idle_connections_at_a_pmix_port_make_way_for_its_peers).on(&[Debian::Trixie]),
];

/// No connection ends merely because its time is up.
fn patient(size: u16) -> Cluster {
    Cluster::new(size).set("MessageTimeout", "300")
}

/// Each connection sends one of the `starts`, in turn.
fn crowd(port: u16, count: usize, starts: &[&[u8]]) -> Vec<TcpStream> {
    let connect = |start: &&[u8]| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).expect("connect");
        stream.set_read_timeout(Some(Duration::from_secs(20))).expect("set a timeout");
        stream.write_all(start).expect("send a start");
        stream
    };
    starts.iter().cycle().take(count).map(connect).collect()
}

#[track_caller]
fn assert_closed(mut stream: impl Read) {
    let read = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(read, Ok(_) | Err(ErrorKind::ConnectionReset)), "{read:?}");
}

fn descriptors(pid: i32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/fd")).expect("a live process").count()
}

fn assert_serves(cluster: &Cluster) {
    let ping = request(VERSION, PING, &token("root", PING, b""), b"");
    assert_eq!(exchange(cluster.port("n1"), &ping), Answer::Other(PING_REPLY));
    assert_eq!(out("srun echo fine"), "fine");
    assert_contains(&cluster.get("n1", "/healthz"), "204");
}

fn idle_connections_make_way_for_a_ping_and_a_job() {
    let cluster = patient(1);
    cluster.start_controller();
    root("prlimit --nofile=2048 slurmd -N n1");
    cluster.wait_idle();
    let (slurmd, starts) = (cluster.pid("n1"), [&b""[..], b"\0", b"\0\0\x10\0", b"GET /healthz"]);
    let before = descriptors(slurmd);
    let mut idle = crowd(cluster.port("n1"), 5000, &starts);
    for _ in 0..3 {
        // The evicted refuse it.
        idle.iter_mut().skip(2).step_by(4).for_each(|stream| drop(stream.write(b"x")));
        assert_serves(&cluster);
    }
    idle[..4000].iter().for_each(assert_closed);
    assert!(descriptors(slurmd) <= before + 2048 / 8 + 16, "{}", descriptors(slurmd));
    let log = cluster.log("n1");
    assert_contains(&log, "newer connections needed its room");
    assert!(log.lines().count() < 200 && !log.contains("Too many open files"), "{log}");
    drop(idle);
    until("slurmd has closed them all", || descriptors(slurmd) <= before + 4);
}

fn half_sent_requests_share_a_bounded_memory() {
    let cluster = patient(1).start();
    let start = [&(100_u32 << 20).to_be_bytes()[..], &vec![0; 60 << 20]].concat();
    let idle = crowd(cluster.port("n1"), 10, &[&start]);
    idle[..6].iter().for_each(assert_closed);
    assert_serves(&cluster);
    let peak = root(&format!("awk '/^VmHWM/ {{ print $2 }}' /proc/{}/status", cluster.pid("n1")));
    assert!(peak.parse::<u32>().expect("KiB") < 400 << 10, "{peak} KiB");
}

fn no_crowd_of_users_locks_a_steps_owner_out() {
    let _cluster = Cluster::new(1).start();
    let job = Job::submit("", "echo up; await go");
    job.wait_output("up");
    let socket = root(&format!("echo /var/lib/slurm/n1/n1_{job}.*"));
    let greet = |uid| {
        let mut stream = connect_as(uid, &socket);
        let greeting = stream.write_all(&u32::from(VERSION).to_ne_bytes());
        greeting.and_then(|()| stream.read_exact(&mut [0; 4])).ok().map(|()| stream)
    };
    let admitted = |uids: Vec<u32>| uids.into_iter().filter_map(greet).collect::<Vec<_>>();
    // They are all made well within the ten seconds that the first may idle.
    let (one_user, others) = (admitted(vec![2000; 20]), admitted((3000..3130).collect()));
    assert_eq!((one_user.len(), others.len()), (16, 112));
    assert_eq!(admitted([uid_of("alice"), 0].repeat(64)).len(), 128);
    write("go", "");
    job.wait_state("COMPLETED");
}

fn only_its_user_and_root_get_through_a_display() {
    let x_server = XServer::start();
    let cluster = Cluster::new(1).with_x11().start();
    let step = spawn("DISPLAY=:1 srun --x11 sh -c 'echo $DISPLAY $XAUTHORITY; await go'");
    let said = until_contains(|| step.stdout(), "\n");
    let (display, authority) = said.trim().split_once(' ').expect("a display and a file");
    let number: u16 = display["localhost:".len()..][..2].parse().expect("a display's number");
    let port = 6000 + number;
    let has_v6 = TcpListener::bind("[::1]:0").is_ok();
    let hosts = &["127.0.0.1", "::1", "::ffff:127.0.0.1"][..if has_v6 { 3 } else { 1 }];
    // The X server's refusal of a client without a cookie shows that it was reached.
    let reaches = |user, host| {
        let greet = r"printf 'l\0\13\0\0\0\0\0\0\0\0\0' >&3; cat <&3";
        let said = sh(&format!("exec 3<>/dev/tcp/{host}/{port}; {greet}")).user(user).run().stdout;
        said.contains("Authorization required")
    };
    assert!(hosts.iter().all(|host| !reaches("bob", host)));
    until_contains(|| cluster.log("n1"), &format!("uid {} is refused", uid_of("bob")));

    let floods = Vec::from_iter(hosts.iter().take(2).map(|host| {
        let connect = format!("<>/dev/tcp/{host}/{port}");
        let idle = format!("for n in {{1..400}}; do exec {{held}}{connect}; done; echo up");
        sh(&format!("{idle}; until [ -e go ]; do : {connect}; done")).user("bob").spawn()
    }));
    floods.iter().for_each(|flood| until_eq(|| flood.stdout(), "up\n"));
    // While tunnels close, srun 24.11 cuts others at random.
    for host in hosts {
        until("alice and root get through", || reaches("alice", host) && reaches("root", host));
    }
    until("the user is admitted", || x_server.admits(display, authority));
    write("go", "");
    step.wait().exits(0);
}

fn idle_connections_at_a_pmix_port_make_way_for_its_peers() {
    let cluster = Cluster::new(2).set("SrunPortRange", "30000-30100");
    pmix::start(cluster, &[Daemons::Tested; 2]);
    let step = spawn("srun --mpi=pmix -N2 sh -c 'echo up; await go; exec ./ranks fence sum fence'");
    until("all ranks are up", || step.stdout().matches("up").count() == 2);
    let ports = root("ss -Hltnp | grep slurmstepd | grep -oP ':\\K30[01]\\d\\d\\b'");
    let crowds: Vec<_> = ports
        .lines()
        .map(|port| crowd(port.parse().expect("a port"), 1000, &[b"", b"0"]))
        .collect();
    assert_eq!(crowds.len(), 2);
    crowds.iter().flat_map(|idle| &idle[..700]).for_each(assert_closed);
    write("go", "");
    assert_eq!(step.wait().exits(0).stdout.matches("sum 10").count(), 2);
}

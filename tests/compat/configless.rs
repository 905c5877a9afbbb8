//! Nodes that get their configuration from the controller.

use std::net::{Ipv4Addr, TcpListener};

use slurmd_tests::dns::{Dns, Zone};
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(by_flag_with_a_cache_for_client_commands).on(Debian::ALL),
    test!(by_variable),
    test!(by_the_srv_record_of_best_priority),
    test!(a_pushed_config_replaces_the_cache).on(Debian::ALL),
    test!(scripts_with_bare_names_come_from_the_controller).on(&[Debian::Testing]),
];

const CACHE: &str = "/var/lib/slurm/n1/conf-cache";

fn serving() -> Cluster {
    let cluster = Cluster::new(1)
        .set("SlurmctldParameters", "enable_configless")
        .set("CommunicationParameters", "NoCtldInAddrAny");
    cluster.start_controller();
    cluster
}

#[track_caller]
fn expect_joined(cluster: &Cluster) {
    cluster.wait_idle();
    assert_eq!(read(format!("{CACHE}/slurm.conf")), read(CONF));
    assert_eq!(out("srun echo fine"), "fine");
}

fn by_flag_with_a_cache_for_client_commands() {
    let cluster = serving();
    cluster.start_configless("n1", "", "--conf-server ctl");
    expect_joined(&cluster);
    assert_eq!(read(format!("{CACHE}/cgroup.conf")), read("/etc/slurm/cgroup.conf"));
    assert_eq!(out("readlink /run/slurm/conf"), CACHE);
    // The job sees the node's empty /etc/slurm, and its commands still find the controller.
    let job = Job::submit("", "ls /etc/slurm; env -u SLURM_CONF sinfo -h -o %N; srun echo step");
    assert_eq!(job.wait_state("COMPLETED").output(), "n1\nstep\n");
}

fn by_variable() {
    let cluster = serving();
    cluster.start_configless("n1", "SLURM_CONF_SERVER=127.0.0.1:6817", "");
    expect_joined(&cluster);
}

fn by_the_srv_record_of_best_priority() {
    let cluster = serving();
    let worse = Ipv4Addr::new(127, 0, 0, 3);
    let decoy = TcpListener::bind((worse, 6817)).expect("listen as another controller");
    decoy.set_nonblocking(true).expect("never wait for a caller");
    let hosts = vec![(20, worse), (10, Ipv4Addr::LOCALHOST)];
    Dns::start(Zone::Controllers { ttl: 300, hosts });
    cluster.start_configless("n1", "", "");
    expect_joined(&cluster);
    assert!(decoy.accept().is_err(), "the worse controller was called");
}

fn a_pushed_config_replaces_the_cache() {
    write("/etc/slurm/plugstack.conf", "# none\n");
    let cluster = serving();
    cluster.start_configless("n1", "", "--conf-server 127.0.0.1:6817");
    expect_joined(&cluster);
    assert!(exists(format!("{CACHE}/plugstack.conf")));
    let job = Job::submit("", "echo up; await go; exit 3");
    job.wait_output("up");

    let _cluster = cluster.set("TaskProlog", script("/opt/hook", "echo print pushed"));
    root("rm /etc/slurm/plugstack.conf && scontrol reconfigure");
    until_eq(|| run("srun true").stdout, "pushed\n");
    assert_eq!(read(format!("{CACHE}/slurm.conf")), read(CONF));
    until("the removed file leaves the cache", || !exists(format!("{CACHE}/plugstack.conf")));
    write("go", "");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
}

fn scripts_with_bare_names_come_from_the_controller() {
    let mut cluster = Cluster::new(1)
        .set("SlurmctldParameters", "enable_configless")
        .set("CommunicationParameters", "NoCtldInAddrAny");
    for key in ["Prolog", "TaskProlog", "TaskEpilog", "Epilog"] {
        script(&format!("/etc/slurm/{key}.sh"), "echo $0 >>/tmp/ran; chmod -f 666 /tmp/ran; true");
        // The job's directory has files of the same names.
        script(&format!("{key}.sh"), "exit 1");
        cluster = cluster.set(key, &format!("{key}.sh"));
    }
    cluster.start_controller();
    cluster.start_configless("n1", "", "--conf-server ctl");
    expect_joined(&cluster);
    let ran =
        ["Prolog", "TaskProlog", "TaskEpilog", "Epilog"].map(|key| format!("{CACHE}/{key}.sh\n"));
    until_eq(|| read("/tmp/ran"), ran.concat());
}

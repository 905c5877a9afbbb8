//! Finding the controller: after it has moved, while DNS is broken, and before anything is up.

use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

use slurmd_tests::dns::{Dns, Zone};
use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_changed_srv_record_is_followed_at_its_ttl).on(Debian::ALL),
    test!(a_failure_does_not_wait_for_the_ttl),
    test!(a_call_to_the_old_address_is_abandoned),
    test!(a_dead_controller_gives_way_to_the_next_priority),
    test!(broken_dns_keeps_the_last_answer),
    test!(a_bad_pushed_config_is_kept_out),
    test!(a_named_conf_server_is_looked_up_again),
    test!(a_configless_node_restarts_with_dns_and_controller_away),
    test!(a_move_is_followed_after_an_upgrade),
    test!(a_move_is_followed_after_taking_over_from_stock).on(&[Debian::Trixie, Debian::Testing]),
    test!(a_changed_slurmctld_host_redirects_running_stepds),
    test!(a_changed_slurmctld_host_redirects_stock_stepds).on(&[Debian::Trixie, Debian::Testing]),
    test!(a_configless_node_boots_before_everything),
    test!(a_configured_node_boots_before_everything),
];

const OLD: Ipv4Addr = Ipv4Addr::LOCALHOST;
const NEW: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 3);

/// The controller listens on its own address alone.
fn movable() -> Cluster {
    append("/etc/hosts", &format!("{NEW} spare\n"));
    Cluster::new(1)
        .traced()
        .set("SlurmctldParameters", "enable_configless")
        .set("CommunicationParameters", "NoCtldInAddrAny")
}

fn found_by_srv(cluster: Cluster, ttl: u32) -> (Cluster, Dns) {
    let dns = Dns::start(Zone::one(OLD, ttl));
    cluster.start_controller();
    cluster.start_configless("n1", "", "");
    cluster.wait_idle();
    (cluster, dns)
}

/// Its config has something new besides, by which a task can tell that the node has it.
fn start_elsewhere(cluster: Cluster) -> Cluster {
    let cluster = cluster
        .set("SlurmctldHost", &format!("spare({NEW})"))
        .set("TaskProlog", script("/opt/hook", "echo print moved"));
    root("unshare --uts sh -c 'hostname spare && slurmctld'");
    until_contains(|| run("scontrol ping").stdout, "at spare is UP");
    cluster
}

fn running_job() -> (Job, Hold) {
    let task = hold("task");
    let job = Job::submit("", "stage task 3");
    wait_event("n1", &format!("task:{job}("));
    (job, task)
}

#[track_caller]
fn expect_moved(cluster: &Cluster, job: Job) {
    job.ends_once("FAILED", "3:0");
    assert_eq!(job.output(), "");
    cluster.wait_idle();
    expect_stages("n1", job, "prolog task epilog");
    assert_eq!(out("srun true"), "moved");
}

fn cached_conf() -> String {
    read("/var/lib/slurm/n1/conf-cache/slurm.conf")
}

/// No call fails meanwhile, so only the TTL can make the node look again.
fn a_changed_srv_record_is_followed_at_its_ttl() {
    let (cluster, dns) = found_by_srv(movable(), 2);
    let (pid, (job, task)) = (cluster.pid("n1"), running_job());
    cluster.stop_controller(Signal::TERM);
    let cluster = start_elsewhere(cluster);
    dns.serve(Zone::one(NEW, 2));
    until_eq(cached_conf, read(CONF));
    task.release();
    expect_moved(&cluster, job);
    assert_eq!(cluster.pid("n1"), pid);
}

fn a_failure_does_not_wait_for_the_ttl() {
    let (cluster, dns) = found_by_srv(movable(), 3600);
    let asked = dns.asked();
    let (job, task) = running_job();
    expect_standstill("n1");
    assert_eq!(dns.asked(), asked, "a good answer is kept for its TTL");
    cluster.stop_controller(Signal::TERM);
    task.release();
    until_contains(|| cluster.log("n1"), "waits for the controller");
    let cluster = start_elsewhere(cluster);
    dns.serve(Zone::one(NEW, 3600));
    expect_moved(&cluster, job);
}

fn a_call_to_the_old_address_is_abandoned() {
    let (cluster, dns) = found_by_srv(movable().set("MessageTimeout", "90"), 2);
    let (job, task) = running_job();
    cluster.stop_controller(Signal::TERM);
    let silent = TcpListener::bind((OLD, 6817)).expect("take over the old address");
    task.release();
    let _unanswered = silent.accept().expect("the job's result");
    let cluster = start_elsewhere(cluster);
    dns.serve(Zone::one(NEW, 2));
    let announced = Instant::now();
    expect_moved(&cluster, job);
    assert!(announced.elapsed() < Duration::from_secs(40), "the old call ran to its timeout");
}

fn a_dead_controller_gives_way_to_the_next_priority() {
    let cluster = movable();
    Dns::start(Zone::Controllers { ttl: 300, hosts: vec![(10, NEW), (20, OLD)] });
    cluster.start_controller();
    cluster.start_configless("n1", "", "");
    cluster.wait_idle();
    assert_eq!(out("srun echo fine"), "fine");
}

fn broken_dns_keeps_the_last_answer() {
    let (mut cluster, dns) = found_by_srv(movable(), 1);
    for zone in [Zone::Empty, Zone::Missing, Zone::Failing] {
        dns.serve(zone);
        // Losing the controller makes the node look again, and find nothing.
        let (job, task) = running_job();
        cluster.stop_controller(Signal::TERM);
        let asked = dns.asked();
        task.release();
        until("the node asks again", || dns.asked() > asked);
        cluster.start_controller();
        job.ends_once("FAILED", "3:0");
        cluster.wait_idle();
    }
    dns.serve(Zone::Silent);
    expect_standstill("n1");
    assert_eq!(out("srun echo fine"), "fine");

    let (job, task) = running_job();
    cluster.stop_controller(Signal::TERM);
    cluster = start_elsewhere(cluster);
    dns.serve(Zone::one(NEW, 1));
    task.release();
    expect_moved(&cluster, job);
}

fn a_bad_pushed_config_is_kept_out() {
    let (cluster, _dns) = found_by_srv(movable(), 300);
    // The controller has no use for this value, and takes it.
    let cluster = cluster
        .set("SlurmdParameters", "config_overrides,protocol=nonsense")
        .set("TaskProlog", script("/opt/hook", "echo print new"));
    root("scontrol reconfigure");
    assert_contains(&until_contains(|| cluster.log("n1"), "stays in force"), "nonsense");
    assert_eq!(out("srun true"), "");
    let _cluster = cluster.set("SlurmdParameters", "config_overrides");
    root("scontrol reconfigure");
    until_eq(|| out("srun true"), "new");
}

fn a_named_conf_server_is_looked_up_again() {
    let cluster = movable();
    let hosts = read("/etc/hosts");
    append("/etc/hosts", &format!("{OLD} head\n"));
    cluster.start_controller();
    cluster.start_configless("n1", "", "--conf-server head");
    let (job, task) = running_job();
    cluster.stop_controller(Signal::TERM);
    let cluster = start_elsewhere(cluster);
    write("/etc/hosts", &format!("{hosts}{NEW} head\n"));
    task.release();
    expect_moved(&cluster, job);
}

/// Only the cache lets it take up its jobs, and it must still notice the move afterwards.
fn a_configless_node_restarts_with_dns_and_controller_away() {
    let (cluster, dns) = found_by_srv(movable(), 300);
    let (job, task) = running_job();
    dns.serve(Zone::Failing);
    cluster.stop_controller(Signal::TERM);
    cluster.stop_node("n1", Signal::KILL);
    cluster.start_configless("n1", "", "");
    until_contains(|| cluster.log("n1"), "took up 1 ");
    task.release();
    let cluster = start_elsewhere(cluster);
    dns.serve(Zone::one(NEW, 300));
    expect_moved(&cluster, job);
}

/// The slurmd that reconfigure executes is configless too.
fn follows_after_replacing(daemons: Daemons) {
    install(daemons);
    let (cluster, dns) = found_by_srv(movable(), 2);
    let (job, task) = running_job();
    install(Daemons::Tested);
    root("scontrol reconfigure");
    until_contains(|| cluster.log("n1"), "took up 1 ");
    cluster.stop_controller(Signal::TERM);
    let cluster = start_elsewhere(cluster);
    dns.serve(Zone::one(NEW, 2));
    until_eq(|| run("srun true").stdout, "moved\n");
    task.release();
    expect_moved(&cluster, job);
}

fn a_move_is_followed_after_an_upgrade() {
    follows_after_replacing(Daemons::Tested);
}

fn a_move_is_followed_after_taking_over_from_stock() {
    needs_release(..=Release::NEWEST_KNOWN);
    follows_after_replacing(Daemons::Stock);
}

/// slurmd is gone again when the job ends, so the stepd itself must know the way.
fn redirects_stepds_of(daemons: Daemons) {
    install(daemons);
    let cluster = movable().start();
    let (job, task) = running_job();
    cluster.stop_node("n1", Signal::TERM);
    install(Daemons::Tested);
    cluster.start_node("n1", "");
    cluster.stop_controller(Signal::TERM);
    let cluster = start_elsewhere(cluster);
    kill(cluster.pid("n1"), Signal::HUP);
    until_eq(|| run("srun true").stdout, "moved\n");
    wait_event("n1", "epilog:2)");

    cluster.stop_node("n1", Signal::TERM);
    task.release();
    until_eq(|| job.field("ExitCode"), "3:0");
    // A starting slurmd removes the cgroups of a step that has reported, and stock's complains of that.
    cluster.wait_no_steps();
    cluster.start_node("n1", "");
    expect_moved(&cluster, job);
}

fn a_changed_slurmctld_host_redirects_running_stepds() {
    redirects_stepds_of(Daemons::Tested);
}

fn a_changed_slurmctld_host_redirects_stock_stepds() {
    needs_release(..=Release::NEWEST_KNOWN);
    redirects_stepds_of(Daemons::Stock);
}

/// The node lacks DNS, munged and the controller in turn, and must say so each time.
fn boots_first(cluster: &Cluster, start_node: impl FnOnce()) {
    let said = || read(format!("{LOGS}/n1.stderr"));
    cluster.start_controller();
    kill(processes("munged")[0].pid, Signal::TERM);
    until_eq(|| processes("munged"), []);
    start_node();
    until("it misses DNS", || said().contains("DNS") || said().contains("cannot resolve"));
    let pid = processes("slurmd")[0].pid;
    Dns::start(Zone::one(OLD, 2));
    until_contains(said, "munged");

    let before = said().len();
    cluster.stop_controller(Signal::KILL);
    root("setpriv --reuid munge --regid munge --clear-groups munged");
    until_contains(|| said().split_off(before), "Connection refused");
    cluster.start_controller();
    cluster.wait_idle();
    assert_eq!(out("srun echo fine"), "fine");
    assert_eq!(cluster.pid("n1"), pid);
}

fn a_configless_node_boots_before_everything() {
    let cluster = movable();
    write("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch site.test\n");
    boots_first(&cluster, || cluster.start_configless("n1", "", ""));
}

fn a_configured_node_boots_before_everything() {
    let cluster = Cluster::new(1);
    let known_only_to_dns = format!("ctl(host{}.site.test)", OLD.to_bits());
    write("/etc/slurm/node.conf", &read(CONF).replace("ctl(127.0.0.1)", &known_only_to_dns));
    boots_first(&cluster, || cluster.start_node("n1", "-f /etc/slurm/node.conf"));
}

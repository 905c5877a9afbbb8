//! Dynamic and cloud nodes and health checks, where we promise more than stock.

use slurmd_tests::elastic::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_future_node_keeps_its_name_and_its_job).on(Debian::ALL),
    test!(a_future_node_takes_a_new_name),
    test!(a_future_node_takes_over_from_stock).on(Debian::ALL),
    test!(a_relay_asks_the_controller_where_nodes_are).on(&[Debian::Bookworm]),
    test!(a_message_without_addresses_reaches_dynamic_nodes),
    test!(the_controller_s_answer_is_signed_with_slurm_s_key_too),
    test!(ranks_find_each_other_on_nodes_that_no_file_places)
        .on(Debian::ALL)
        .with(&[Debian::Trixie]),
    test!(cloud_dns_needs_no_question),
    test!(slurmd_serves_and_stops_while_a_check_hangs),
    test!(a_running_step_takes_up_the_log_level),
    test!(gpus_are_found_for_the_node_s_line).on(&[Debian::Testing]),
];

fn a_future_node_keeps_its_name_and_its_job() {
    // With no grace, any registration that lacks the job ends it.
    let cluster = future().set("BatchStartTimeout", "0");
    start_unnamed("-Fblue");
    until_contains(|| read(format!("{LOGS}/unnamed.stderr")), "waiting for the controller to name");
    cluster.start_controller();
    wait_for_nodes("n2");
    let job = Job::submit("--no-requeue", "echo up; await go; exit 3");
    job.wait_output("up");
    assert_contains(&root("slurmd --status"), "n2");
    let registrations = || cluster.log("n2").matches("] registered").count();

    kill(cluster.pid("n2"), Signal::HUP);
    until_contains(|| cluster.log("n2"), "reconfigured");
    // As after a stock slurmd, which leaves no note of the name.
    cluster.stop_node("n2", Signal::KILL);
    root("rm /var/lib/slurm/ctl/slurmd-rs.ctl.future");
    start_unnamed("-Fblue");
    until_eq(registrations, 2);
    assert_eq!(out(&format!("srun --jobid={job} echo step")), "step");

    cluster.stop_controller(Signal::TERM);
    cluster.stop_node("n2", Signal::TERM);
    start_unnamed("-Fblue");
    cluster.pid("n2");
    cluster.start_controller();
    until_eq(registrations, 3);
    write("go", "");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
}

fn a_future_node_takes_over_from_stock() {
    let cluster = future().set("BatchStartTimeout", "0");
    cluster.start_controller();
    install(Daemons::Stock);
    start_unnamed("-F");
    wait_for_nodes("n1");
    let job = Job::submit("--no-requeue", "echo up; await go; srun echo step; exit 3");
    job.wait_output("up");
    cluster.stop_node("n1", Signal::TERM);
    install(Daemons::Tested);
    start_unnamed("-F");
    until_contains(|| cluster.field("n1", "Version"), "-rs");
    write("go", "");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
    assert_eq!(job.output(), "up\nstep\n");
}

fn a_future_node_takes_a_new_name() {
    let cluster = future();
    cluster.start_controller();
    start_unnamed("-F");
    wait_for_nodes("n1");
    cluster.stop_controller(Signal::TERM);
    root(&format!(
        "rm -r /var/lib/slurm/slurmctld/*; sed -i '/NodeName=n1/s/State=FUTURE/NodeAddr=127.0.0.1 State=DOWN/' {CONF}"
    ));
    cluster.start_controller();
    kill(cluster.pid("n1"), Signal::HUP);
    wait_for_nodes("n2");
    assert_eq!(out("srun printenv SLURMD_NODENAME"), "n2");
}

/// Before 23.11 no addresses come with a message, and stock needs a flat tree.
fn a_relay_asks_the_controller_where_nodes_are() {
    let cluster = cloud(4).set("TreeWidth", "1").set("SlurmdDebug", "debug");
    cluster.start_controller();
    names(4).iter().for_each(|node| cluster.start_node(node, ""));
    wait_for_nodes("n1,n2,n3,n4");
    assert_eq!(sorted_lines(&out("srun -N4 printenv SLURMD_NODENAME")), names(4));
    wait_for_nodes("n1,n2,n3,n4");
    assert_contains(&cluster.log("n1"), "asking the controller for the address of n2");
}

fn a_message_without_addresses_reaches_dynamic_nodes() {
    relay_to_a_dynamic_node(Cluster::new(1));
}

fn the_controller_s_answer_is_signed_with_slurm_s_key_too() {
    relay_to_a_dynamic_node(Cluster::new(1).keyed());
}

fn relay_to_a_dynamic_node(cluster: Cluster) {
    let cluster = cluster.set("MaxNodeCount", "2").set("TreeWidth", "1").start();
    cluster.start_node("n2", "-Z --conf Port=17002");
    wait_for_nodes("n1,n2");
    // A client that finds every node in its file sends no table.
    write(
        "/etc/other/slurm.conf",
        &format!("NodeName=n2 NodeAddr=127.0.0.1 Port=17002\n{}", read(CONF)),
    );
    root("SLURM_CONF=/etc/other/slurm.conf scontrol setdebugflags +Route nodes=n[1-2]");
    assert_contains(&cluster.log("n2"), "Set DebugFlags to Route");
}

/// Each part of a heterogeneous step has a credential with only its own nodes.
fn ranks_find_each_other_on_nodes_that_no_file_places() {
    compile("ranks", include_str!("../programs/pmi2_ranks.c"), "-lpmi2");
    let has_ports = release() >= Release(23, 11);
    let cluster = if has_ports { empty() } else { cloud(4) };
    let cluster = cluster.set("SchedulerParameters", "sched_min_interval=0,bf_interval=1");
    cluster.start_controller();
    // The controller orders dynamic nodes as they come.
    for node in ["n1", "n2", "n4", "n3"] {
        let dynamic = format!("-Z --conf Port={}", cluster.port(node));
        cluster.start_node(node, if has_ports { &dynamic } else { "" });
        until_eq(|| cluster.state(node), "idle");
    }
    wait_for_nodes("n1,n2,n3,n4");
    let srun = "SLURM_PMI2_TREE_WIDTH=2 srun --mpi=pmi2";
    assert_matches(&out(&format!("{srun} -N4 ./ranks exchange")), "^4 ranks");
    let parts = format!("{srun} -w n[1-2] -n2 ./ranks exchange : -w n[3-4] -n2 ./ranks exchange");
    assert_matches(&out(&parts), "^4 ranks");
}

fn cloud_dns_needs_no_question() {
    append("/etc/hosts", "127.0.0.1 n1 n2 n3\n");
    let cluster = cloud(3)
        .set("SlurmctldParameters", "cloud_dns")
        .set("TopologyParam", "RoutePart")
        .set("TreeWidth", "1")
        .set("SlurmdDebug", "debug");
    cluster.start_controller();
    names(3).iter().for_each(|node| cluster.start_node(node, ""));
    wait_for_nodes("n1,n2,n3");
    assert_eq!(sorted_lines(&out("srun -N3 printenv SLURMD_NODENAME")), names(3));
    wait_for_nodes("n1,n2,n3");
    assert!(!cluster.log("n1").contains("asking the controller"));
}

fn slurmd_serves_and_stops_while_a_check_hangs() {
    let check = "[ ! -e /tmp/hang ] || { /bin/sleep 1000 & wait; }";
    let cluster = Cluster::new(1)
        .set("HealthCheckProgram", script("/etc/slurm/health", check))
        .set("HealthCheckInterval", "1")
        .start();
    write("/tmp/hang", "");
    until("a check hangs", || !processes("sleep").is_empty());
    assert_eq!(out("srun echo fine"), "fine");
    cluster.stop_node("n1", Signal::TERM);
    until_eq(|| processes("sleep"), []);

    cluster.start_node("n1", "");
    until("the first check hangs", || !processes("sleep").is_empty());
    assert_contains(&out("SLURMD_NODENAME=n1 scontrol show slurmd"), "Slurmd PID");
    assert_contains(&root("slurmd --status -N n1"), "HealthCheckProgram");
}

fn a_running_step_takes_up_the_log_level() {
    let cluster = Cluster::new(1).start();
    let job = Job::submit("", "echo up; await go");
    job.wait_output("up");
    root("scontrol setdebug debug2 nodes=n1");
    write("go", "");
    until_contains(|| cluster.log("n1"), &format!("[{job}.batch] debug"));
}

fn gpus_are_found_for_the_node_s_line() {
    root(
        "mount -t tmpfs none /proc/driver; cd /proc/driver; for n in 0 1; do
        mknod -m 666 /dev/nvidia$n c 1 $((3 + 2 * n)); mkdir -p nvidia/gpus/0000:0$n:00.0
        printf 'Model: \\t\\t Tesla T4\\nDevice Minor: \\t %s\\n' $n >nvidia/gpus/0000:0$n:00.0/information
        done",
    );
    let described =
        |daemons: Daemons| root(&format!("{}/slurmd -C | grep -v UpTime", daemons.directory()));
    assert_contains(&described(Daemons::Tested), " Gres=gpu:tesla_t4:2\n");
    assert_eq!(described(Daemons::Tested), described(Daemons::Stock));

    let cluster = empty().set("GresTypes", "gpu,token");
    cluster.start_controller();
    cluster.start_node("n1", "-Z --conf Gres=token:2");
    wait_for_nodes("n1");
    assert_contains(&cluster.field("n1", "Gres"), "gpu:tesla_t4:2");
    assert_eq!(out("srun --gres=gpu:2,token:1 printenv CUDA_VISIBLE_DEVICES"), "0,1");
}

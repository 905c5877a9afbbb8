//! The ways in which sites and their toolkits name a node and its controller.

use slurmd_tests::elastic::{cloud, start_unnamed, wait_for_nodes};
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_node_is_found_by_its_canonical_name),
    test!(a_node_is_found_by_an_alias_before_localhost),
    test!(conf_server_takes_a_port_range),
    test!(a_failover_pair_shares_one_line),
    test!(a_cloud_node_names_its_switch).on(&[Debian::Testing]),
];

/// The host's entry in /etc/hosts has `names`, and slurm.conf has `n1` on `listed`.
fn found_as(names: &str, listed: &str) {
    write("/etc/hosts", &format!("127.0.0.1 localhost\n127.0.0.2 {names}\n"));
    let cluster = Cluster::new(0)
        .line(&format!("NodeName=n1 NodeHostname={listed} Port=17001"))
        .line("NodeName=n2 NodeHostname=localhost Port=17002");
    cluster.start_controller();
    start_unnamed("");
    wait_for_nodes("n1");
    assert_eq!(out("srun -w n1 printenv SLURMD_NODENAME"), "n1");
}

fn a_node_is_found_by_its_canonical_name() {
    found_as("ctl.example.org ctl", "ctl.example.org");
}

fn a_node_is_found_by_an_alias_before_localhost() {
    found_as("ctl.example.org ctl compute-7", "compute-7");
}

fn conf_server_takes_a_port_range() {
    let cluster = Cluster::new(1)
        .set("SlurmctldPort", "6817-6820")
        .set("SlurmctldParameters", "enable_configless");
    cluster.start_controller();
    cluster.start_configless("n1", "", "--conf-server=127.0.0.1:6817-6820");
    cluster.wait_idle();
}

fn a_failover_pair_shares_one_line() {
    needs_release(Release(23, 2)..);
    let cluster = Cluster::new(1);
    cluster.start_controller();
    // Only the node gets it, since stock's other programs spend a minute on such a line.
    let pair = read(CONF).replace("ctl(127.0.0.1)", "ctl,ctl2\nSlurmctldAddr=127.0.0.1");
    write("/etc/slurm/pair.conf", &pair);
    cluster.start_node("n1", "-f /etc/slurm/pair.conf");
    cluster.wait_idle();
    assert_eq!(out("srun echo up"), "up");
}

fn a_cloud_node_names_its_switch() {
    write(
        "/etc/slurm/topology.conf",
        "SwitchName=s1\nSwitchName=s2\nSwitchName=top Switches=s[1-2]\n",
    );
    let cluster = cloud(1).set("TopologyPlugin", "topology/tree");
    cluster.start_controller();
    until_contains(|| cluster.field("n1", "State"), "POWERED_DOWN");
    cluster.start_node("n1", "-b --conf topology=default:s2");
    wait_for_nodes("n1");
    assert_matches(&out("scontrol show topology"), "SwitchName=s2 .*Nodes=n1");
}

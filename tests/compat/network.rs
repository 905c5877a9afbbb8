//! A node's place in the network: what its tasks are told, and the way that messages take.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(messages_and_variables_follow_the_switches).on(Debian::ALL),
    test!(blocks_rings_and_toruses).on(&[Debian::Trixie, Debian::Testing]),
];

const TOPOLOGY_CONF: &str = "/etc/slurm/topology.conf";
const SHOW: &str = "sh -c 'echo $SLURM_TOPOLOGY_ADDR $SLURM_TOPOLOGY_ADDR_PATTERN'";

fn messages_and_variables_follow_the_switches() {
    needs_release(..=Release::NEWEST_KNOWN);
    write(
        TOPOLOGY_CONF,
        "SwitchName=s1 Nodes=n[1-2]
        SwitchName=s2 Nodes=n[3-4] LinkSpeed=2
        SwitchName=s3 Nodes=n5
        SwitchName=mid1 Switches=s[1-2]
        SwitchName=mid2 Switches=s[1-2]
        SwitchName=top Switches=mid[1-2],s3\n",
    );
    let cluster = Cluster::new(5).set("TopologyPlugin", "topology/tree");
    let cluster = if release() >= Release(23, 11) {
        cluster.set("TopologyParam", "RouteTree")
    } else {
        cluster.set("RoutePlugin", "route/topology")
    };
    let cluster = cluster.set("DebugFlags", "Route").set("SlurmdDebug", "debug");
    cluster.start_controller();
    for node in cluster.nodes() {
        cluster.start_node_from(&node, if node == "n3" { Daemons::Stock } else { Daemons::Tested });
    }
    cluster.wait_idle();

    let pattern = "switch.switch.switch.node";
    let places = [
        "top..s3.n5",
        "top.mid[1-2].s1.n1",
        "top.mid[1-2].s1.n2",
        "top.mid[1-2].s2.n3",
        "top.mid[1-2].s2.n4",
    ];
    let shown = sorted_lines(&out(&format!("srun -w n[1-5] {SHOW}")));
    assert_eq!(shown, places.map(|place| format!("{place} {pattern}")));
    assert_eq!(
        Job::submit("-w n5", SHOW).wait_state("COMPLETED").output(),
        format!("top..s3.n5 {pattern}\n")
    );
    cluster.wait_idle();
    // The job's end came to n1 for all that lies below mid1.
    assert_contains(&cluster.log("n1"), "switch=s2 :: n[3-4]");
}

fn blocks_rings_and_toruses() {
    let cluster = Cluster::new(1).start();
    // Only the node is told, which spares restarting the controller.
    let expect = |place: &str| {
        cluster.stop_node("n1", Signal::TERM);
        cluster.start_node("n1", "");
        assert_eq!(out(&format!("SLURM_CONF=/etc/plain/slurm.conf srun {SHOW}")), place);
    };
    write("/etc/plain/slurm.conf", &read(CONF));
    append(CONF, "NodeName=x[1-11]\nTopologyPlugin=topology/block\n");
    write(TOPOLOGY_CONF, "BlockName=b1 Nodes=x[1-2]\nBlockName=b2 Nodes=n1,x3\nBlockSizes=2\n");
    expect("b2.n1 block.node");

    let yaml = |default: &str| {
        let first = "- topology: other\n  flat: true\n";
        let text = format!("---\n{first}- topology: main\n  cluster_default: true\n  {default}\n");
        write("/etc/slurm/topology.yaml", &text);
    };
    yaml("tree: {switches: [{switch: top, children: leaf}, {switch: leaf, nodes: 'n1,x[1-11]'}]}");
    if release() < Release(25, 5) {
        return expect("b2.n1 block.node");
    }
    expect("top.leaf.n1 switch.switch.node");
    yaml("ring: {rings: [{ring: r, nodes: 'x[1-2],n1'}]}");
    expect("r:2.n1 ring:position.node");
    let torus = |nodes: &str| {
        let shape = "dims: {x: 3, y: 2, z: 2}, placements: [{dims: {x: 1, y: 1, z: 1}}]";
        yaml(&format!("torus3d: {{toruses: [{{name: t, {shape}, {nodes}}}]}}"));
    };
    torus("nodes: 'x[1-8],n1,x[9-11]'");
    expect("t:2:0:1.n1 torus:x:y:z.node");
    torus(
        "regions: [{anchor: {x: 1, y: 0, z: 1}, dims: {x: 2, y: 2, z: 1}, nodes: 'x[1-2],n1,x3'}]",
    );
    expect("t:1:1:1.n1 torus:x:y:z.node");
}

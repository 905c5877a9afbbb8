//! Nodes that slurm.conf does not list, or does not know the address of.

use slurmd_tests::elastic::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(dynamic_nodes_run_wide_steps_among_stock_ones).on(&[Debian::Trixie, Debian::Testing]),
    test!(cloud_nodes_run_wide_steps_among_stock_ones).on(Debian::ALL),
    test!(a_configless_dynamic_node_keeps_its_job).on(Debian::ALL),
    test!(a_future_node_is_chosen_by_feature).on(Debian::ALL),
];

/// Pairs, so that each kind is above and below the other.
fn mixed(nodes: impl Iterator<Item = String>) -> impl Iterator<Item = (String, Daemons)> {
    needs_release(..=Release::NEWEST_KNOWN);
    nodes
        .zip([Daemons::Tested, Daemons::Stock, Daemons::Stock, Daemons::Tested].into_iter().cycle())
}

fn dynamic_nodes_run_wide_steps_among_stock_ones() {
    let cluster = empty().set("TreeWidth", "2");
    cluster.start_controller();
    // The controller numbers them as they come, which is then not the order of their names.
    for (node, daemons) in mixed(names(WIDE).into_iter().rev()) {
        let flags = format!("-Z --conf 'CPUs=2 Port={}'", cluster.port(&node));
        cluster.start_node_with(&node, daemons, &flags);
        until_eq(|| cluster.state(&node), "idle");
    }
    wait_for_nodes(&names(WIDE).join(","));
    check_wide_steps();
}

fn cloud_nodes_run_wide_steps_among_stock_ones() {
    let signs_addresses = release() >= Release(23, 11);
    let cluster = cloud(WIDE).set("TreeWidth", if signs_addresses { "2" } else { "65533" });
    cluster.start_controller();
    let labels = "--instance-id i-7 --instance-type big --extra rack7";
    for (node, daemons) in mixed(names(WIDE).into_iter()) {
        cluster.start_node_with(&node, daemons, if signs_addresses { labels } else { "" });
    }
    wait_for_nodes(&names(WIDE).join(","));
    check_wide_steps();

    let job = Job::submit("-w n1", "echo $SLURM_NODE_ALIASES.").wait_state("COMPLETED");
    assert_eq!(job.output(), if signs_addresses { ".\n" } else { "n1:[127.0.0.1]:ctl.\n" });
    if signs_addresses {
        let labels = || ["InstanceId", "InstanceType", "Extra"].map(|key| cluster.field("n1", key));
        assert_eq!(labels(), ["i-7", "big", "rack7"]);
    }
    // Later controllers take an instance only from a node that has just powered up.
    if release() == Release(24, 11) {
        cluster.stop_node("n1", Signal::TERM);
        cluster.start_node("n1", "");
        until("the instance is forgotten", || !out("scontrol show node n1").contains("i-7"));
        assert_eq!(cluster.field("n1", "Extra"), "rack7");
    }
}

fn a_configless_dynamic_node_keeps_its_job() {
    let cluster = empty()
        .set("SlurmctldParameters", "enable_configless")
        .set("CommunicationParameters", "NoCtldInAddrAny")
        .set("GresTypes", "token");
    cluster.start_controller();
    let flags = "--conf-server ctl -Z --conf \"Feature=fresh Gres=token:3 RealMemory=900\"";
    cluster.start_configless("n1", "", flags);
    wait_for_nodes("n1");
    assert_eq!(cluster.field("n1", "RealMemory"), "900");
    assert_eq!(cluster.field("n1", "CPUTot"), out("nproc --all"));
    let job = Job::submit("-C fresh --gres=token:2", "echo up; await go; srun echo step; exit 3");
    job.wait_output("up");

    let cluster = cluster.set("KillWait", "7");
    root("scontrol reconfigure");
    until_contains(|| read("/var/lib/slurm/n1/conf-cache/slurm.conf"), "KillWait=7");
    until("the node serves", || run(&format!("srun --jobid={job} true")).status == 0);
    cluster.stop_node("n1", Signal::TERM);
    cluster.start_configless("n1", "", flags);
    until("the node serves", || run(&format!("srun --jobid={job} true")).status == 0);
    write("go", "");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
    assert_eq!(job.output(), "up\nstep\n");
}

fn a_future_node_is_chosen_by_feature() {
    let cluster = future();
    cluster.start_controller();
    for (flags, cause) in [("-Z --conf NodeName=x", "NodeName"), ("-Fgreen", "")] {
        let refused = sh(&format!("slurmd -D {flags}")).user("root").run().fails();
        assert_contains(&refused.stderr, cause);
    }
    start_unnamed("-Fblue");
    wait_for_nodes("n2");
    assert_eq!(out("srun printenv SLURMD_NODENAME"), "n2");
    assert_eq!(cluster.field("n2", "NodeHostName"), "ctl");
}

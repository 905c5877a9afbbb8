//! A node returns to service once the cause of its own drain is gone.

use slurmd_link::NodeRecord;
use slurmd_tests::observe::*;
use slurmd_tests::trace::*;
use slurmd_tests::*;

use crate::drains::{PLUG_IN, with_two_gpus};

pub const TESTS: &[Test] = &[
    test!(once_the_unkillable_process_has_died),
    test!(never_over_another_reason),
    test!(ever_later_if_it_repeats),
    test!(without_the_option_status_says_that_the_cause_is_gone),
];

const UNKILLABLE: &str = "Kill task failed";

fn impatient(size: u16) -> Cluster {
    Cluster::new(size).traced().set("MessageTimeout", "2").set("UnkillableStepTimeout", "3")
}

/// A job on the node whose process cannot die until the mount is dropped.
fn stuck_job(node: &str) -> DeafMount {
    let mut deaf = DeafMount::new(&format!("/deaf/{node}"));
    Job::submit(&format!("-J stuck -w {node}"), &format!("exec cat /deaf/{node}/file"));
    deaf.take_request();
    deaf
}

fn once_the_unkillable_process_has_died() {
    let cluster = impatient(3).auto_resuming().start();
    let nodes = ["n1", "n2", "n3"];
    let [undisturbed, after_a_restart, while_away] = nodes.map(stuck_job);
    out("scancel -n stuck");
    for node in nodes {
        cluster.wait_drain(node, UNKILLABLE);
        until_awaited(node, "repair", UNKILLABLE);
    }
    drop(undisturbed);
    cluster.stop_node("n2", Signal::KILL);
    cluster.start_node("n2", "");
    cluster.stop_node("n3", Signal::KILL);
    drop(while_away);
    cluster.start_node("n3", "");
    until_eq(|| ["n1", "n3"].map(|node| cluster.state(node)), ["idle"; 2]);

    until_awaited("n2", "repair", UNKILLABLE);
    cluster.wait_drain("n2", UNKILLABLE);
    drop(after_a_restart);
    cluster.wait_idle();
    nodes.iter().for_each(|node| until_not_awaited(node, "repair"));
    out("srun -N3 true");
}

/// The last node has no other reason, and so shows when the others would have returned.
fn never_over_another_reason() {
    let epilog = script("/opt/failing", "[ $SLURM_JOB_ID != 1 ]");
    let cluster = impatient(4).set("Epilog", epilog).auto_resuming().start();
    Job::submit("-w n3", "await go").wait_state("RUNNING");
    let mounts = ["n1", "n2", "n3", "n4"].map(stuck_job);
    root("scontrol update node=n1 state=drain reason=before; scancel -n stuck");
    ["n2", "n3", "n4"].iter().for_each(|node| cluster.wait_drain(node, UNKILLABLE));
    root("scontrol update node=n2 state=drain reason=changed; touch go");
    Job(1).wait_state("COMPLETED");
    drop(mounts);

    until_eq(|| cluster.state("n4"), "idle");
    let others = ["n1", "n2", "n3"];
    until_eq(|| out("squeue -h"), "");
    expect_standstill("n1");
    assert_eq!(others.map(|node| cluster.state(node)), ["drained"; 3]);
    assert_eq!(["n1", "n2"].map(|node| cluster.reason(node)), ["before", "changed"]);
}

fn ever_later_if_it_repeats() {
    let cluster = with_two_gpus();
    let fail_for_a_moment = || {
        root(&format!("rm /dev/nvidia1; kill -HUP {}", cluster.pid("n1")));
        cluster.wait_drain("n1", "GRES device");
        root(PLUG_IN);
    };
    let let_a_minute_pass = || {
        edit_record(&cluster, "n1", &NODE_RECORD.into(), |record: &mut NodeRecord| {
            record.resumes.as_mut().expect("an earlier resume").1 -= 60 * 1000;
        });
    };
    fail_for_a_moment();
    cluster.wait_idle();
    for minutes in [1, 2] {
        fail_for_a_moment();
        for _ in 0..minutes {
            until_awaited("n1", "resume", "s more before the node resumes itself");
            assert_eq!(cluster.state("n1"), "drained");
            let_a_minute_pass();
        }
        cluster.wait_idle();
    }
}

fn without_the_option_status_says_that_the_cause_is_gone() {
    let cluster = impatient(1).start();
    let deaf = stuck_job("n1");
    out("scancel -n stuck");
    cluster.wait_drain("n1", UNKILLABLE);
    until_awaited("n1", "repair", UNKILLABLE);
    drop(deaf);
    until_awaited("n1", "resume", "the cause of its drain is gone");
    until_not_awaited("n1", "repair");
    until_eq(|| cluster.state("n1"), "drained");
    expect_standstill("n1");
    assert_eq!(cluster.state("n1"), "drained");
    root("scontrol update node=n1 state=resume");
    until_not_awaited("n1", "resume");
}

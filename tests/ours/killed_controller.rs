//! A killed controller forgets the jobs that it started since its last save.

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[test!(forgotten_runs_are_ended_and_drain_nothing)];

const STATE: &str = "/var/lib/slurm/slurmctld";

fn forgotten_runs_are_ended_and_drain_nothing() {
    let cluster = Cluster::new(2).traced().start();
    let body = "echo run $$ >>runs; await go";
    let [again, cancelled] = ["n1", "n2"].map(|node| Job::submit(&format!("-H -w {node}"), body));
    cluster.stop_controller(Signal::TERM);
    root(&format!("cp -a {STATE} /root/saved"));
    cluster.start_controller();
    out(&format!("scontrol release {again},{cancelled}"));
    until_eq(|| read("runs").lines().count(), 2);
    cluster.stop_controller(Signal::KILL);
    root(&format!("rm -r {STATE}; mv /root/saved {STATE}"));
    kill(cluster.pid("n1"), Signal::STOP);
    // With its nodes' states recovered, it gives them work before they have registered.
    root("slurmctld -R");

    // Both come before the nodes say what they run. So the controller launches the one a second
    // time, and takes the other for one that has only just ended.
    root(&format!("scancel {cancelled}; scontrol release {again}"));
    again.wait_state("RUNNING");
    kill(cluster.pid("n1"), Signal::CONT);
    until_eq(|| read("runs").lines().count(), 3);
    expect_stages("n1", again, "prolog epilog prolog");
    expect_stages("n2", cancelled, "prolog epilog");
    assert_eq!(processes("await").len(), 1);
    write("go", "");
    again.ends_once("COMPLETED", "0:0");
    cluster.wait_idle();
    cluster.wait_no_steps();
}

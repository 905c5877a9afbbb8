//! Where binding says or does more than stock's.

use slurmd_tests::machine::{ALLOWED_CPUS, Pair};
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_refusal_shows_wanted_and_allowed_cpus).on(Debian::ALL),
    test!(a_difference_from_the_hardware_is_explained),
    test!(an_unbound_job_leaves_the_reserved_cores),
];

fn a_refusal_shows_wanted_and_allowed_cpus() {
    let _cluster = Pair::Sockets.cluster().start();
    Job::submit("-n1", "echo up; await go").wait_output("up");
    for (form, wanted) in [("mask_cpu:0x3", "0-1"), ("map_cpu:0", "0"), ("map_ldom:0", "0")] {
        let nested = run(&format!("srun -n1 srun --overlap --cpu-bind={form} true")).fails();
        assert_contains(&nested.stderr, &format!("Wanted CPUs {wanted}; allowed CPUs 1."));
    }
}

fn a_difference_from_the_hardware_is_explained() {
    let cluster = Pair::Dies.cluster().set("SlurmdParameters", "l3cache_as_socket").start();
    assert_matches(&cluster.log("n1"), r"slurm.conf:\d+: .*SocketsPerBoard=1:2\(hw\)");
    assert_contains(&cluster.log("n1"), "would match without l3cache_as_socket");
}

fn an_unbound_job_leaves_the_reserved_cores() {
    let keys = format!("{} CpuSpecList=0", Pair::Cores.keys());
    let _cluster = Pair::Cores.cluster().node_keys(&keys).set("TaskPlugin", "task/none").start();
    assert_eq!(out(&format!("srun {ALLOWED_CPUS}")), "1");
    assert_eq!(Job::submit("", ALLOWED_CPUS).wait_state("COMPLETED").output(), "1\n");
}

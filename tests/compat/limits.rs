//! A slurmd that was started with a low limit on locked memory, which MPI over RDMA needs.

use slurmd_tests::*;

pub const TESTS: &[Test] =
    &[test!(jobs_get_the_submitter_s_limit_up_to_slurmd_s_hard_one).on(Debian::ALL)];

fn jobs_get_the_submitter_s_limit_up_to_slurmd_s_hard_one() {
    let cluster = Cluster::new(1);
    cluster.start_controller();
    for (setting, expected) in [
        ("PropagateResourceLimits=ALL", "24 48"),
        ("PropagateResourceLimits=MEMLOCK", "24 48"),
        ("PropagateResourceLimits=NONE", "16 48"),
        ("PropagateResourceLimitsExcept=MEMLOCK", "16 48"),
    ] {
        write("/etc/slurm/own.conf", &format!("{}{setting}\n", read(CONF)));
        let start = "ulimit -Sl 16; ulimit -Hl 48; exec slurmd -D -N n1 -f /etc/slurm/own.conf";
        let slurmd = sh(start).user("root").spawn();
        until_contains(|| out("ss -Hltn"), ":17001 ");
        cluster.wait_idle();
        let job = |limit: u32, options: &str| {
            let show = "bash -c 'echo $(ulimit -Sl) $(ulimit -Hl)'";
            run(&format!("ulimit -Sl {limit}; srun {options} {show}")).exits(0)
        };
        assert_eq!(job(24, "").stdout.trim(), expected, "{setting}");
        let too_much = job(64, "--propagate=MEMLOCK");
        assert_eq!(too_much.stdout.trim(), "16 48");
        assert_contains(&too_much.stderr, "Can't propagate RLIMIT_MEMLOCK of 65536 from submit");
        cluster.wait_idle();
        kill(slurmd.pid(), Signal::TERM);
        slurmd.wait();
    }
}

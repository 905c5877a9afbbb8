//! `--cpu-freq`, on a stand-in for the kernel's files.

use slurmd_tests::cpufreq::{self, UNTOUCHED, frequency};
use slurmd_tests::*;

pub const TESTS: &[Test] = &[test!(a_step_sets_the_frequencies_of_its_cpus).on(Debian::ALL)];

fn a_step_sets_the_frequencies_of_its_cpus() {
    let cluster = cpufreq::cluster()
        .set("CpuFreqDef", "Performance")
        .set("CpuFreqGovernors", "Conservative,Performance,UserSpace")
        .start();
    for (option, expected) in [
        ("", "performance 1000000-3000000"),
        ("--cpu-freq=conservative", "conservative 1000000-3000000"),
        ("--cpu-freq=highm1", "userspace 2500000"),
        ("--cpu-freq=1000001", "userspace 2000000"),
        ("--cpu-freq=1500000-highm1:conservative", "conservative 2000000-2500000"),
    ] {
        let step = spawn(&format!("srun -n1 --cpu-bind=cores {option} sh -c 'echo up; cat'"));
        until_contains(|| step.stdout(), "up");
        assert_eq!([frequency(0), frequency(1)], [expected, UNTOUCHED], "{option}");
        step.wait().exits(0);
        cluster.wait_no_steps();
        assert_eq!(frequency(0), UNTOUCHED, "{option}");
        cluster.wait_idle();
    }
    Job::submit("-n2 --cpu-freq=high", "echo up; await go").wait_output("up");
    assert_eq!([frequency(0), frequency(1)], [UNTOUCHED; 2]);
}

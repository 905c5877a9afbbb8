//! SIGKILL and core files. Stock notices only a dump by a process's first thread.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[test!(are_finished_without_cgroups), test!(are_finished_in_cgroups)];

/// A second thread crashes, in a child of the task.
const CRASH: &str = "
    #include <pthread.h>
    #include <stdlib.h>
    #include <string.h>
    static void *crash(void *unused) { abort(); }
    int main(void) {
        char *volatile block = malloc(300 << 20);
        memset(block, 1, 300 << 20);
        pthread_t thread;
        pthread_create(&thread, NULL, crash, NULL);
        return pthread_join(thread, NULL);
    }";

fn are_finished_without_cgroups() {
    expect_whole_files(&Cluster::new(1).set("ProctrackType", "proctrack/pgid").start());
}

fn are_finished_in_cgroups() {
    expect_whole_files(&confined(Cluster::new(1), "").start());
}

fn expect_whole_files(cluster: &Cluster) {
    let setting = |name| read(format!("/proc/sys/kernel/{name}"));
    if setting("core_pattern") != "core\n" || setting("core_uses_pid") != "0\n" {
        skip("this machine does not write core files as ./core");
    }
    if out("ulimit -H -c") != "unlimited" {
        skip("core files are limited here");
    }
    compile("crash", CRASH, "-pthread");
    for (launch, ending) in [
        ("srun", "exit"),
        ("srun", "scancel -s KILL $SLURM_JOB_ID.$SLURM_STEP_ID; wait"),
        ("sbatch", "scancel --full -s KILL $SLURM_JOB_ID; wait"),
    ] {
        script("task", &format!("./crash & until test -s core; do :; done; {ending}"));
        run(&format!("rm -f core; ulimit -c unlimited; {launch} ./task"));
        until("the dump begins", || exists("core"));
        cluster.wait_idle();
        let mib: u32 = out("du -m --apparent-size core | cut -f1").parse().expect("a size");
        assert!(mib >= 300, "{ending}: {mib} MiB");
    }
}

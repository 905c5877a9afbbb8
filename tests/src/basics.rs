//! The scenario that every protocol version must pass: batch, srun, prolog and cancel.

use crate::*;

/// Starts a cluster of at least two nodes, with the prolog and epilog that [`check`] looks for.
pub fn start(cluster: Cluster) -> Cluster {
    let note = "echo $SLURM_SCRIPT_CONTEXT $SLURM_JOB_USER >>/tmp/$SLURMD_NODENAME.$SLURM_JOB_ID";
    let hook = script("/etc/slurm/hook", note);
    cluster
        .set("Prolog", hook)
        .set("Epilog", hook)
        .set("PrologFlags", "Alloc")
        .set("GresTypes", "seat")
        .node_keys("Gres=seat:2")
        .start()
}

pub fn check(cluster: &Cluster) {
    let batch = Job::submit("-N2 --gres=seat:1", "srun -l printenv SLURMD_NODENAME | sort; exit 7");
    assert_eq!(batch.wait_state("FAILED").field("ExitCode"), "7:0");
    assert_eq!(batch.output(), "0: n1\n1: n2\n");
    cluster.wait_idle();

    let step = run("echo in | srun -N2 -n3 -l sh -c 'cat; exit $SLURM_PROCID'").exits(2);
    assert_eq!(sorted_lines(&step.stdout), ["0: in", "1: in", "2: in"]);
    cluster.wait_idle();

    let cancelled = Job::submit(
        "-N2",
        "srun sh -c 'trap \"echo usr1\" USR1; echo up; while :; do sleep 1; done'",
    );
    cancelled.wait_output("up\nup");
    out(&format!("scancel --signal=USR1 {cancelled}.0"));
    until_eq(|| cancelled.output().matches("usr1").count(), 2);
    out(&format!("scancel {cancelled}"));
    assert_contains(&cancelled.wait_state("CANCELLED").output(), "*** JOB 3 ON n1 CANCELLED AT ");
    cluster.wait_idle();
    cluster.wait_no_steps();

    for file in ["n1.1", "n2.1", "n1.2", "n2.2", "n1.3", "n2.3"] {
        assert_eq!(read(format!("/tmp/{file}")), "prolog_slurmd alice\nepilog_slurmd alice\n");
    }
}

//! The extern step, which `PrologFlags=Contain` and `RunInJob` give each job on each of its nodes.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(lives_between_prolog_and_epilog_on_every_node).on(Debian::ALL),
    test!(outlives_the_signals_that_a_job_sends_itself),
    test!(does_not_start_after_a_failed_prolog),
    test!(survives_a_restart_and_a_switch_either_way),
    test!(run_in_job_drains_for_a_failed_prolog),
    test!(run_in_job_drains_for_a_failed_epilog),
    test!(run_in_job_runs_one_epilog_after_a_switch_either_way),
];

const TRACE: &str = "/tmp/trace";
/// Notes which script runs where, and whether the extern step's socket is there.
const NOTE: &str = "
    [ -S /var/lib/slurm/$SLURMD_NODENAME/*_$SLURM_JOB_ID.4294967292 ] && step=with || step=without
    echo $SLURMD_NODENAME ${SLURM_SCRIPT_CONTEXT%_*} $step >>/tmp/trace";

fn with_scripts(size: u16, flags: &str, prolog: &str, epilog: &str) -> Cluster {
    write(TRACE, "");
    // Under RunInJob, stock 24.11 now and then starts the epilog with the user's rights.
    root("chmod 666 /tmp/trace");
    Cluster::new(size)
        .set("PrologFlags", flags)
        .set("Prolog", script("/etc/slurm/prolog", prolog))
        .set("Epilog", script("/etc/slurm/epilog", epilog))
}

fn run_in_job(size: u16, prolog: &str, epilog: &str) -> Cluster {
    needs_release(Release(24, 5)..);
    with_scripts(size, "RunInJob", prolog, epilog)
}

/// scontrol may list nothing while another step of the job is exiting.
fn has_extern_step(job: Job, node: &str) -> bool {
    run(&format!("scontrol listpids {job} {node}")).stdout.contains(" extern ")
}

fn expect_drained(cluster: &Cluster, reason: &str) {
    until_eq(|| cluster.state("n1"), "drained");
    assert_contains(&out("sinfo -h -n n1 -o %E").to_lowercase(), reason);
}

/// Calls `check` for a job that one pair of daemons starts and the other must finish.
pub fn across_restarts(cluster: &Cluster, mut check: impl FnMut(&dyn Fn())) {
    use Daemons::{Stock, Tested};
    for (first, second) in [(Tested, Tested), (Stock, Tested), (Tested, Stock)] {
        let switch_to = |daemons| {
            cluster.stop_node("n1", Signal::TERM);
            cluster.start_node_from("n1", daemons);
        };
        switch_to(first);
        cluster.wait_idle();
        check(&|| switch_to(second));
        cluster.wait_idle();
        cluster.wait_no_steps();
    }
}

fn lives_between_prolog_and_epilog_on_every_node() {
    let cluster = with_scripts(2, "Contain", NOTE, NOTE).start();
    let job = Job::submit("-N2", "echo up; await go");
    job.wait_output("up");
    until("both nodes have it", || has_extern_step(job, "n1") && has_extern_step(job, "n2"));
    assert_contains(&out("squeue -hs -o %i"), &format!("{job}.extern"));
    write("go", "");
    assert_eq!(job.wait_state("COMPLETED").output(), "up\n");
    cluster.wait_idle();
    cluster.wait_no_steps();
    let mut trace = read(TRACE);
    // Stock's extern slurmstepd may still be on its way out.
    if Daemons::Stock.runs_as(cluster.pid("n1")) {
        trace = trace.replace("epilog with\n", "epilog without\n");
    }
    assert_eq!(
        sorted_lines(&trace),
        ["n1 epilog without", "n1 prolog without", "n2 epilog without", "n2 prolog without"]
    );
}

fn outlives_the_signals_that_a_job_sends_itself() {
    needs_release(Release(24, 11)..);
    Cluster::new(1).set("PrologFlags", "Contain").start();
    let job = Job::submit("", "trap 'echo signalled' USR1; echo up; while :; do sleep 0.1; done");
    job.wait_output("up");
    out(&format!("scancel -s USR1 {job}; scancel --full -s USR1 {job}"));
    job.wait_output("signalled");
    out(&format!("srun --jobid={job} true"));
    until("it is listed", || has_extern_step(job, "n1"));
}

fn does_not_start_after_a_failed_prolog() {
    let cluster = with_scripts(1, "Contain", "exit 1", NOTE).start();
    let job = Job::submit("", "echo ran");
    expect_drained(&cluster, "prolog");
    cluster.wait_no_steps();
    assert_eq!(job.wait_state("PENDING").output(), "");
}

fn survives_a_restart_and_a_switch_either_way() {
    let cluster = with_scripts(1, "Contain", NOTE, NOTE).start();
    across_restarts(&cluster, |restart| {
        write(TRACE, "");
        let job = Job::submit("", "echo up; sleep 600");
        job.wait_output("up");
        restart();
        assert_eq!(out(&format!("srun --jobid={job} echo step")), "step");
        until("it is listed", || has_extern_step(job, "n1"));
        out(&format!("scancel {job}"));
        cluster.wait_idle();
        // After a cancel, stock's extern step may still have its socket as the epilog starts.
        assert_matches(&read(TRACE), r"\An1 prolog without\nn1 epilog with(out)?\n\z");
    });
}

fn run_in_job_drains_for_a_failed_prolog() {
    let cluster = run_in_job(1, "exit 1", NOTE).start();
    let job = Job::submit("", "echo ran");
    expect_drained(&cluster, "prolog");
    cluster.wait_no_steps();
    assert_eq!(job.wait_state("PENDING").output(), "");
    assert_contains(&read(TRACE), "n1 epilog");
}

fn run_in_job_drains_for_a_failed_epilog() {
    let cluster = run_in_job(1, "true", "exit 1").start();
    Job::submit("", "true").wait_state("COMPLETED");
    expect_drained(&cluster, "epilog");
}

fn run_in_job_runs_one_epilog_after_a_switch_either_way() {
    let note = "echo $SLURM_SCRIPT_CONTEXT >>/tmp/trace";
    let cluster = confined(run_in_job(1, note, note), "").start();
    across_restarts(&cluster, |restart| {
        write(TRACE, "");
        let job = Job::submit("", "echo up; sleep 600");
        job.wait_output("up");
        restart();
        out(&format!("scancel {job}"));
        cluster.wait_idle();
        cluster.wait_no_steps();
        assert_eq!(read(TRACE), "prolog_slurmd\nepilog_slurmd\n");
    });
}

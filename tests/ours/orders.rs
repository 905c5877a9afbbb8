//! An order holds, though it comes early, while slurmd is away, or as the clock is set.

use std::thread::sleep;
use std::time::Duration;

use slurmd_tests::observe::*;
use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(gang_newcomers_are_stopped),
    test!(a_suspension_in_the_prolog_outlasts_a_restart),
    test!(a_missed_suspension_and_a_missed_resumption_are_made_up),
    test!(a_missed_end_gives_the_epilog_the_exit_code),
    test!(kill_wait_ends_though_the_clock_is_set_back).with(&[Debian::Trixie]),
    test!(a_requeued_job_runs_again_within_the_second),
    test!(a_relayed_launch_waits_for_children_that_restart),
];

const TICKS: &str = "while :; do echo tick; sleep 0.1; done";

/// Those that print within a second.
fn ticking(jobs: &[Job]) -> Vec<Job> {
    let before: Vec<_> = jobs.iter().map(|job| (*job, job.output())).collect();
    sleep(Duration::from_secs(1));
    before.into_iter().filter(|(job, output)| job.output() != *output).map(|(job, _)| job).collect()
}

/// A controller that restarts forgets the messages that it still had to send.
fn unheard_by(cluster: &Cluster, node: &str, order: impl FnOnce()) {
    cluster.stop_node(node, Signal::KILL);
    order();
    cluster.stop_controller(Signal::TERM);
    cluster.start_controller();
    cluster.start_node(node, "");
}

fn gang_newcomers_are_stopped() {
    let cluster = Cluster::new(1).node_keys("CPUs=1").set("PreemptMode", "GANG");
    let cluster = cluster.set("SchedulerTimeSlice", "300");
    let _cluster = cluster.line("PartitionName=DEFAULT OverSubscribe=FORCE:10").start();
    let mut jobs = vec![Job::submit("", TICKS).wait_state("RUNNING")];
    jobs.extend((0..8).map(|_| Job::submit("", TICKS).wait_state("SUSPENDED")));
    jobs[1..].iter().for_each(|job| drop(until_contains(|| standing(job), "suspended")));
    until_eq(|| ticking(&jobs), [jobs[0]]);
    out(&format!("scancel {}", jobs[0]));
    until_eq(|| ticking(&jobs), [jobs[1]]);
}

fn a_suspension_in_the_prolog_outlasts_a_restart() {
    let cluster = Cluster::new(1).traced().start();
    let prolog = hold("prolog");
    let job = Job::submit("", TICKS);
    wait_event("n1", "prolog:1(");
    root("scontrol suspend 1");
    until_contains(|| status("--json --job 1"), r#""suspended""#);
    // Only the node's own record can tell it now.
    cluster.stop_controller(Signal::TERM);
    cluster.stop_node("n1", Signal::KILL);
    cluster.start_node("n1", "");
    prolog.release();
    until_contains(|| standing(job), "suspended");
    wait_event("n1", "prolog:1)");
    expect_standstill("n1");
    assert_eq!(ticking(&[job]), []);
    cluster.start_controller();
    root("scontrol resume 1");
    until_eq(|| ticking(&[job]), [job]);
}

fn a_missed_suspension_and_a_missed_resumption_are_made_up() {
    let cluster = Cluster::new(1).set("MessageTimeout", "3").start();
    let jobs = [(); 2].map(|()| Job::submit("", TICKS));
    jobs.iter().for_each(|job| drop(job.wait_output("tick")));
    root("scontrol suspend 1");
    until_eq(|| ticking(&jobs), [jobs[1]]);
    unheard_by(&cluster, "n1", || drop(root("scontrol resume 1; scontrol suspend 2")));
    until_eq(|| ticking(&jobs), [jobs[0]]);
}

fn a_missed_end_gives_the_epilog_the_exit_code() {
    let note = "echo $SLURM_JOB_EXIT_CODE >>/tmp/$SLURMD_NODENAME.$SLURM_JOB_ID";
    let cluster = Cluster::new(2).set("Epilog", script("/opt/epilog", note));
    let cluster = cluster.set("MessageTimeout", "3").start();
    Job::submit("-N2 --exclusive", "srun true; echo up; await go; exit 3").wait_output("up");
    unheard_by(&cluster, "n2", || {
        write("go", "");
        until_eq(|| read("/tmp/n1.1"), "768\n");
        // The controller no longer waits for this node's epilog.
        root("scontrol update node=n2 state=down reason=away");
    });
    sh("scontrol update node=n2 state=resume").user("root").run();
    out("srun -w n2 true");
    assert_eq!(read("/tmp/n2.1"), "768\n");
}

fn kill_wait_ends_though_the_clock_is_set_back() {
    let (cluster, clock) = (Cluster::new(2).set("KillWait", "5"), Clock::build());
    cluster.start_controller();
    let jobs = ["n1", "n2"].map(|node| {
        clock.start_node(&cluster, node);
        let job = Job::submit(&format!("-w {node}"), &format!("trap 'echo heard' TERM; {TICKS}"));
        job.wait_output("tick");
        job
    });
    out("scancel 1 2");
    jobs.iter().for_each(|job| drop(job.wait_output("heard")));
    // By more than a test waits.
    clock.set(-100);
    cluster.stop_node("n2", Signal::KILL);
    clock.start_node(&cluster, "n2");
    let [node, real] = [status_json("")["time"].as_f64(), out("date +%s").parse().ok()];
    assert!(node.expect("a time") + 90.0 < real.expect("a time"), "slurmd has the real time");
    jobs.iter().for_each(|job| assert_eq!(job.wait_state("CANCELLED").field("Restarts"), "0"));
    cluster.wait_idle();
}

fn a_requeued_job_runs_again_within_the_second() {
    let _cluster = Cluster::new(1).traced().start();
    let job = Job::submit("--open-mode=append", "echo run $SLURM_RESTART_COUNT; exec sleep 700");
    job.wait_output("run");
    // A busy machine may miss the second each time.
    for round in 1..=8 {
        let requeued = root(
            "sleep 0.$(printf %03d $((999 - 10#$(date +%3N)))); scontrol requeue 1; date +%FT%T
            until [ $(squeue -h -j 1 -o %T) = PENDING ]; do :; done
            scontrol update JobId=1 StartTime=now",
        );
        job.wait_output(&format!("run {round}\n"));
        if job.field("StartTime") == requeued {
            return expect_stages_of_runs(job, round);
        }
    }
    skip("the controller never started the job within the second");
}

/// Each run but the last has ended.
fn expect_stages_of_runs(job: Job, requeues: usize) {
    expect_stages("n1", job, &format!("{}prolog", "prolog epilog ".repeat(requeues)));
    assert_eq!(job.field("JobState"), "RUNNING");
}

fn a_relayed_launch_waits_for_children_that_restart() {
    let cluster = Cluster::new(6).traced().set("TreeWidth", "2").set("MessageTimeout", "30");
    let cluster = cluster.start();
    out("salloc --no-shell -N6");
    let children = ["n2", "n3"];
    children.iter().for_each(|node| cluster.stop_node(node, Signal::TERM));
    let srun = spawn("srun --jobid=1 -N6 stage task");
    wait_event("n1", "task:1(");
    children.iter().for_each(|node| cluster.start_node(node, ""));
    srun.wait().exits(0);
    cluster.nodes().iter().for_each(|node| expect_stages(node, Job(1), "prolog task"));
}

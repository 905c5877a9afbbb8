//! What must not be lost as a step ends: its statuses, its last lines, and the work of its leftovers.

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_stepd_killed_in_the_task_epilog_keeps_the_status),
    test!(an_idle_stepd_killed_spares_an_mpi_step_and_keeps_its_children_s_reports).on(Debian::ALL),
    test!(a_stepd_killed_among_its_tasks_keeps_the_status_of_those_that_had_ended),
    test!(a_stepd_outlasts_a_node_without_a_pid_to_spare),
    test!(salvage_waits_for_a_pid),
    test!(an_epilog_waits_for_a_pid),
    test!(a_cancel_keeps_the_last_lines_of_a_batch_job_s_step).on(Debian::ALL),
    test!(leftovers_finish_their_file_before_the_report),
    test!(a_leftover_that_never_rests_holds_up_no_job),
    test!(detached_processes_live_until_the_job_ends_under_linuxproc).on(Debian::ALL),
    test!(detached_processes_live_until_the_job_ends_under_pgid),
    test!(detached_processes_end_with_their_job_after_a_switch_to_stock),
    test!(detached_processes_end_with_their_stepd),
];

const TRACKERS: [&str; 3] = ["proctrack/cgroup", "proctrack/linuxproc", "proctrack/pgid"];

fn a_stepd_killed_in_the_task_epilog_keeps_the_status() {
    let epilog = script("/opt/after", "touch after$SLURM_JOB_ID; exec sleep 700");
    let cluster = Cluster::new(1).traced().set("TaskEpilog", epilog).start();
    for (body, state, code) in [("true", "COMPLETED", "0:0"), ("exit 4", "FAILED", "4:0")] {
        let job = Job::submit("", body);
        until("the epilog runs", || exists(format!("after{job}")));
        kill(stepd_of(&format!("{job}.batch")), Signal::KILL);
        job.ends_once(state, code);
        assert_eq!(job.output(), "");
    }
    let srun = spawn("srun -n2 sh -c 'exit 5'");
    until("both tasks have ended", || exists("after3") && processes("sh -c exit").is_empty());
    kill(stepd_of("3.0"), Signal::KILL);
    assert_contains(&srun.wait().exits(5).stderr, "tasks 0-1: Exited with exit code 5");
    cluster.wait_no_steps();
    until_eq(|| processes("sleep 700"), []);
}

/// In a step this wide, the first node collects the others' reports.
fn an_idle_stepd_killed_spares_an_mpi_step_and_keeps_its_children_s_reports() {
    let cluster = Cluster::new(8).start();
    script(
        "task",
        "case $SLURM_PROCID in 0) echo $PPID >stepd;; 1) exit 6;; *) await go; echo done;; esac",
    );
    let job = Job::submit("-N8", "srun --mpi=pmi2 -W0 ./task; echo gave $?; await end");
    let stepd = until_contains(|| read("stepd"), "\n").trim().parse().expect("a pid");
    until_contains(|| cluster.log("n2"), "done with step");
    until_contains(|| root("slurmd -N n1 --status"), "the step to end on other nodes");
    kill(stepd, Signal::KILL);
    until_contains(|| cluster.log("n1"), "another ends its work");
    write("go", "");
    let output = job.wait_output("gave");
    assert!(output.matches("done\n").count() == 6 && output.contains("gave 6"), "{output}");
    assert!(!output.contains("died"), "{output}");
    until_eq(|| out("squeue -hs -o %i"), format!("{job}.batch"));
    assert_eq!(job.field("DerivedExitCode"), "6:0");
}

fn a_stepd_killed_among_its_tasks_keeps_the_status_of_those_that_had_ended() {
    let cluster = Cluster::new(1).start();
    let srun = spawn("srun -n2 -W0 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; exec sleep 700'");
    until_contains(|| srun.stderr(), "task 0: Exited with exit code 3");
    kill(stepd_of("1.0"), Signal::KILL);
    let said = srun.wait().fails().stderr;
    assert!(said.contains("task 1: Killed") && !said.contains("task 0: Killed"), "{said}");
    cluster.wait_idle();
}

fn a_stepd_outlasts_a_node_without_a_pid_to_spare() {
    let cluster = Cluster::new(1).set("TaskEpilog", script("/opt/after", "touch after"));
    let group = start_in_pids_cgroup(&cluster);
    out("mkfifo go");
    let srun = spawn("srun -l -o out%t sh -c ': >up; read word <go; echo $word; exit 3'");
    until("the task runs", || exists("up"));
    until_eq(|| read(format!("/proc/{}/status", stepd_of("1.0"))).contains("Threads:\t1\n"), true);
    write(&format!("{group}/pids.max"), "1");
    write("go", "last\n");
    // Neither the thread that writes nor the epilog can be had.
    await_refused_forks(&group);
    write(&format!("{group}/pids.max"), "max");
    srun.wait().exits(3);
    assert!(read("out0") == "0: last\n" && exists("after"));
    assert!(!cluster.log("n1").contains("has died"));
}

fn salvage_waits_for_a_pid() {
    let epilog = script("/opt/after", "touch after; exec sleep 700");
    let cluster = Cluster::new(1).set("TaskEpilog", epilog);
    let group = start_in_pids_cgroup(&cluster);
    let job = Job::submit("", "exit 4");
    until("the epilog runs", || exists("after"));
    write(&format!("{group}/pids.max"), "1");
    kill(stepd_of("1.batch"), Signal::KILL);
    await_refused_forks(&group);
    write(&format!("{group}/pids.max"), "max");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "4:0");
    cluster.wait_idle();
}

fn an_epilog_waits_for_a_pid() {
    script("/opt/epilog.2", "touch /tmp/first; until [ -e /tmp/go ]; do :; done");
    script("/opt/epilog.1", ": >/tmp/second");
    let cluster = Cluster::new(1).set("Epilog", "/opt/epilog.*");
    let group = start_in_pids_cgroup(&cluster);
    Job::submit("", "true");
    until("the first epilog runs", || exists("/tmp/first"));
    write(&format!("{group}/pids.max"), "1");
    write("/tmp/go", "");
    await_refused_forks(&group);
    write(&format!("{group}/pids.max"), "max");
    cluster.wait_idle();
    assert!(exists("/tmp/second"));
}

/// More than there are tries for a slurmstepd that keeps dying.
fn await_refused_forks(group: &str) {
    until("six forks are refused", || {
        let refusals = read(format!("{group}/pids.events"));
        refusals.split_whitespace().nth(1).and_then(|count| count.parse().ok()) > Some(5_u32)
    });
}

fn start_in_pids_cgroup(cluster: &Cluster) -> String {
    let group = pids_cgroup("few").unwrap_or_else(|| skip("this sandbox has no pids controller"));
    cluster.start_controller();
    root(&format!(
        "cd /; echo $$ >{group}/cgroup.procs; setsid -f /usr/sbin/slurmd -D -N n1 &>/dev/null"
    ));
    cluster.wait_idle();
    group
}

/// The batch script dies of SIGTERM at once, long before the task has said all.
fn a_cancel_keeps_the_last_lines_of_a_batch_job_s_step() {
    let cluster = Cluster::new(2).set("KillWait", "50").start();
    script(
        "task",
        "trap 'touch heard; await go; echo last words; exit' TERM; echo up; sleep 700 & wait",
    );
    let job = Job::submit("-N2", "srun -N1 -n1 -r1 ./task 2>&1 | cat");
    job.wait_output("up");
    out(&format!("scancel {job}"));
    until("the script is gone", || exists("heard") && processes("bash /var/lib/slurm").is_empty());
    write("go", "");
    cluster.wait_idle();
    let output = job.output();
    for line in ["last words", "*** STEP 1.0 ON n2 CANCELLED", "*** JOB 1 ON n1 CANCELLED"] {
        assert_contains(&output, line);
    }
}

fn for_each_tracker(body: impl Fn(&Cluster)) {
    for tracker in TRACKERS {
        let cluster = Cluster::new(1).set("ProctrackType", tracker).start();
        body(&cluster);
        cluster.wait_idle();
        cluster.wipe();
    }
}

/// The reader begins only once the script has ended.
fn leftovers_finish_their_file_before_the_report() {
    script("work", "seq 5000 > >(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; gzip >$1)");
    for_each_tracker(|_| {
        out("rm -f *.gz");
        Job::submit("", "exec ./work batch.gz").wait_state("COMPLETED");
        assert_eq!(out("srun ./work step.gz && zcat batch.gz step.gz | wc -l"), "10000");
    });
}

fn a_leftover_that_never_rests_holds_up_no_job() {
    let cluster = Cluster::new(1).set("ProctrackType", "proctrack/linuxproc").start();
    Job::submit("", "nice -n19 setsid -f yes >/dev/null").wait_state("COMPLETED");
    assert_eq!(processes("yes"), []);
    cluster.wait_idle();
}

/// A job whose first step has ended, and has left a process in its group and one outside.
fn job_with_daemons(cluster: Cluster, tracker: &str) -> (Cluster, Job) {
    let cluster = confined(cluster, "ConstrainRAMSpace=yes").set("ProctrackType", tracker).start();
    script("task", "sleep 701 &>/dev/null & setsid -f sleep 702 &>/dev/null");
    let job = Job::submit("", "srun ./task; echo gave $?; await go; srun pgrep -fx 'sleep 702'");
    job.wait_output("gave 0");
    until_eq(|| out("squeue -hs -o %i"), format!("{job}.batch"));
    (cluster, job)
}

fn expect_daemon_until_the_end(cluster: &Cluster, job: Job) {
    let [daemon] = &processes("sleep 702")[..] else { panic!("the daemon is gone") };
    assert_contains(&cgroup_of(daemon.pid, "memory").to_string_lossy(), "step_0");
    write("go", "");
    job.wait_state("COMPLETED");
    cluster.wait_idle();
    assert_eq!(processes("sleep 70"), []);
    cluster.wait_no_steps();
    until_eq(job_cgroups, Vec::<String>::new());
}

fn detached_processes_live_until_the_job_ends_under_linuxproc() {
    let (cluster, job) = job_with_daemons(Cluster::new(1), "proctrack/linuxproc");
    assert_eq!(processes("sleep 701").len(), 1);
    until_contains(|| root("slurmd -N n1 --status"), "its detached processes");
    // A registration lists the step, which the controller has forgotten.
    cluster.stop_node("n1", Signal::KILL);
    cluster.start_node("n1", "");
    until_eq(|| cluster.log("n1").matches("] registered").count(), 2);
    expect_daemon_until_the_end(&cluster, job);
}

fn detached_processes_live_until_the_job_ends_under_pgid() {
    let (cluster, job) = job_with_daemons(Cluster::new(1), "proctrack/pgid");
    assert_eq!(processes("sleep 701"), []);
    expect_daemon_until_the_end(&cluster, job);
}

fn detached_processes_end_with_their_job_after_a_switch_to_stock() {
    needs_release(..=Release::NEWEST_KNOWN);
    let (cluster, job) = job_with_daemons(Cluster::new(1), "proctrack/linuxproc");
    cluster.stop_node("n1", Signal::TERM);
    install(Daemons::Stock);
    cluster.start_node("n1", "");
    out(&format!("scancel {job}"));
    cluster.wait_idle();
    assert_eq!(processes("sleep 70"), []);
}

fn detached_processes_end_with_their_stepd() {
    let (cluster, job) = job_with_daemons(Cluster::new(1), "proctrack/linuxproc");
    kill(stepd_of("1.0"), Signal::KILL);
    until_eq(|| processes("sleep 70"), []);
    out(&format!("scancel {job}"));
    cluster.wait_idle();
    assert_eq!(job.field("DerivedExitCode"), "0:0");
}

//! slurmd as process 1 of a pid namespace, without systemd.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(process_one_reaps_and_stops_while_it_waits_for_a_configuration),
    test!(process_one_stops_while_it_waits_for_a_name),
    test!(process_one_runs_jobs_and_passes_its_stop_on),
];

/// Ends with slurmd's status.
fn pod(flags: &str) -> Running {
    sh(&format!("exec unshare --pid --fork --mount-proc slurmd {flags}")).user("root").spawn()
}

/// As seen from outside.
fn slurmd_of(pod: &Running) -> i32 {
    let find = || processes("slurmd").into_iter().find(|it| it.parent == pod.pid());
    retry(|| find().map(|slurmd| slurmd.pid).ok_or_else(|| pod.stderr()))
}

fn check_reaping(slurmd: i32) {
    root(&format!("nsenter -t {slurmd} -p sh -c 'tail -f /dev/null >/dev/null 2>&1 &'"));
    let find = || processes("tail").into_iter().find(|it| it.parent == slurmd);
    let orphan = retry(|| find().ok_or_else(|| "slurmd has no orphan".into())).pid;
    kill(orphan, Signal::KILL);
    until("the orphan is reaped", || !exists(format!("/proc/{orphan}")));
}

fn process_one_reaps_and_stops_while_it_waits_for_a_configuration() {
    for (flags, signal) in [
        ("-D -f /absent/slurm.conf", Signal::TERM),
        ("--systemd --conf-server 127.0.0.1", Signal::TERM),
        ("-f /absent/slurm.conf", Signal::INT),
    ] {
        let pod = pod(flags);
        until_contains(|| pod.stderr(), "waiting for a configuration");
        check_reaping(slurmd_of(&pod));
        kill(slurmd_of(&pod), signal);
        pod.wait().exits(0);
    }
}

fn process_one_stops_while_it_waits_for_a_name() {
    let _configured = elastic::future();
    let pod = pod("-D -F");
    until_contains(|| pod.stderr(), "waiting for the controller to name this node");
    kill(slurmd_of(&pod), Signal::TERM);
    pod.wait().exits(0);
}

fn process_one_runs_jobs_and_passes_its_stop_on() {
    let cluster = Cluster::new(1).set("KillWait", "600").set("BatchStartTimeout", "1");
    cluster.start_controller();
    let first = pod("-N n1");
    cluster.wait_idle();
    check_reaping(slurmd_of(&first));
    assert_eq!(out("srun echo up"), "up");

    let script = "trap 'echo warned; await saved; exit 1' TERM; echo up; sleep 1000 & wait";
    let job = Job::submit("--requeue", script);
    job.wait_output("up");
    kill(slurmd_of(&first), Signal::TERM);
    job.wait_output("warned");
    write("saved", "");
    first.wait().exits(0);

    // It has not failed: as under stock, a registration of the next pod gets it requeued.
    assert_eq!(job.field("JobState"), "RUNNING");
    let second = pod("-N n1");
    until_contains(|| second.stderr(), "registered");
    // The controller misses a job only once it is older than a launch can take.
    until("the job is requeued", || {
        kill(slurmd_of(&second), Signal::HUP);
        job.field("Restarts") == "1"
    });
}

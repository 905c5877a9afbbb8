//! A prolog or epilog ends at its timeout, whatever hangs or is stopped.

use slurmd_tests::spank::{self, ACTOR, misbehave};
use slurmd_tests::trace::*;
use slurmd_tests::*;

const COMPILER: &[Debian] = &[Debian::Trixie];

pub const TESTS: &[Test] = &[
    test!(when_its_pattern_hangs),
    test!(when_its_program_hangs_beyond_sigkill),
    test!(when_its_stepd_or_its_parent_is_stopped),
    test!(one_that_passed_while_they_were_stopped_has_passed),
    test!(a_plugin_has_its_timeout_while_its_stepd_is_stopped).with(COMPILER),
    test!(a_plugin_that_passed_while_its_stepd_was_stopped_has_passed).with(COMPILER),
];

/// Long enough to stop a process first, even on a busy machine.
const TIMEOUT: &str = "6";
const AWAIT_GO: &str = r#"{ while (access("/run/go", F_OK)) usleep(20000); } return 0;"#;

fn hasty(size: u16) -> Cluster {
    Cluster::new(size).set("PrologEpilogTimeout", TIMEOUT)
}

#[track_caller]
fn wait_drained(node: &str, pattern: &str) {
    assert_matches(&until_contains(|| out(&format!("sinfo -h -n {node} -o %E")), " s"), pattern);
}

fn stop(pid: i32) {
    kill(pid, Signal::STOP);
    until_eq(|| Process::get(pid).map(|process| process.state), Some('T'));
}

/// The job's prolog has a slurmstepd, and below that a parent.
fn ancestors(job: Job) -> [i32; 2] {
    let stepd = stepd_of(&format!("{job}.prolog"));
    let parent = || processes("slurmstepd").into_iter().find(|process| process.parent == stepd);
    [stepd, retry(|| parent().ok_or("no parent".into())).pid]
}

/// One job on each node, whose slurmstepd, parent or both are stopped during the prolog.
fn stop_in_prologs(then: impl Fn(Hold)) -> [Job; 3] {
    [(1, 0..1), (2, 1..2), (3, 0..2)].map(|(number, stopped)| {
        let prolog = hold(&format!("prolog:{number}"));
        let job = Job::submit(&format!("--no-requeue -w n{number}"), "true");
        wait_event(&format!("n{number}"), &format!("prolog:{job}("));
        ancestors(job)[stopped].iter().copied().for_each(stop);
        then(prolog);
        job
    })
}

fn when_its_pattern_hangs() {
    let cluster = Cluster::new(1).set("PrologEpilogTimeout", "1");
    let cluster = cluster.set("Prolog", "/share/prolog.d/*").set("Epilog", "/share/epilog").start();
    let _share = DeafMount::new("/share");
    let job = Job::submit("--no-requeue", "touch ran");
    for script in ["/share/prolog.d/*", "/share/epilog"] {
        until_contains(|| cluster.log("n1"), &format!("{script} timed out after 1 s"));
    }
    wait_drained("n1", "timed out after 1 s");
    until_eq(|| out(&format!("squeue -h -j {job}")), "");
    cluster.wait_no_steps();
    assert!(!exists("ran"));
}

fn when_its_program_hangs_beyond_sigkill() {
    let mut share = DeafMount::new("/share");
    write(script("/opt/epilog", ""), "#!/share/sh\n");
    let cluster = hasty(1).set("Epilog", "/opt/epilog").start();
    let job = Job::submit("", "true");
    share.take_request();
    wait_drained("n1", "/opt/epilog timed out");
    job.wait_state("COMPLETED");
    drop(share);
    cluster.wait_no_steps();
}

fn when_its_stepd_or_its_parent_is_stopped() {
    let cluster = hasty(3).traced().start();
    stop_in_prologs(std::mem::forget);
    cluster.nodes().iter().for_each(|node| wait_drained(node, "/opt/prolog timed out"));
    cluster.wait_no_steps();
    until_eq(|| [processes("stage"), processes("flock")].concat(), []);
}

fn one_that_passed_while_they_were_stopped_has_passed() {
    let cluster = hasty(3).traced().start();
    for job in stop_in_prologs(Hold::release) {
        job.ends_once("COMPLETED", "0:0");
    }
    cluster.wait_idle();
}

/// Stops the slurmstepd while `job_prolog` hangs, and returns the process in which it does.
fn stop_in_plugin() -> (Cluster, Job, i32) {
    spank::build("actor", &ACTOR.replace("for (;;) pause();", AWAIT_GO), "");
    spank::stack("required /plugins/actor.so");
    let cluster = hasty(1).start();
    misbehave("script:job_prolog", "hang");
    let job = Job::submit("--no-requeue", "true");
    until_contains(|| cluster.log("n1"), "acting in script:job_prolog");
    let [stepd, host] = ancestors(job);
    stop(stepd);
    (cluster, job, host)
}

fn a_plugin_has_its_timeout_while_its_stepd_is_stopped() {
    let (cluster, _, host) = stop_in_plugin();
    wait_drained("n1", r"job_prolog\(\) is still running");
    cluster.wait_no_steps();
    assert_eq!(Process::get(host), None);
}

fn a_plugin_that_passed_while_its_stepd_was_stopped_has_passed() {
    let (cluster, job, _) = stop_in_plugin();
    write("/run/go", "");
    job.wait_state("COMPLETED");
    cluster.wait_idle();
}

//! Steps that come in a burst start as copies of one process, and never depend on it.

use std::os::unix::net::UnixStream;

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_copy_is_like_any_slurmstepd),
    test!(steps_start_when_it_is_stopped),
    test!(steps_start_when_it_is_killed),
    test!(it_goes_and_its_steps_stay),
    test!(it_goes_with_slurmd),
    test!(a_change_to_slurmd_reaches_the_next_step),
    test!(a_new_program_runs_the_next_step),
];

const NAME: &str = "stepd-spawner";

/// A job whose step waits for the file `end`.
fn submit() -> Job {
    Job::submit("", "srun sh -c 'echo up; await end; exit 3'")
}

/// A job whose step is a copy, and the spawner. A slow machine may need several tries.
fn with_copy() -> (Job, i32) {
    retry(|| {
        let job = submit();
        job.wait_output("up");
        let parent = Process::get(stepd_of(&format!("{job}.0"))).map(|stepd| stepd.parent);
        let spawner = processes(NAME).into_iter().find(|each| Some(each.pid) == parent);
        spawner.map(|spawner| (job, spawner.pid)).ok_or_else(|| {
            out(&format!("scancel {job}"));
            format!("the step of job {job} is no copy")
        })
    })
}

fn ends_well(cluster: &Cluster, job: Job) {
    out("touch end");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
    cluster.wait_no_steps();
    cluster.wait_idle();
}

/// Its time may have run out meanwhile.
fn signal_spawner(pid: i32, signal: &str) {
    root(&format!("kill -{signal} {pid} || true"));
}

fn a_copy_is_like_any_slurmstepd() {
    let cluster = Cluster::new(1).start();
    let first = submit();
    first.wait_output("up");
    let (job, _) = with_copy();
    let looks = |step: String| {
        let pid = stepd_of(&step);
        assert_eq!(read(format!("/proc/{pid}/cmdline")), format!("slurmstepd: [{step}]\0"));
        assert_eq!(Process::get(pid).expect("a process").session, pid);
        // The C library catches signal 33 once there has been a thread.
        root(&format!(
            "cd /proc/{pid}; grep -E '^(Name|Umask|SigBlk|SigIgn)' status
            grep ^SigCgt status | tail -c9
            cat limits oom_score_adj; readlink exe cwd fd/[012]"
        ))
    };
    assert_eq!(looks(format!("{job}.0")), looks(format!("{first}.batch")));
    // This is how slurmd finds one that is stuck.
    let listeners = root(&format!("ls {}/*.link", spool("n1")));
    let mut listeners = listeners.lines().filter_map(|path| UnixStream::connect(path).ok());
    let copy = stepd_of(&format!("{job}.0"));
    assert!(listeners.any(|link| {
        let peer = rustix::net::sockopt::socket_peercred(link).expect("a peer");
        peer.pid.as_raw_pid() == copy
    }));
    ends_well(&cluster, job);
}

fn steps_start_after(signal: &str) {
    let cluster = Cluster::new(1).start();
    let (job, spawner) = with_copy();
    signal_spawner(spawner, signal);
    let step = format!("srun --jobid={job} --overlap sh -c 'echo $SLURM_STEP_ID >>runs'");
    out(&format!("{step} & {step}; wait; {step}"));
    until("the spawner is gone", || Process::get(spawner).is_none());
    ends_well(&cluster, job);
    assert_eq!(sorted_lines(&read("runs")), ["1", "2", "3"]);
    assert!(!cluster.log("n1").contains("error"), "{}", cluster.log("n1"));
}

fn steps_start_when_it_is_stopped() {
    steps_start_after("STOP");
}

fn steps_start_when_it_is_killed() {
    steps_start_after("KILL");
}

fn it_goes_and_its_steps_stay() {
    let cluster = Cluster::new(1).start();
    let (job, _) = with_copy();
    until_eq(|| processes(NAME), []);
    ends_well(&cluster, job);
}

fn it_goes_with_slurmd() {
    let cluster = Cluster::new(1).start();
    let (job, _) = with_copy();
    cluster.stop_node("n1", Signal::KILL);
    until_eq(|| processes(NAME), []);
    cluster.start_node("n1", "");
    ends_well(&cluster, job);
}

fn a_change_to_slurmd_reaches_the_next_step() {
    let cluster = Cluster::new(1).start();
    let (job, _) = with_copy();
    let (slurmd, srun) = (cluster.pid("n1"), format!("srun --jobid={job} --overlap"));
    root(&format!("prlimit --pid {slurmd} --nofile=700:800"));
    assert_eq!(out(&format!("{srun} sh -c 'ulimit -Hn'")), "800");
    root(&format!("renice --priority 7 --pid {slurmd}"));
    assert_eq!(out(&format!("{srun} sh -c 'ps -o nice= $PPID'")).trim(), "7");
    ends_well(&cluster, job);
}

fn a_new_program_runs_the_next_step() {
    let cluster = Cluster::new(1).start();
    let (job, _) = with_copy();
    install(Daemons::Tested);
    let _step = spawn(&format!("srun --jobid={job} --overlap await end"));
    let program = format!("readlink /proc/{}/exe", stepd_of(&format!("{job}.1")));
    assert_eq!(root(&program), "/usr/sbin/slurmstepd");
    ends_well(&cluster, job);
}

//! What slurmd finds when it starts: credentials to remember, damage, leftovers, stuck stepds.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use slurmd_tests::frame::{Answer, VERSION, exchange, request, token};
use slurmd_tests::trace::*;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_used_credential_stays_used).on(&[Debian::Trixie]),
    test!(a_revoked_credential_stays_revoked).on(&[Debian::Trixie]),
    test!(a_damaged_node_record_is_set_aside),
    test!(a_damaged_job_record_is_set_aside),
    test!(a_damaged_work_record_is_set_aside),
    test!(a_damaged_progress_record_is_set_aside),
    test!(a_job_whose_waiting_launch_is_lost_is_given_back),
    test!(a_job_that_fills_the_spools_disk_still_gets_its_epilog),
    test!(a_lack_of_descriptors_only_delays_a_job),
    test!(leftovers_are_swept),
    test!(a_stopped_stepd_delays_nothing_and_can_be_cancelled),
];

const LAUNCH_TASKS: u16 = 6001;
const REFUSAL_WITH_TEXT: u16 = 8002;

/// A real srun's launch in job 1, which has not reached the node.
struct Launch {
    body: Vec<u8>,
    _srun_waits_on: TcpStream,
}

impl Launch {
    fn intercept() -> Self {
        out("salloc --no-shell");
        let listener = TcpListener::bind("127.0.0.1:17100").expect("listen for srun");
        write("/tmp/detour.conf", &read(CONF).replace("[17001-17001]", "17100"));
        spawn("SLURM_CONF=/tmp/detour.conf srun --jobid=1 stage task");
        let (mut stream, _) = listener.accept().expect("srun's connection");
        let mut length = [0; 4];
        stream.read_exact(&mut length).expect("a frame's length");
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut frame).expect("a frame");
        let body_length = u32::from_be_bytes([frame[6], frame[7], frame[8], frame[9]]) as usize;
        Self { body: frame.split_off(frame.len() - body_length), _srun_waits_on: stream }
    }

    fn send(&self, cluster: &Cluster) -> Answer {
        let token = token("alice", LAUNCH_TASKS, &self.body);
        exchange(cluster.port("n1"), &request(VERSION, LAUNCH_TASKS, &token, &self.body))
    }

    /// Through a kill, a stop, a rollback to stock and a return from it.
    #[track_caller]
    fn stays_refused(&self, cluster: &Cluster, reason: &str) {
        use {Daemons::*, Signal as S};
        for (signal, next) in
            [(S::KILL, Tested), (S::TERM, Tested), (S::TERM, Stock), (S::TERM, Tested)]
        {
            cluster.stop_node("n1", signal);
            cluster.start_node_from("n1", next);
            let before = cluster.log("n1").len();
            let answer = self.send(cluster);
            let refused = answer.is_refusal() || answer == Answer::Other(REFUSAL_WITH_TEXT);
            assert!(refused, "{next:?} after {signal:?}: {answer:?}");
            if next == Tested {
                until_contains(|| cluster.log("n1").split_off(before), reason);
            }
        }
    }
}

fn a_used_credential_stays_used() {
    let cluster = Cluster::new(1).traced().start();
    let launch = Launch::intercept();
    assert_eq!(launch.send(&cluster), Answer::ReturnCode(0));
    wait_event("n1", "task:1)");
    cluster.wait_no_steps();
    launch.stays_refused(&cluster, "has been used before");
    assert_eq!(events("n1"), in_turn("prolog:1 task:1"));
}

fn a_revoked_credential_stays_revoked() {
    let cluster = Cluster::new(1).traced().start();
    let launch = Launch::intercept();
    out("scancel 1");
    cluster.wait_idle();
    launch.stays_refused(&cluster, "has already been ended");
    assert_eq!(events("n1"), in_turn("epilog:1"));
}

fn listing(directory: &str) -> Vec<String> {
    sorted_lines(&root(&format!("ls {directory}")))
}

/// Damages a record of job 1, or of the node, with that job and job 2 running.
fn with_damaged(kind: &str, stepd_dies: bool) -> (Cluster, Job) {
    let cluster = Cluster::new(1).traced().start();
    let tasks = hold("task");
    let victim = Job::submit("--no-requeue", "stage task 3");
    wait_event("n1", "task:1(");
    let names = listing(&spool("n1"));
    let name = names.iter().rfind(|name| name.ends_with(kind)).expect("a record of each kind");
    let bystander = Job::submit("", "stage task 4");
    wait_event("n1", "task:2(");

    cluster.stop_node("n1", Signal::KILL);
    if stepd_dies {
        kill(stepd_of("1.batch"), Signal::KILL);
    }
    let path = format!("{}/{name}", spool("n1"));
    let bytes = damage(&path);
    cluster.start_node("n1", "");
    until_contains(|| cluster.log("n1"), &format!("set aside as {path}.damaged"));
    assert_eq!(fs::read(format!("{path}.damaged")).ok(), Some(bytes));

    assert_eq!(out("srun echo fine"), "fine");
    if stepd_dies {
        wait_event("n1", "epilog:1)");
    }
    tasks.release();
    bystander.ends_once("FAILED", "4:0");
    expect_stages("n1", bystander, "prolog task epilog");
    cluster.wait_idle();
    (cluster, victim)
}

fn even_its_own_job_is_unharmed(kind: &str) {
    let (cluster, victim) = with_damaged(kind, false);
    victim.ends_once("FAILED", "3:0");
    expect_stages("n1", victim, "prolog task epilog");
    cluster.wait_no_steps();
}

fn a_damaged_node_record_is_set_aside() {
    even_its_own_job_is_unharmed(".node");
}

fn a_damaged_job_record_is_set_aside() {
    even_its_own_job_is_unharmed(".job");
}

fn a_damaged_work_record_is_set_aside() {
    even_its_own_job_is_unharmed(".work");
}

/// Progress is read only for a step that has lost its stepd, which must not start again.
fn a_damaged_progress_record_is_set_aside() {
    let (_cluster, victim) = with_damaged(".progress", true);
    victim.ends_once("FAILED", "0:9");
    assert_eq!(events("n1").iter().filter(|event| *event == "task:1(").count(), 1);
    assert!(!events("n1").contains(&"task:1)".into()), "the task outlived its step");
}

fn a_job_whose_waiting_launch_is_lost_is_given_back() {
    let cluster = Cluster::new(1).traced().start();
    let prolog = hold("prolog");
    let job = Job::submit("", "stage task");
    wait_event("n1", "prolog:1(");
    cluster.stop_node("n1", Signal::TERM);
    damage(&format!("{}/2.work", spool("n1")));
    cluster.start_node("n1", "");
    prolog.release();
    job.wait_state("PENDING");
    cluster.wait_idle();
    assert!(!events("n1").contains(&"task:1(".into()));
}

fn a_job_that_fills_the_spools_disk_still_gets_its_epilog() {
    root("mount --mkdir -t tmpfs -o size=8m,mode=777 spool /var/lib/slurm/n1");
    let cluster = Cluster::new(1).traced().start();
    let filling = "cat /dev/zero >/var/lib/slurm/n1/filler; exit 3";
    let keeps_filling = "while :; do cat /dev/zero >>/var/lib/slurm/n1/more 2>&-; sleep 0.01; done";
    let filler = spawn(&format!("await go; {keeps_filling}"));
    let job = Job::submit("", &format!("touch go; {filling}"));
    job.ends_once("FAILED", "3:0");
    expect_stages("n1", job, "prolog epilog");
    cluster.wait_idle();
    kill(filler.pid(), Signal::KILL);
}

fn a_lack_of_descriptors_only_delays_a_job() {
    let cluster = Cluster::new(1).traced().start();
    let prolog = hold("prolog");
    let job = Job::submit("", "stage task 3");
    wait_event("n1", "prolog:1(");
    root(&format!("prlimit --pid {} --nofile=4:", cluster.pid("n1")));
    prolog.release();
    until_contains(|| cluster.log("n1"), "Too many open files");
    root(&format!("prlimit --pid {} --nofile=1000:", cluster.pid("n1")));
    job.ends_once("FAILED", "3:0");
    expect_stages("n1", job, "prolog task epilog");
    cluster.wait_idle();
}

fn leftovers_are_swept() {
    let cluster = Cluster::new(1).traced().start();
    let (own, shared) = (spool("n1"), "/var/lib/slurm/n1");
    let tasks = hold("task");
    let job = Job::submit("", "srun stage task 3");
    wait_event("n1", "task:1(");
    cluster.stop_node("n1", Signal::TERM);
    let before = [listing(&own), listing(shared)];

    for socket in [format!("{own}/900.link"), format!("{shared}/n1_77.0")] {
        UnixListener::bind(socket).expect("leave a dead socket");
    }
    root(&format!("cp $(ls {own}/*.progress | head -1) {own}/901.progress"));
    write(&format!("{own}/999999.draft"), "half a rec");
    write(&format!("{shared}/job00077/slurm_script"), "#!/bin/sh\n");
    cluster.start_node("n1", "");
    until_eq(|| [listing(&own), listing(shared)], before);

    tasks.release();
    job.ends_once("FAILED", "3:0");
    cluster.wait_idle();
    until_eq(|| listing(shared), ["cred_state", "slurmd-rs.n1"]);
    until_eq(
        || root(&format!("ls {own} | grep -v -e '[.]node$' -e ^timeline$ -e ^reserve$")),
        "1.job",
    );
}

fn a_stopped_stepd_delays_nothing_and_can_be_cancelled() {
    let cluster = Cluster::new(1).traced().set("MessageTimeout", "40").start();
    let _tasks = hold("task:1");
    let stuck = Job::submit("", "srun stage task");
    wait_event("n1", "task:1(");
    for step in ["1.batch", "1.0"] {
        kill(stepd_of(step), Signal::STOP);
    }
    cluster.stop_node("n1", Signal::KILL);
    let restarted = Instant::now();
    cluster.start_node("n1", "");
    assert_eq!(out("srun echo fine"), "fine");
    assert_contains(&out("SLURMD_NODENAME=n1 scontrol show slurmd"), "1.0");
    assert!(restarted.elapsed() < Duration::from_secs(30), "something waited for a timeout");
    assert_eq!(stuck.field("JobState"), "RUNNING");

    out("scancel 1");
    cluster.wait_idle();
    cluster.wait_no_steps();
    assert_eq!(processes("flock"), []);
    assert_eq!(events_of("n1", stuck).last().map(String::as_str), Some("epilog:1)"));
}

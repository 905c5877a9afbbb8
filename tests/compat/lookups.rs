//! What scontrol and nss_slurm learn from a step's socket.

use slurmd_tests::*;

use crate::extern_step::across_restarts;

pub const TESTS: &[Test] = &[
    test!(listpids_shows_tasks_and_their_children).on(Debian::ALL),
    test!(getent_shows_the_account_that_the_controller_sent).on(Debian::ALL),
    test!(getent_shows_no_groups_unless_enabled),
    test!(gethost_shows_a_nodes_address).on(Debian::ALL),
    test!(nss_slurm_is_answered_only_inside_the_step).on(Debian::ALL),
    test!(steps_answer_after_a_restart_and_a_switch_either_way),
];

/// Debian does not package nss_slurm, so this asks what it would: `ask SOCKET CODE MODE [ID] NAME`.
/// It prints the names in the answer.
const ASK: &str = r#"exec perl -MIO::Socket::UNIX -e '
    ($path, @numbers) = @ARGV;
    $name = pop @numbers;
    $s = IO::Socket::UNIX->new(Peer => $path) or die $!;
    print $s pack("L", 45 << 8);
    read $s, $version, 4;
    print $s pack("L*", @numbers), pack("L/a*", $name);
    shutdown $s, 1;
    undef $/;
    print join(" ", <$s> =~ m{[a-z/][a-z0-9/]+}g) || "-", "\n"' "$@""#;

fn with_nss(size: u16) -> Cluster {
    Cluster::new(size).set("LaunchParameters", "enable_nss_slurm").start()
}

fn sleeper() -> Job {
    let job = Job::submit("", "echo up; sleep 600");
    job.wait_output("up");
    job
}

fn listpids_shows_tasks_and_their_children() {
    Cluster::new(1).start();
    let task = "sleep 600 & echo $SLURM_PROCID $$ $! >pids$SLURM_PROCID; wait";
    let job = Job::submit("-n2", &format!("srun bash -c '{task}'"));
    for rank in 0..2 {
        let pids = until_contains(|| read(format!("pids{rank}")), "\n");
        let pids: Vec<&str> = pids.split_whitespace().collect();
        let listed = out(&format!("scontrol listpids {job}.0 n1"));
        assert_matches(&listed, &format!(r"(?m)^{} +{job} +0 +{rank} +{rank}\b", pids[1]));
        assert_matches(&listed, &format!(r"(?m)^{} +{job} +0 +- +-", pids[2]));
    }
    assert_contains(&out(&format!("scontrol listpids {job} n1")), " batch ");
}

fn getent_shows_the_account_that_the_controller_sent() {
    root("usermod -c 'Alice A' alice");
    with_nss(1);
    let job = sleeper();
    root("sed -i 's/Alice A/Changed/' /etc/passwd");
    let x = if release() < Release(24, 5) { "x" } else { "*" };
    let (uid, gid) = (out("id -u"), out("id -g"));
    assert_eq!(
        sh("scontrol getent n1").user("bob").out(),
        format!(
            "JobId={job}.batch:\nUser:\nalice:{x}:{uid}:{gid}:Alice A:/home/alice:/bin/bash\n\
             Groups:\nalice:{x}:{gid}:alice\nproject:{x}:2000:alice"
        )
    );
}

fn getent_shows_no_groups_unless_enabled() {
    Cluster::new(1).start();
    sleeper();
    assert!(!out("scontrol getent n1").contains("project"));
}

fn gethost_shows_a_nodes_address() {
    Cluster::new(1)
        .set("LaunchParameters", "enable_nss_slurm")
        .line("NodeName=far NodeAddr=127.0.0.9 State=FUTURE")
        .start();
    let job = sleeper();
    assert_matches(&out("scontrol gethost n1 far"), r"Host:\n127\.0\.0\.9 +far far$");
    assert_eq!(out("scontrol gethost n1 unknown"), format!("JobId={job}.batch:\nHost:"));
}

fn nss_slurm_is_answered_only_inside_the_step() {
    with_nss(1);
    script("ask", ASK);
    script(
        "questions",
        "ask() { ./ask /var/lib/slurm/n1/n1_$JOB.4294967291 \"$@\"; }
        ask 24 0 1001 ''; ask 24 0 4294967294 alice; ask 24 0 1002 ''; ask 24 2 0 ''
        ask 25 0 2000 ''; ask 25 0 4294967294 project; ask 25 0 0 ''; ask 25 2 0 ''",
    );
    let job = Job::submit("", "JOB=$SLURM_JOB_ID ./questions; echo end; sleep 600");
    let (alice, project) = ("alice /home/alice /bin/bash", "project alice");
    let all = "alice alice project alice";
    assert_eq!(
        job.wait_output("end").lines().collect::<Vec<_>>(),
        [alice, alice, "-", alice, project, project, "-", all, "end"]
    );
    let outside = out(&format!("JOB={job} ./questions"));
    let mut outside: Vec<&str> = outside.lines().collect();
    if release() < Release(26, 5) {
        // Older stock stepds tell anyone of a group that is asked for by name or number.
        outside[4..6].fill("-");
    }
    assert_eq!(outside, ["-"; 8]);
}

fn steps_answer_after_a_restart_and_a_switch_either_way() {
    let cluster = with_nss(1);
    across_restarts(&cluster, |restart| {
        let job = sleeper();
        restart();
        spawn(&format!("srun --jobid={job} sleep 600"));
        let shown = until_contains(|| out("scontrol getent n1"), &format!("JobId={job}.0:"));
        assert_eq!(shown.matches(":/home/alice:").count(), 2, "{shown}");
        assert_contains(&out(&format!("scontrol listpids {job} n1")), " batch ");
        out(&format!("scancel {job}"));
    });
}

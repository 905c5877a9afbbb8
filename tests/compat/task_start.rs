//! The state in which a task or a batch script begins.

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(has_the_users_identity_and_no_capability),
    test!(groups_come_from_the_credential),
    test!(inherits_no_signal_state_or_descriptor_from_the_daemon),
    test!(export_modes_choose_the_environment),
    test!(a_login_environment_is_fetched_when_asked),
    test!(limits_and_umask_are_propagated),
    test!(the_site_chooses_which_limits_are_propagated),
    test!(priority_is_propagated_when_the_site_asks),
    test!(an_unusable_directory_falls_back_to_tmp),
    test!(tmpdir_is_made_or_replaced),
    test!(a_job_without_its_login_environment_does_not_run).on(Debian::ALL),
];

/// The output of a command as a task, and as a batch script, each submitted after `before`.
fn as_task_and_batch(before: &str, options: &str, command: &str) -> [String; 2] {
    script("command", &format!("exec {command}"));
    let task = out(&format!("{before} srun {options} {command}"));
    let job = out(&format!("{before} sbatch --parsable -o ~/slurm-%j.out {options} command"));
    [task, Job::from_id(&job).wait_state("COMPLETED").output().trim().to_owned()]
}

fn has_the_users_identity_and_no_capability() {
    let _cluster = Cluster::new(1).start();
    for status in as_task_and_batch("", "", "cat /proc/self/status") {
        assert_matches(&status, r"^Uid:(\t1001){4}\nGid:(\t1001){4}$");
        assert_matches(&status, r"^Groups:\t1001 2000 $");
        for set in ["Inh", "Prm", "Eff", "Amb"] {
            assert_matches(&status, &format!(r"^Cap{set}:\t0+$"));
        }
        // Setuid programs must go on working.
        for kept in ["CapBnd", "NoNewPrivs"] {
            assert_contains(&status, &out(&format!("grep {kept} /proc/self/status")));
        }
    }
    assert_eq!(sh("srun id").user("bob").out(), "uid=1002(bob) gid=1002(bob) groups=1002(bob)");
    assert_eq!(root("setpriv --reuid alice --regid project --init-groups srun id -gn"), "project");
    assert_eq!(root("srun id -un"), "root");
}

fn groups_come_from_the_credential() {
    let cluster = Cluster::new(1);
    cluster.start_controller();
    root(
        "grep -v ^project: /etc/group >/etc/group.node
          unshare --mount sh -c 'mount --bind /etc/group.node /etc/group && slurmd -N n1'",
    );
    cluster.wait_idle();
    assert_eq!(as_task_and_batch("", "", "id -G"), ["1001 2000"; 2]);
}

fn inherits_no_signal_state_or_descriptor_from_the_daemon() {
    let cluster = Cluster::new(1);
    cluster.start_controller();
    root("DAEMONS_OWN=1 slurmd -N n1 7</etc/passwd");
    cluster.wait_idle();
    for status in as_task_and_batch("", "", "grep ^Sig[BI] /proc/self/status") {
        // Signals 32 and 33 are glibc's own, and its posix_spawn leaves them ignored.
        assert_matches(&status, r"\ASigBlk:\t0{16}\nSigIgn:\t0{7}[01][08]0{7}\z");
    }
    // The fourth is the directory being listed.
    assert_eq!(as_task_and_batch("", "", "ls /proc/self/fd"), ["0\n1\n2\n3"; 2]);
    assert!(as_task_and_batch("", "", "env").iter().all(|env| !env.contains("DAEMONS_OWN")));
}

fn export_modes_choose_the_environment() {
    let _cluster = Cluster::new(1).start();
    script("show", r#"echo "${A-unset} ${B-unset} ${C-unset} $SLURMD_NODENAME""#);
    for (mode, expected) in [
        ("ALL", "a b unset n1"),
        ("NONE", "unset unset unset n1"),
        ("A", "a unset unset n1"),
        ("B,C=c", "unset b c n1"),
        ("ALL,C=c", "a b c n1"),
    ] {
        let seen = as_task_and_batch("A=a B=b", &format!("--export={mode}"), "/home/alice/show");
        assert_eq!(seen, [expected; 2], "--export={mode}");
    }
    let odd = r"ODD=$'a=b\n\t\xc3\xa9 \\ end'";
    assert_eq!(as_task_and_batch(odd, "", "printenv ODD"), ["a=b\n\té \\ end"; 2]);
}

fn a_login_environment_is_fetched_when_asked() {
    let _cluster = Cluster::new(1).start();
    append(".profile", "echo welcome; export LOGIN=yes BOTH=login\n");
    let seen = |options| {
        let job = out(&format!(
            "BOTH=job sbatch --parsable {options} --wrap 'echo ${{LOGIN-no}} ${{BOTH-none}} $HOME'"
        ));
        Job::from_id(&job).wait_state("COMPLETED").output()
    };
    assert_eq!(seen(""), "no job /home/alice\n");
    assert_eq!(seen("--export=NONE"), "yes login /home/alice\n");
    assert_eq!(seen("--export=BOTH"), "yes job /home/alice\n");
    assert_eq!(seen("--get-user-env"), "yes job /home/alice\n");
}

const LOWERED: &str = "umask 027; ulimit -S -n 321 -s 4000 -t 500;";
const SHOW_LIMITS: &str = "bash -c 'echo $(umask; ulimit -Sn; ulimit -Ss; ulimit -St)'";

fn limits_and_umask_are_propagated() {
    let _cluster = Cluster::new(1).start();
    assert_eq!(as_task_and_batch(LOWERED, "", SHOW_LIMITS), ["0027 321 4000 500"; 2]);
    for seen in as_task_and_batch(LOWERED, "--propagate=NOFILE", SHOW_LIMITS) {
        assert_matches(&seen, r"^0027 321 \S+ unlimited$");
        assert!(!seen.contains("4000"), "{seen}");
    }
    assert!(as_task_and_batch(LOWERED, "", "env").iter().all(|env| !env.contains("SLURM_RLIMIT")));
}

fn the_site_chooses_which_limits_are_propagated() {
    let _cluster = Cluster::new(1).set("PropagateResourceLimitsExcept", "CPU").start();
    assert_eq!(as_task_and_batch(LOWERED, "", SHOW_LIMITS), ["0027 321 4000 unlimited"; 2]);
}

fn priority_is_propagated_when_the_site_asks() {
    let (own, nicer) = (out("nice"), out("nice -n 5 nice"));
    let cluster = Cluster::new(1).start();
    assert_eq!(as_task_and_batch("nice -n 5", "", "nice"), [own.as_str(); 2]);
    cluster.wait_idle();
    cluster.wipe();
    let _cluster = cluster.set("PropagatePrioProcess", "1").start();
    assert_eq!(as_task_and_batch("nice -n 5", "", "nice"), [nicer.as_str(); 2]);
}

fn an_unusable_directory_falls_back_to_tmp() {
    let _cluster = Cluster::new(1).start();
    assert_eq!(as_task_and_batch("", "-D /usr", "/bin/pwd"), ["/usr"; 2]);
    for (directory, cause) in
        [("/no/such", "No such file or directory"), ("/root", "Permission denied")]
    {
        let message =
            format!("error: couldn't chdir to `{directory}': {cause}: going to /tmp instead");
        let task = run(&format!("srun -D {directory} /bin/pwd")).exits(0);
        assert_eq!(task.stdout, "/tmp\n");
        assert_contains(&task.stderr, &message);
        let job = Job::submit(&format!("-D {directory} -o ~/slurm-%j.out"), "/bin/pwd");
        let output = job.wait_state("COMPLETED").output();
        assert_contains(&output, &message);
        assert!(output.ends_with("\n/tmp\n"), "{output}");
    }
}

fn tmpdir_is_made_or_replaced() {
    let _cluster = Cluster::new(1).start();
    assert_eq!(as_task_and_batch("", "", "printenv TMPDIR"), ["/tmp"; 2]);
    assert_eq!(out("TMPDIR=/tmp/mine srun stat -c '%U %a' /tmp/mine"), "alice 700");
    let refused = run("TMPDIR=/etc/mine srun printenv TMPDIR").exits(0);
    assert_eq!(refused.stdout, "/tmp\n");
    assert_contains(&refused.stderr, "Unable to create TMPDIR [/etc/mine]: Permission denied");
    assert_contains(&refused.stderr, "Setting TMPDIR to /tmp");
}

fn a_job_without_its_login_environment_does_not_run() {
    let is_default = release() >= Release(25, 5);
    let mut cluster = Cluster::new(1);
    if !is_default {
        cluster = cluster.set("SchedulerParameters", "requeue_setup_env_fail,batch_sched_delay=0");
    }
    let cluster = cluster.start();
    append(".profile", "exit 0\n");
    let job = Job::submit("--export=NONE", "touch ran");
    until_eq(|| job.field("Priority"), "0");
    if is_default {
        assert_contains(&job.wait_state("PENDING").field("Reason"), "env_retrieval_failed");
        Job::submit("--export=NONE --no-requeue", "touch ran").wait_state("CANCELLED");
        cluster.wait_idle();
    } else {
        until_contains(|| out("sinfo -h -o %E"), "Job env setup error");
        cluster.wait_no_steps();
    }
    assert!(!exists("ran"));
}

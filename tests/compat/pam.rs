//! UsePAM.

use slurmd_tests::*;

use crate::extern_step::across_restarts;

pub const TESTS: &[Test] = &[
    test!(limits_and_priority_reach_batch_scripts_and_tasks).on(Debian::ALL),
    test!(a_propagated_limit_stays_below_the_sessions),
    test!(each_step_has_one_session_around_its_tasks),
    test!(tasks_get_the_sessions_keyring),
    test!(a_refused_session_runs_nothing),
    test!(a_session_is_closed_after_a_restart_and_a_switch_either_way),
];

const TRACE: &str = "/tmp/trace";

fn with_session(modules: &[&str]) -> Cluster {
    let lines: String = modules.iter().map(|line| format!("session required {line}\n")).collect();
    write("/etc/pam.d/slurm", &format!("auth required pam_permit.so\n{lines}"));
    Cluster::new(1).set("UsePAM", "yes")
}

fn with_traced_session() -> Cluster {
    write(TRACE, "");
    root("chmod 666 /tmp/trace");
    let note = "echo $PAM_TYPE $PAM_USER $PAM_RUSER $PAM_RHOST $(id -u) >>/tmp/trace";
    with_session(&[&format!("pam_exec.so {}", script("/etc/slurm/note", note))])
}

fn limits_and_priority_reach_batch_scripts_and_tasks() {
    let limits = "alice soft nofile 300\nalice hard nofile 400\n@project - msgqueue 12345\n";
    write("/etc/security/limits.conf", &format!("{limits}alice - priority 19\n"));
    with_session(&["pam_limits.so"]).set("PropagateResourceLimits", "NONE").start();
    let show = script("show", "echo $(ulimit -Sn) $(ulimit -Hn) $(ulimit -q) $(nice)");
    let job = Job::submit("", &format!("./{show}; srun ./{show}")).wait_state("COMPLETED");
    assert_eq!(job.output(), "300 400 12345 19\n".repeat(2));
    assert_ne!(sh("srun bash -c 'ulimit -q'").user("bob").out(), "12345");
}

fn a_propagated_limit_stays_below_the_sessions() {
    write("/etc/security/limits.conf", "alice - nofile 400\n");
    with_session(&["pam_limits.so"]).start();
    for (submitted, expected) in [(200, "200"), (500, "400")] {
        assert_eq!(out(&format!("ulimit -Sn {submitted}; srun bash -c 'ulimit -Sn'")), expected);
    }
}

fn each_step_has_one_session_around_its_tasks() {
    let cluster = with_traced_session().set("PrologFlags", "Contain").start();
    let (open, close) = ("open_session alice alice ctl 0\n", "close_session alice alice ctl 0\n");
    Job::submit("-n2", "srun bash -c 'echo task >>/tmp/trace'; await go");
    until_eq(|| read(TRACE), format!("{open}{open}task\ntask\n{close}"));
    write("go", "");
    cluster.wait_idle();
    cluster.wait_no_steps();
    assert_eq!(read(TRACE), format!("{open}{open}task\ntask\n{close}{close}"));
}

fn tasks_get_the_sessions_keyring() {
    if run("keyctl show @s").status != 0 {
        skip("this kernel offers no keyrings");
    }
    with_session(&["pam_keyinit.so force revoke"]).start();
    assert_matches(&out("srun keyctl rdescribe @s"), "^keyring;1001;.*;_ses$");
}

fn a_refused_session_runs_nothing() {
    let cluster = with_session(&["pam_deny.so"]).start();
    run("srun touch ran").fails();
    cluster.wait_idle();
    assert!(!exists("ran"));
}

fn a_session_is_closed_after_a_restart_and_a_switch_either_way() {
    let cluster = with_traced_session().start();
    across_restarts(&cluster, |restart| {
        write(TRACE, "");
        let job = Job::submit("", "echo up; await go$SLURM_JOB_ID");
        job.wait_output("up");
        restart();
        out(&format!("srun --jobid={job} true"));
        let count = |kind| read(TRACE).matches(kind).count();
        until_eq(|| count("close_session"), 1);
        write(&format!("go{job}"), "");
        until_eq(|| (count("open_session"), count("close_session")), (2, 2));
    });
}

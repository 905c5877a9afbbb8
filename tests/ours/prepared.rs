//! What PAM or a plugin sets up holds for everything that acts for the user, and is ended once.

use slurmd_tests::spank::{self, ACTOR, PREPARER, TRACE, misbehave};
use slurmd_tests::trace::*;
use slurmd_tests::*;

const COMPILER: &[Debian] = &[Debian::Trixie];

pub const TESTS: &[Test] = &[
    test!(a_plugin_s_mounts_token_and_variables_reach_every_helper).with(COMPILER),
    test!(a_plugin_s_root_holds_without_proc_or_cgroups_in_sight).with(COMPILER),
    test!(a_plugin_s_private_tmp_holds_the_x11_cookie).on(COMPILER),
    test!(no_descriptor_leads_a_task_out_of_its_mounts),
    test!(a_plugin_s_daemon_outlives_a_quiet_end).with(COMPILER),
    test!(every_task_of_a_killed_step_gets_its_epilog).with(COMPILER),
    test!(plugins_end_after_a_dead_extern_step_without_cgroups).with(COMPILER),
    test!(later_callbacks_have_only_the_step_s_devices).with(COMPILER),
    test!(task_exit_outlasts_kill_wait).with(COMPILER),
    test!(plugins_end_once_after_the_tasks_of_a_dead_stepd).with(COMPILER),
    test!(a_crashed_plugin_s_session_is_closed_and_no_epilog_escapes).with(COMPILER),
];

/// `callback` is the body of what `task_exit` and `exit` run, with their name and the step's number.
fn prepared(cluster: Cluster, argument: &str, callback: &str) -> Cluster {
    spank::build("preparer", PREPARER, "");
    spank::stack(&format!("required /plugins/preparer.so {argument}"));
    root("install -d -m 1777 /var/private");
    script("/opt/callback", callback);
    cluster
}

fn with_session(cluster: Cluster, body: &str) -> Cluster {
    let module = format!("pam_exec.so {}", script("/etc/slurm/session", body));
    write("/etc/pam.d/slurm", &format!("auth required pam_permit.so\nsession required {module}\n"));
    cluster.set("UsePAM", "yes")
}

fn a_plugin_s_mounts_token_and_variables_reach_every_helper() {
    if run("keyctl show @s").status != 0 {
        skip("this kernel offers no keyrings");
    }
    let note = "echo $1 $(keyctl print %user:site-token) >>/tmp/notes";
    script("/opt/note", &format!("[ \"$PREPARED$PAM_TYPE\" ] && {note}"));
    let cluster = prepared(Cluster::new(1), "", "/opt/note $1")
        .set("TaskProlog", script("/opt/before", "/opt/note prolog"))
        .set("TaskEpilog", script("/opt/after", "/opt/note epilog"));
    let cluster = with_session(cluster, "/opt/note $PAM_TYPE").start();
    root("install -m 666 /dev/null /var/private/notes");
    out("srun -o /tmp/out%t sh -c '/opt/note task; echo output'");
    cluster.wait_no_steps();
    let notes = "open_session prolog task epilog task_exit exit close_session";
    assert_eq!(read("/var/private/notes"), notes.replace(' ', " x\n") + " x\n");
    assert_eq!(read("/var/private/out0"), "output\n");
    assert!(!exists("/tmp/out0") && !exists("/tmp/notes"));
}

fn a_plugin_s_root_holds_without_proc_or_cgroups_in_sight() {
    root(
        "mkdir -p /jail/{usr,dev,opt,home/alice}; chown alice /jail/home/alice; cp -d /bin /lib* /jail 2>/dev/null
         for each in usr dev opt; do mount --rbind /$each /jail/$each; done",
    );
    let cluster = prepared(confined(Cluster::new(1), "ConstrainRAMSpace=yes"), "/jail", "true");
    let cluster = cluster.set("TaskEpilog", script("/opt/after", "touch after")).start();
    let srun = spawn("srun -o out%t sh -c 'echo $$; until [ -e go ]; do sleep 0.1; done'");
    let task = until_contains(|| read("/jail/home/alice/out0"), "\n");
    let task = task.trim().parse().expect("a pid");
    assert_contains(&cgroup_of(task, "memory").to_string_lossy(), "step_0");
    assert_eq!(read(format!("/proc/{task}/oom_score_adj")), "0\n");
    write("/jail/home/alice/go", "");
    srun.wait().exits(0);
    assert!(exists("/jail/home/alice/after") && !exists("after") && !exists("out0"));
    cluster.wait_no_steps();
}

fn a_plugin_s_private_tmp_holds_the_x11_cookie() {
    let _x_server = XServer::start();
    let cluster = prepared(Cluster::new(1), "", "true").with_x11().start();
    assert_contains(&out("DISPLAY=:1 srun --x11 xdpyinfo"), XServer::SIZE);
    cluster.wait_no_steps();
    assert_eq!(root("find /tmp /var/private -name '.Xauthority*'"), "");
}

fn no_descriptor_leads_a_task_out_of_its_mounts() {
    write("/tmp/the-host-s", "");
    let _cluster = private_mounts(Cluster::new(1), "").start();
    script("tries", "for n in {3..64}; do srun -D /proc/self/fd/$n/.. ls . tmp; done; echo tried");
    let output = run("salloc ./tries").stdout;
    assert!(output.contains("tried") && !output.contains("the-host-s"), "{output}");
}

fn a_plugin_s_daemon_outlives_a_quiet_end() {
    let callback = "[ $1 = task_exit ] || setsid -f sleep 703 &>/dev/null";
    let cluster = prepared(Cluster::new(1).without_cgroups(), "", callback).start();
    out("srun true");
    cluster.wait_no_steps();
    assert!(!cluster.log("n1").contains("error"), "{}", cluster.log("n1"));
    until_eq(|| processes("sleep 703").len(), 1);
}

fn every_task_of_a_killed_step_gets_its_epilog() {
    let epilog = script("/opt/after", "echo $SLURM_PROCID >>after");
    let cluster = prepared(Cluster::new(1), "", "true").set("TaskEpilog", epilog).start();
    let srun = spawn("srun -O -n24 sh -c 'echo up; exec sleep 700'");
    until_eq(|| srun.stdout().lines().count(), 24);
    out("scancel -s KILL 1.0");
    cluster.wait_no_steps();
    assert_eq!(read("after").lines().count(), 24);
}

fn plugins_end_after_a_dead_extern_step_without_cgroups() {
    let cluster = prepared(Cluster::new(1).without_cgroups(), "", &format!("echo $* >>{TRACE}"));
    let cluster = cluster.set("PrologFlags", "Contain").set("UnkillableStepTimeout", "600").start();
    out("salloc --no-shell");
    until_eq(|| processes("sleep 100000000").len(), 1);
    kill(stepd_of("1.extern"), Signal::KILL);
    until_contains(|| cluster.log("n1"), "goes on under a new slurmstepd");
    out("scancel 1");
    cluster.wait_idle();
    assert_eq!((read(TRACE).as_str(), processes("sleep 100000000")), ("exit -4\n", vec![]));
}

fn later_callbacks_have_only_the_step_s_devices() {
    root("mknod -m 666 /dev/card0 c 1 5; mknod -m 666 /dev/card1 c 1 7");
    write("/etc/slurm/gres.conf", "Name=gpu File=/dev/card[0-1]\n");
    let opens = format!("for n in 0 1; do true </dev/card$n && echo $1 $n; done >>{TRACE}; true");
    let cluster = confined(Cluster::new(1), "ConstrainDevices=yes").node_keys("CPUs=2 Gres=gpu:2");
    let cluster = prepared(cluster, "", &opens).set("GresTypes", "gpu").start();
    out("srun --gres=gpu:1 true");
    cluster.wait_no_steps();
    assert_eq!(read(TRACE), "task_exit 0\nexit 0\n");
    until_eq(job_cgroups, Vec::<String>::new());
}

fn task_exit_outlasts_kill_wait() {
    let save = format!("[ $1 = exit ] || {{ sleep 6; echo saved; }} >>{TRACE}");
    let cluster = prepared(Cluster::new(1), "", &save).set("KillWait", "1").start();
    let job = Job::submit("", "trap '' TERM; echo up; exec sleep 700");
    job.wait_output("up");
    out(&format!("scancel {job}"));
    cluster.wait_idle();
    assert_eq!(read(TRACE), "saved\n");
}

/// The extern step's plugins must last as long as the job, which goes on.
fn plugins_end_once_after_the_tasks_of_a_dead_stepd() {
    let note = format!("echo $1 $2 $(pgrep -cfx 'sleep 700') >>{TRACE}");
    let cluster = prepared(Cluster::new(1), "", &note).set("PrologFlags", "Contain").start();
    let job = Job::submit("", "exec sleep 700");
    until_eq(|| processes("sleep 700").len(), 1);
    kill(stepd_of(&format!("{job}.extern")), Signal::KILL);
    until_contains(|| cluster.log("n1"), "goes on under a new slurmstepd");
    assert_eq!(out(&format!("srun --jobid={job} --overlap echo next")), "next");
    until_eq(|| read(TRACE), "task_exit 0 1\nexit 0 1\n");
    kill(stepd_of(&format!("{job}.batch")), Signal::KILL);
    cluster.wait_idle();
    assert_eq!(read(TRACE), "task_exit 0 1\nexit 0 1\ntask_exit -5 0\nexit -5 0\nexit -4 0\n");
    cluster.wait_no_steps();
}

fn a_crashed_plugin_s_session_is_closed_and_no_epilog_escapes() {
    spank::build("actor", ACTOR, "");
    spank::stack("required /plugins/actor.so");
    misbehave("step:task_exit", "abort");
    let cluster = with_session(Cluster::new(1), &format!("echo $PAM_TYPE >>{TRACE}")).start();
    script("after", &format!("echo epilog >>{TRACE}"));
    let said = run("srun -n2 --task-epilog=$PWD/after true").exits(0).stderr;
    assert_contains(&said, "cannot run the task epilog");
    cluster.wait_no_steps();
    assert_eq!(read(TRACE), "open_session\nepilog\nclose_session\n");
}

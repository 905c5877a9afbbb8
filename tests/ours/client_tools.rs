//! sattach and X11, where we promise more than stock.

use slurmd_tests::trace::stepd_of;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(a_stopped_or_dead_sattach_holds_up_nothing),
    test!(sattach_hears_of_tasks_that_ended_before_it_came),
    test!(a_display_outlives_its_stepd_and_no_argument_shows_its_cookie),
];

fn a_stopped_or_dead_sattach_holds_up_nothing() {
    let cluster = Cluster::new(1).start();
    let task = "echo up; await go; seq 2000000; await end; exec yes";
    let srun = spawn(&format!("srun sh -c '{task}' | grep --line-buffered -x 'up\\|2000000'"));
    until_eq(|| srun.stdout(), "up\n");
    let [paused, stopped, dead] = [(); 3].map(|()| spawn("exec sattach 1.0"));
    for (client, signal) in
        [(&paused, Signal::STOP), (&stopped, Signal::STOP), (&dead, Signal::KILL)]
    {
        until_eq(|| client.stdout(), "up\n");
        kill(client.pid(), signal);
    }
    write("go", "");
    until_contains(|| srun.stdout(), "2000000");
    kill(paused.pid(), Signal::CONT);
    until_contains(|| paused.stderr(), "output was skipped");
    write("end", "");
    until_contains(|| paused.stdout(), "\ny\n");
    out("scancel 1");
    paused.wait();
    cluster.wait_no_steps();
    cluster.wait_idle();
    kill(stopped.pid(), Signal::CONT);
    assert!(stopped.wait().stdout.starts_with("up\n1\n2\n"));
}

fn sattach_hears_of_tasks_that_ended_before_it_came() {
    let _cluster = Cluster::new(1).start();
    let srun = spawn("srun -n2 -W0 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; echo up; await go'");
    until_contains(|| srun.stderr(), "exit code 3");
    let client = spawn("sattach 1.0");
    until_eq(|| client.stdout(), "up\n");
    assert_eq!(sh("sattach 1.0").user("bob").run().stderr, "sattach: Node n1: no tasks running\n");
    write("go", "");
    client.wait().exits(3);
}

/// CVE-2020-27746.
fn a_display_outlives_its_stepd_and_no_argument_shows_its_cookie() {
    let x_server = XServer::start();
    root("mv /usr/bin/xauth /usr/bin/xauth.real; install -m666 /dev/null /tmp/calls");
    let spy = r#"echo "$(id -un) $* $(env)" >>/tmp/calls
        [[ -e /tmp/broken && $* = *source* ]] && exit 1; exec /usr/bin/xauth.real "$@""#;
    script("/usr/bin/xauth", spy);
    let cluster = Cluster::new(1).with_x11().set("SlurmdDebug", "debug5").start();
    let mut salloc = spawn("DISPLAY=:1 salloc --x11 bash");
    let show = "srun sh -c 'echo $DISPLAY $XAUTHORITY'\n";
    salloc.send(show);
    let first = until_contains(|| salloc.stdout(), "\n");
    let (display, file) = first.trim().split_once(' ').expect("two variables");
    kill(stepd_of("1.extern"), Signal::KILL);
    until_eq(|| cluster.log("n1").matches("X11 forwarding established").count(), 2);
    assert!(x_server.admits(display, file));
    salloc.send(show);
    assert_eq!(salloc.wait().exits(0).stdout, first.repeat(2));
    cluster.wait_no_steps();
    assert!(!exists(file));
    assert_contains(&read("/tmp/calls"), &format!("alice -q -f {file} source -"));
    assert!(!(read("/tmp/calls") + &cluster.log("n1")).contains(XServer::COOKIE));

    write("/tmp/broken", "");
    let failed = run("DISPLAY=:1 srun --x11 printenv DISPLAY").exits(0);
    assert_eq!(failed.stdout, "SLURM_X11_SETUP_FAILED\n");
    assert_contains(&failed.stderr, "X11 is not forwarded");
    cluster.wait_idle();
    assert_eq!(out("find /tmp -name '.Xauthority*'"), "");
}

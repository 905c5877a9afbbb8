//! A file that is missing or slow for a while. What needs it fails closed, and is tried again.

use std::net::TcpListener;

use slurmd_tests::machine::{ALLOWED_CPUS, Pair};
use slurmd_tests::observe::*;
use slurmd_tests::spank::{self, ACTOR, misbehave};
use slurmd_tests::*;

const COMPILER: &[Debian] = &[Debian::Trixie];

pub const TESTS: &[Test] = &[
    test!(slurm_conf_and_its_include_are_awaited),
    test!(a_reconfigure_that_lacked_a_file_is_tried_again),
    test!(a_refused_configuration_leaves_the_cpus),
    test!(no_job_runs_without_a_required_plugin).with(COMPILER),
    test!(an_optional_plugin_is_used_once_it_is_there).with(COMPILER),
    test!(a_plugin_that_was_slow_keeps_its_job_prolog).with(COMPILER),
];

const STACK: &str = "/etc/slurm/stack.conf";

fn slurm_conf_and_its_include_are_awaited() {
    let cluster = Cluster::new(1).set("DebugFlags", "NO_CONF_HASH");
    cluster.start_controller();
    let daemon = format!("n1 -f {OWN_CONF}");
    let _slurmd = sh(&format!("exec slurmd -D -N {daemon}")).user("root").spawn();
    until_awaited(&daemon, "configuration", OWN_CONF);
    root(&format!("echo Include /late/site.conf >draft; mv draft {OWN_CONF}"));
    until_awaited(&daemon, "configuration", "/late/site.conf");
    root(&format!("mkdir draft; cp {CONF} draft/site.conf; mv draft /late"));
    cluster.wait_idle();
    until_not_awaited(&daemon, "configuration");
    assert_eq!(out("srun echo fine"), "fine");
}

fn a_reconfigure_that_lacked_a_file_is_tried_again() {
    let cluster = Cluster::new(1).start_with_own("");
    append(OWN_CONF, "Include /late/site.conf\n");
    kill(cluster.pid("n1"), Signal::HUP);
    until_awaited("n1", "configuration", "/late/site.conf");
    assert_eq!(out("srun echo old"), "old");
    let hook = script("/opt/new", "echo print new");
    root(&format!("mkdir draft; echo TaskProlog={hook} >draft/site.conf; mv draft /late"));
    until_not_awaited("n1", "configuration");
    until_eq(|| out("srun true"), "new");
}

fn a_refused_configuration_leaves_the_cpus() {
    let cluster = Pair::Cores.cluster().set("TaskPlugin", "task/none").start_with_own("");
    let _taken = TcpListener::bind("0.0.0.0:17100").expect("take a port");
    write(OWN_CONF, &read(OWN_CONF).replace("Port=[17001-17001]", "Port=17100 CpuSpecList=1"));
    let slurmd = ALLOWED_CPUS.replace("self", &cluster.pid("n1").to_string());
    let cpus = || out(&format!("{slurmd}; srun {ALLOWED_CPUS}"));
    let before = cpus();
    kill(cluster.pid("n1"), Signal::HUP);
    until_awaited("n1", "configuration", "17100");
    assert_eq!(cpus(), before);
}

/// The node has a stack of its own. `/plugins/actor.so` logs each `job_prolog`.
fn with_stack(source: &str, lines: &str) -> Cluster {
    spank::build("actor", source, "");
    misbehave("script:job_prolog", "0");
    write(STACK, lines);
    Cluster::new(1).auto_resuming().start_with_own(&format!("PlugStackConfig={STACK}"))
}

/// Whether the plugin's `job_prolog` came before the job, which must complete.
fn had_prolog(cluster: &Cluster, job: Job) -> bool {
    job.wait_state("COMPLETED");
    cluster.wait_no_steps();
    cluster.log("n1").contains(&format!("[{job}.prolog] acting in script:job_prolog"))
}

fn no_job_runs_without_a_required_plugin() {
    let cluster = with_stack(ACTOR, "");
    write(STACK, "required /plugins/late.so\n");
    let job = Job::submit("", "touch ran").wait_requeued();
    cluster.wait_drain("n1", "Required SPANK plugin");
    until_awaited("n1", "repair", "late.so");
    assert!(!exists("ran"));
    root("mv /plugins/actor.so /plugins/late.so");
    cluster.wait_idle();
    assert!(had_prolog(&cluster, job.hurry()));
}

fn an_optional_plugin_is_used_once_it_is_there() {
    let cluster = with_stack(ACTOR, "optional /plugins/late.so\n");
    assert!(!had_prolog(&cluster, Job::submit("", "true")));
    root("mv /plugins/actor.so /plugins/late.so");
    assert!(had_prolog(&cluster, Job::submit("", "true")));
}

fn a_plugin_that_was_slow_keeps_its_job_prolog() {
    const SLOW_TO_LOAD: &str = r#"
        __attribute__((constructor)) static void load(void) {
            FILE *file = fopen("/run/slow", "r+");
            if (file && fprintf(file, "%d\n", getpid()) && !fclose(file))
                for (;;) pause();
        }"#;
    let cluster = with_stack(&format!("{ACTOR}{SLOW_TO_LOAD}"), "required /plugins/actor.so\n");
    root("touch /run/slow /plugins/actor.so");
    kill(cluster.pid("n1"), Signal::HUP);
    let trial = until_contains(|| read("/run/slow"), "\n").trim().parse().expect("a pid");
    root("rm /run/slow");
    until("slurmd gives the trial up", || Process::get(trial).is_none());
    assert!(had_prolog(&cluster, Job::submit("", "true")));
}

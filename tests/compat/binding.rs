//! task/affinity and core specialisation, on a made-up machine whose two CPUs are the host's first two.

use slurmd_tests::machine::{ALLOWED_CPUS, Pair};
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(tasks_get_the_cpus_that_they_ask_for).on(Debian::ALL),
    test!(tasks_are_told_how_they_were_bound).on(Debian::ALL),
    test!(memory_policies_are_set_or_fail_the_task).on(Debian::ALL),
    test!(scripts_and_shells_get_their_jobs_cpus).on(Debian::ALL),
    test!(a_nested_step_is_bound_inside_its_allocation).on(Debian::ALL),
    test!(threads_of_one_core_follow_hints).on(Debian::ALL),
    test!(a_line_that_disagrees_with_the_hardware_registers_as_in_stock).on(Debian::ALL),
    test!(numa_nodes_and_caches_can_count_as_sockets).on(Debian::ALL),
    test!(reserved_cores_hold_the_daemon_and_no_job).on(Debian::ALL),
];

/// Each task's CPUs, by rank.
#[track_caller]
fn cpus(options: &str) -> String {
    let lines = out(&format!("srun -l {options} {ALLOWED_CPUS}"));
    let cpus = sorted_lines(&lines).into_iter().map(|line| line[3..].to_owned());
    cpus.collect::<Vec<_>>().join(" ")
}

/// The verbose lines of a step, sorted, with `PID` for each task's own pid.
#[track_caller]
fn verbose(options: &str) -> Vec<String> {
    let step = run(&format!("srun {options} sh -c 'echo $$'")).exits(0);
    let said = step
        .stdout
        .lines()
        .fold(step.stderr, |said, pid| said.replace(&format!("[{pid}]"), "[PID]"));
    let mut lines: Vec<_> =
        said.lines().filter(|line| line.contains("-bind")).map(String::from).collect();
    lines.sort();
    lines
}

fn tasks_get_the_cpus_that_they_ask_for() {
    let _cluster = Pair::Cores.cluster().start();
    for (options, expected) in [
        ("-n2", "0 1"),
        ("-n1 -c2", "0-1"),
        ("-n1 --cpu-bind=none", "0"),
        ("-n2 --cpu-bind=cores", "0 1"),
        ("-n2 --cpu-bind=sockets", "0-1 0-1"),
        ("-n2 --cpu-bind=ldoms", "0-1 0-1"),
        ("-n2 --cpu-bind=map_cpu:1,0", "1 0"),
        ("-n2 --cpu-bind=map_cpu:1", "1 1"),
        ("-n2 --cpu-bind=mask_cpu:0x3,0x2", "0-1 1"),
        ("-n2 --cpu-bind=rank_ldom", "0-1 0-1"),
        ("-n3 --overcommit --cpu-bind=cores", "0 0 0"),
    ] {
        assert_eq!(cpus(options), expected, "{options}");
    }
    let refused = run("srun -n1 --cpu-bind=map_ldom:0 true").fails();
    assert_contains(&refused.stderr, "Entire node must be allocated for map_ldom,one_thread");
    assert_contains(&refused.stderr, "Unable to satisfy cpu bind request");
}

fn tasks_are_told_how_they_were_bound() {
    let _cluster = Pair::Cores.cluster().start();
    let told =
        |options| out(&format!("srun {options} env | grep ^SLURM_CPU_BIND | LC_ALL=C sort -u"));
    assert_eq!(
        told("-n2"),
        "SLURM_CPU_BIND=quiet,mask_cpu:0x1,0x2\nSLURM_CPU_BIND_LIST=0x1,0x2\n\
         SLURM_CPU_BIND_TYPE=mask_cpu:\nSLURM_CPU_BIND_VERBOSE=quiet"
    );
    assert_contains(&told("-n2 --cpu-bind=mask_cpu:0x02,0"), "SLURM_CPU_BIND=quiet,mask_cpu:2,3\n");
    assert_eq!(
        verbose("-n2 --cpu-bind=verbose,map_cpu:1,0"),
        [
            "cpu-bind=MAP  - n1, task  0  0 [PID]: mask 0x2 set",
            "cpu-bind=MAP  - n1, task  1  1 [PID]: mask 0x1 set",
        ]
    );
    let inherited = out(
        "awk '/^Cpus_allowed:/ {gsub(\",\", \"\"); sub(/^0+/, \"\", $2); print $2}' /proc/self/status",
    );
    let mask = if release() >= Release(23, 2) { inherited.as_str() } else { "0" };
    assert_eq!(
        verbose("-n1 -c2 --cpu-bind=verbose,none"),
        [format!("cpu-bind=NONE - n1, task  0  0 [PID]: mask 0x{mask}")]
    );
}

fn memory_policies_are_set_or_fail_the_task() {
    if !exists("/proc/self/numa_maps") {
        skip("this kernel has no NUMA");
    }
    let _cluster = Pair::Cores.cluster().start();
    let policy = |form| {
        out(&format!("srun --mem-bind={form} awk 'NR == 1 {{print $2}}' /proc/self/numa_maps"))
    };
    for form in ["local", "rank", "map_mem:0", "mask_mem:0x1"] {
        assert_eq!(policy(form), "bind:0", "{form}");
    }
    assert_eq!([policy("prefer,map_mem:0"), policy("none")], ["prefer:0", "default"]);
    assert_eq!(out("srun --mem-bind=prefer,local printenv SLURM_MEM_BIND"), "quiet,prefer,local");
    assert_eq!(
        verbose("--mem-bind=verbose,local"),
        ["mem-bind=LOC - ctl, task  0  0 [PID]: mask 0x1 set"]
    );
    let failed = run("srun --mem-bind=map_mem:5 true").exits(1);
    let reason = "NUMA node 5 does not exist; cannot bind local task 0 to it (--mem-bind=map_mem)";
    assert_contains(&failed.stderr, reason);
}

fn scripts_and_shells_get_their_jobs_cpus() {
    let _cluster = Pair::Cores
        .cluster()
        .set("TaskPluginParam", "verbose")
        .set("LaunchParameters", "use_interactive_step")
        .set("InteractiveStepOptions", "\"--interactive --preserve-env sh shell\"")
        .start();
    Job::submit("-n1", "echo up; await go").wait_output("up");
    let job = Job::submit("-n1", &format!("{ALLOWED_CPUS}; env | grep CPU_BIND; true"));
    let output = job.wait_state("COMPLETED").output();
    assert_matches(&output, r"^cpu-bind=MASK - n1, task  0  0 \[\d+\]: mask 0x2 set\n1\n$");

    write("shell", &format!("echo \"<$({ALLOWED_CPUS})>\""));
    let expected = if release() >= Release(25, 11) { out(ALLOWED_CPUS) } else { "1".into() };
    let mut terminal = Terminal::open(sh("salloc -Q -n1"), 24, 80);
    terminal.wait_for(&format!("<{expected}>"));
    assert_eq!(terminal.wait(), 0);
}

fn a_nested_step_is_bound_inside_its_allocation() {
    let _cluster = Pair::Sockets.cluster().start();
    let inner = format!("srun --overlap -n2 --cpu-bind=map_cpu:1 {ALLOWED_CPUS}");
    assert_eq!(out(&format!("srun -n2 {inner}")), "1\n1\n1\n1");

    Job::submit("-n1", "echo up; await go").wait_output("up");
    assert_eq!(out(&format!("srun -n1 srun --overlap {ALLOWED_CPUS}")), "1");
    let refusal = "CPU binding outside of job step allocation, allocated CPUs are: 0x2.";
    for outside in ["mask_cpu:0x1", "mask_cpu:0x3", "map_cpu:0"] {
        let nested = run(&format!("srun -n1 srun --overlap --cpu-bind={outside} true")).fails();
        assert_contains(&nested.stderr, refusal);
    }
    // The outer step's mask is inherited, and does not fit a job that got other CPUs.
    let inherited = run("SLURM_CPU_BIND=quiet,mask_cpu:0x1 srun -n1 true").fails();
    assert_contains(&inherited.stderr, refusal);
}

fn threads_of_one_core_follow_hints() {
    let _cluster = Pair::Threads.cluster().start();
    for (options, expected) in [
        ("-n1", "0-1"),
        ("-n2", "0 1"),
        ("-n1 --hint=nomultithread", "0"),
        ("-n1 --threads-per-core=1", "0"),
        ("-n1 --cpu-bind=threads", "0"),
        ("-n1 --cpu-bind=cores", "0-1"),
    ] {
        assert_eq!(cpus(options), expected, "{options}");
    }
}

fn shape(cluster: &Cluster) -> String {
    ["Sockets", "CoresPerSocket", "ThreadsPerCore"].map(|key| cluster.field("n1", key)).join(":")
}

fn a_line_that_disagrees_with_the_hardware_registers_as_in_stock() {
    // Two sockets of one core, configured as one core of two threads.
    let cluster = Pair::Sockets.cluster().node_keys(Pair::Threads.keys()).start();
    assert_contains(&cluster.log("n1"), "Node configuration differs from hardware");
    assert_eq!(shape(&cluster), "1:1:2");
    assert_eq!(cpus("-n2"), "0 1");
    let by_hardware = release() >= Release(23, 11);
    assert_eq!(cpus("-n1 --cpu-bind=cores"), if by_hardware { "0" } else { "0-1" });
    cluster.wipe();

    // More CPUs than there are wrap around, if the site insists on them.
    let cluster =
        cluster.node_keys("CPUs=4 Sockets=4").set("SlurmdParameters", "config_overrides").start();
    if by_hardware {
        assert_eq!(cpus("-n1 -c4"), "0-1");
    } else {
        assert_contains(&run("srun -n1 -c4 true").fails().stderr, "Unable to layout tasks");
    }
    assert_eq!(cpus("-n1 -c3 --cpu-bind=map_cpu:1"), "1");
    cluster.wipe();

    let cluster = cluster.unset("SlurmdParameters");
    cluster.start_controller();
    cluster.start_node("n1", "");
    until_eq(|| cluster.state("n1"), "inval");
}

fn numa_nodes_and_caches_can_count_as_sockets() {
    let mut cluster = Pair::Dies.cluster();
    for parameter in ["", "numa_node_as_socket", "l3cache_as_socket"] {
        root("rm -f /var/log/slurm/n1.*");
        cluster = cluster.set("SlurmdParameters", &format!("config_overrides,{parameter}")).start();
        let is_split = !parameter.is_empty();
        assert_eq!(cluster.log("n1").contains("SocketsPerBoard=1:2(hw)"), is_split, "{parameter}");
        let expected = if is_split && release() >= Release(23, 11) { "0 1" } else { "0-1 0-1" };
        assert_eq!(cpus("-n2 --cpu-bind=sockets"), expected, "{parameter}");
        assert_eq!(cpus("-n2 --cpu-bind=map_ldom:1,0"), "1 0");
        cluster.wipe();
    }
}

fn reserved_cores_hold_the_daemon_and_no_job() {
    let mut cluster = Pair::Cores.cluster().set("AllowSpecResourcesUsage", "YES");
    for (key, parameter, reserved, daemon, job) in [
        ("CoreSpecCount=1", "none", "1", "1", "0"),
        ("CpuSpecList=0", "SlurmdOffSpec", "0", "1", "1"),
    ] {
        let keys = format!("{} {key}", Pair::Cores.keys());
        cluster = cluster.node_keys(&keys).set("TaskPluginParam", parameter).start();
        assert_eq!(cluster.field("n1", "CPUSpecList"), reserved);
        let status = format!("/proc/{}/status", cluster.pid("n1"));
        until_eq(|| out(&ALLOWED_CPUS.replace("/proc/self/status", &status)), daemon);
        assert_eq!(cpus("-n1 --cpu-bind=cores"), job);
        assert_eq!(cpus("-n2 --core-spec=0 --cpu-bind=cores"), "0 1");
        cluster.wipe();
    }
}

//! Where a job's cgroups are, what they hold it to, and that they go with it.

use std::path::{Path, PathBuf};

use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(paths_are_those_that_tools_read).on(Debian::ALL),
    test!(a_task_cannot_leave_its_cores),
    test!(memory_limits_follow_cgroup_conf).on(Debian::ALL),
    test!(only_granted_devices_open),
    test!(suspend_freezes),
    test!(a_signal_reaches_children_only_if_asked),
    test!(steps_come_and_go_in_one_job_at_once),
    test!(a_daemon_dies_with_its_job_and_no_other),
    test!(slurmd_is_held_to_its_reservation),
    test!(what_slurmd_s_cgroup_forbids_is_reserved).on(&[Debian::Testing]),
    test!(limits_outlive_slurmd),
    test!(a_job_from_stock_keeps_its_cgroup).on(Debian::ALL),
];

const EVERYTHING: &str = "ConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainDevices=yes";
const MIB: u64 = 1 << 20;

/// Runs until the file `go` exists. Returns the job and its shell's pid.
pub fn held_job(options: &str, afterwards: &str) -> (Job, i32) {
    let job = Job::submit(options, &format!("echo $$ >pid$SLURM_JOB_ID; await go; {afterwards}"));
    (job, pid_in(&format!("pid{job}")))
}

pub fn pid_in(file: &str) -> i32 {
    until_contains(|| read(file), "\n").trim().parse().expect("a pid")
}

fn job_group(pid: i32, controller: &str) -> PathBuf {
    let group = cgroup_of(pid, controller);
    let is_step = |path: &&Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"step_"))
    };
    group.ancestors().find(is_step).and_then(Path::parent).expect("a step's cgroup").to_owned()
}

fn number(file: PathBuf) -> u64 {
    read(&file).trim().parse().unwrap_or_else(|_| panic!("no number in {}", file.display()))
}

fn memory_limit(group: &Path) -> u64 {
    let v1 = cgroup_version() == CgroupVersion::V1;
    number(group.join(if v1 { "memory.limit_in_bytes" } else { "memory.max" })) / MIB
}

fn paths_are_those_that_tools_read() {
    let cluster = confined(Cluster::new(1), EVERYTHING);
    let _cluster = cluster.set("JobAcctGatherType", "jobacct_gather/cgroup").start();
    let task = "echo \\$\\$ >task\\$SLURM_PROCID; await go";
    let job = Job::submit("-n2", &format!("echo $$ >shell; srun bash -c \"{task}\""));
    for (file, step, task) in [("shell", "step_batch", "task_0"), ("task1", "step_0", "task_1")] {
        let pid = pid_in(file);
        if cgroup_version() == CgroupVersion::V2 {
            let name =
                if release() >= Release(26, 5) { job.field("SLUID") } else { format!("job_{job}") };
            let path = format!("system.slice/n1_slurmstepd.scope/{name}/{step}/user/{task}");
            assert_eq!(cgroup_of(pid, ""), Path::new("/sys/fs/cgroup").join(path));
            continue;
        }
        for controller in ["freezer", "cpuset", "memory", "devices", "cpuacct"] {
            let flat =
                controller == "freezer" || controller == "cpuset" && release() < Release(24, 11);
            let task = if flat { "" } else { task };
            let path =
                format!("/sys/fs/cgroup/{controller}/slurm_n1/uid_1001/job_{job}/{step}/{task}");
            assert_eq!(cgroup_of(pid, controller), Path::new(&path));
        }
    }
    write("go", "");
    job.wait_state("COMPLETED");
    until_eq(job_cgroups, [""; 0]);
}

fn a_task_cannot_leave_its_cores() {
    if out("lscpu -p=core | grep -v '^#' | sort -u | wc -l") == "1" {
        skip("needs two cores");
    }
    let _cluster = confined(Cluster::new(1), "ConstrainCores=yes").start();
    let widest = "taskset -c 0-$(($(nproc --all) - 1)) grep Cpus_allowed_list /proc/self/status";
    let whole_job = out(&format!("salloc -Q -n2 srun -n1 -c2 {widest}"));
    let one_step = out(&format!("salloc -Q -n2 srun -n1 --exact {widest}"));
    assert_matches(&one_step, r"^Cpus_allowed_list:\s+\d+$");
    assert_matches(&whole_job, r"^Cpus_allowed_list:\s+\d+[-,]\d+$");
}

fn memory_limits_follow_cgroup_conf() {
    let conf = "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\nAllowedRAMSpace=150\n\
        AllowedSwapSpace=25\nMinRAMSpace=64\nMemorySwappiness=7";
    let _cluster = confined(Cluster::new(1), conf).start();
    let job = Job::submit("--mem=400", "srun --mem=40 bash -c 'echo $$ >task; await go'");
    let pid = pid_in("task");
    let step = cgroup_of(pid, "memory").parent().expect("a task's cgroup").to_owned();
    for (group, hard, soft, swap) in [(job_group(pid, "memory"), 600, 400, 100), (step, 64, 64, 10)]
    {
        let mib = |file| number(group.join(file)) / MIB;
        assert_eq!(memory_limit(&group), hard);
        if cgroup_version() == CgroupVersion::V1 {
            // Recent kernels forget the soft limit.
            let forgotten = i64::MAX.cast_unsigned() / MIB;
            assert!([soft, forgotten].contains(&mib("memory.soft_limit_in_bytes")));
            assert_eq!(mib("memory.memsw.limit_in_bytes"), hard + swap);
        } else {
            assert_eq!([mib("memory.high"), mib("memory.swap.max")], [soft, swap]);
        }
    }
    if cgroup_version() == CgroupVersion::V1 {
        assert_eq!(number(job_group(pid, "memory").join("memory.swappiness")), 7);
    }
    write("go", "");
    job.wait_state("COMPLETED");
}

fn only_granted_devices_open() {
    // The numbers of /dev/zero and /dev/full.
    root("mknod -m 666 /dev/card0 c 1 5; mknod -m 666 /dev/card1 c 1 7");
    write("/etc/slurm/gres.conf", "Name=gpu File=/dev/card[0-1]\n");
    let cluster = confined(Cluster::new(1), "ConstrainDevices=yes").node_keys("CPUs=2 Gres=gpu:2");
    let _cluster = cluster.set("GresTypes", "gpu").start();
    script("probe", "echo opens: $(for n in 0 1; do head -c0 /dev/card$n 2>&- && echo $n; done)");
    assert_eq!(out("srun probe"), "opens:");
    assert_eq!(out("srun --gres=gpu:2 probe"), "opens: 0 1");
    assert_eq!(out("salloc -Q --gres=gpu:2 srun --gres=gpu:1 probe"), "opens: 0");
    let per_task = out("srun -l -n2 --gpus-per-task=1 probe");
    assert_eq!(sorted_lines(&per_task), ["0: opens: 0", "1: opens: 1"]);
    held_job("--gres=gpu:1", "");
    assert_eq!(out("srun --gres=gpu:1 probe"), "opens: 1");
}

fn suspend_freezes() {
    let cluster = confined(Cluster::new(1), "").start();
    let (job, pid) = held_job("", "");
    let (file, frozen, thawed) = match cgroup_version() {
        CgroupVersion::V1 => ("freezer.state", "FROZEN", "THAWED"),
        CgroupVersion::V2 => ("cgroup.events", "frozen 1", "frozen 0"),
    };
    let state = cgroup_of(pid, "freezer").join(file);
    for (verb, expected) in [("suspend", frozen), ("resume", thawed), ("suspend", frozen)] {
        root(&format!("scontrol {verb} {job}"));
        until_contains(|| read(&state), expected);
    }
    out(&format!("scancel {job}"));
    until_eq(|| Process::get(pid), None);
    cluster.wait_idle();
    until_eq(job_cgroups, [""; 0]);
}

fn a_signal_reaches_children_only_if_asked() {
    needs_release(Release(23, 11)..);
    script("child", "trap 'echo child' USR1; touch ready; await told; sleep 0.5");
    script("task", "trap 'echo task; touch told' USR1; ./child & until wait; do :; done");
    for (setting, expected) in [("no", &["task"][..]), ("yes", &["child", "task"])] {
        let conf = format!("SignalChildrenProcesses={setting}");
        let cluster = confined(Cluster::new(1), &conf).start();
        let job = Job::submit("", "srun task");
        until("the child is ready", || exists("ready"));
        out(&format!("scancel --signal=USR1 {job}.0"));
        let output = job.wait_state("COMPLETED").output();
        let told: Vec<_> =
            sorted_lines(&output).into_iter().filter(|line| !line.contains(' ')).collect();
        assert_eq!(told, expected);
        out("rm ready told");
        cluster.wipe();
    }
}

fn steps_come_and_go_in_one_job_at_once() {
    let _cluster = confined(Cluster::new(1), EVERYTHING).start();
    // With no batch step, the job's cgroup is made and removed again and again.
    let step = "srun -Q --overlap -n1 grep -c step_ /proc/self/cgroup";
    let counts = out(&format!("salloc -Q sh -c 'seq 24 | xargs -P3 -I@ {step}'"));
    let each = if cgroup_version() == CgroupVersion::V1 { "4" } else { "1" };
    assert_eq!(sorted_lines(&counts), [each; 24]);
    until_eq(job_cgroups, [""; 0]);
}

fn a_daemon_dies_with_its_job_and_no_other() {
    let _cluster = confined(Cluster::new(1), "").start();
    let body = |seconds| format!("(setsid sleep {seconds} &>/dev/null &); await go");
    let jobs = [501, 502].map(|seconds| Job::submit("", &body(seconds)));
    until_eq(|| [processes("sleep 501").len(), processes("sleep 502").len()], [1, 1]);
    out(&format!("scancel {}", jobs[0]));
    until_eq(|| processes("sleep 501"), []);
    assert_eq!(processes("sleep 502").len(), 1);
    write("go", "");
    until_eq(|| processes("sleep 502"), []);
}

fn slurmd_is_held_to_its_reservation() {
    if out("nproc --all") != "2" || out("lscpu -p=core | grep -v '^#' | sort -u | wc -l") != "2" {
        skip("needs a machine of exactly two cores");
    }
    let cluster = confined(Cluster::new(1), EVERYTHING);
    let cluster =
        cluster.node_keys("CPUs=2 CoresPerSocket=2 CpuSpecList=1 MemSpecLimit=500").start();
    let slurmd = cluster.pid("n1");
    until_contains(|| read(format!("/proc/{slurmd}/status")), "Cpus_allowed_list:\t1\n");
    assert_eq!(memory_limit(&cgroup_of(slurmd, "memory")), 500);
    assert_eq!(out("srun grep Cpus_allowed_list /proc/self/status"), "Cpus_allowed_list:\t0");
}

fn what_slurmd_s_cgroup_forbids_is_reserved() {
    if out("nproc --all") != "2" || out("lscpu -p=core | grep -v '^#' | sort -u | wc -l") != "2" {
        skip("needs a machine of exactly two cores");
    }
    let cluster = confined(Cluster::new(1), EVERYTHING)
        .node_keys("CPUs=2 CoresPerSocket=2")
        .set("TaskPluginParam", "SlurmdSpecOverride");
    let v1 = cgroup_version() == CgroupVersion::V1;
    let top = |controller| format!("/sys/fs/cgroup/{}", if v1 { controller } else { "" });
    write(&format!("{}/cpuset.cpus", top("cpuset")), "0");
    let limit = if v1 { "memory.limit_in_bytes" } else { "memory.max" };
    write(&format!("{}/{limit}", top("memory")), &(3000 * MIB).to_string());
    let cluster = cluster.start();
    let reserved = || ["CPUSpecList", "MemSpecLimit"].map(|key| cluster.field("n1", key));
    assert_eq!(reserved(), ["1", "1000"]);
    assert_eq!(
        out("srun --exclusive grep Cpus_allowed_list /proc/self/status"),
        "Cpus_allowed_list:\t0"
    );
}

/// A step that starts after `change` must share the cgroup of the job from before.
fn job_outlives(cluster: &Cluster, change: impl FnOnce()) {
    let (job, shell) = held_job("--mem=100", "srun bash -c 'echo $$ >task; await end'; exit 7");
    change();
    write("go", "");
    let task = pid_in("task");
    for controller in ["freezer", "cpuset", "memory", "devices"] {
        assert_eq!(job_group(task, controller), job_group(shell, controller));
    }
    assert_eq!(memory_limit(&job_group(task, "memory")), 100);
    write("end", "");
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "7:0");
    cluster.wait_idle();
    until_eq(job_cgroups, [""; 0]);
}

fn limits_outlive_slurmd() {
    let cluster = confined(Cluster::new(1), EVERYTHING).start();
    job_outlives(&cluster, || {
        cluster.stop_node("n1", Signal::TERM);
        cluster.start_node("n1", "");
    });
}

fn a_job_from_stock_keeps_its_cgroup() {
    install(Daemons::Stock);
    let cluster = confined(Cluster::new(1), EVERYTHING).start();
    job_outlives(&cluster, || {
        cluster.stop_node("n1", Signal::TERM);
        install(Daemons::Tested);
        cluster.start_node("n1", "");
    });
}

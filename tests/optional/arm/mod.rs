//! Our arm64 deb on an emulated node, in a cluster whose controller and other node are x86-64.
//!
//! A boot is dear, so all checks share one.

mod machine;

use std::time::{Duration, Instant};

use slurmd_tests::arm::FILES;
use slurmd_tests::spank::{self, TRACE, TRACER};
use slurmd_tests::*;

use self::machine::on_arm;

pub const PACKAGES: &[&str] =
    &["qemu-system-arm", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"];

/// dpkg there knows none of the packages that these depend on.
const INSTALL: &str = "dpkg --force-depends --force-confold -i";

pub fn run_all() {
    assert_eq!(out("uname -m"), "x86_64", "the host is this test's other architecture");
    be_patient(Duration::from_secs(600));
    let started = Instant::now();
    let done = |part| eprintln!("{:4} s: {part}", started.elapsed().as_secs());
    let cluster = stock_node();
    done("stock runs");
    let stock = (hardware(), traced_step());
    upgrades_under_a_job(&cluster);
    done("switch and upgrade");
    assert_eq!(hardware(), stock.0);
    finds_the_installed_slurm();
    assert_eq!(traced_step(), stock.1);
    done("hardware, paths and SPANK");
    limits_hold();
    done("cgroups");
    steps_span_both_architectures();
    done("srun and PMIx");
    cluster.wait_idle();
    until_eq(|| on_arm("pgrep -fa '^slurmstepd: ' || true"), "");
}

fn stock_node() -> Cluster {
    let limits =
        ["Cores", "RAMSpace", "SwapSpace", "Devices"].map(|what| format!("Constrain{what}=yes"));
    let cluster = confined(Cluster::new(1), &limits.join("\n"))
        .set("SlurmctldHost", &format!("ctl({})", machine::CONTROLLER))
        .set("GresTypes", "gpu")
        .set("JobAcctGatherType", "jobacct_gather/linux")
        .set("MessageTimeout", "90")
        .set("BatchStartTimeout", "300")
        .line("NodeName=arm CPUs=1 RealMemory=1000 Gres=gpu:2");
    write("/etc/slurm/gres.conf", "NodeName=arm Name=gpu File=/dev/card[0-1]\n");
    build_programs();
    machine::boot();
    assert_eq!(on_arm("uname -m; getconf PAGESIZE"), "aarch64\n16384");
    cluster.start_controller();
    cluster.start_node("n1", "");
    on_arm(&format!("{INSTALL} stock.deb; systemctl start slurmd"));
    cluster.wait_idle();
    cluster
}

/// `ranks-ARCH` for both, and the tracer as `tracer.so` here and in the machine's `/plugins`.
fn build_programs() {
    let headers = "-isystem /usr/lib/x86_64-linux-gnu/pmix2/include";
    let ranks = include_str!("../../programs/pmix_ranks.c");
    compile("ranks-x86_64", ranks, &format!("{headers} -lpmix"));
    spank::build("tracer", TRACER, "");
    root(&format!(
        "set -e
        gcc='aarch64-linux-gnu-gcc -Wall -Werror'
        $gcc -o ranks-aarch64 ranks-x86_64.c {headers} {FILES}/libpmix.so -Wl,--allow-shlib-undefined
        $gcc -o /plugins/tracer.so tracer.c -I. -shared -fPIC"
    ));
}

fn hardware() -> String {
    on_arm("slurmd -C | grep ^NodeName=")
}

/// What a plugin learns in each callback of a step, most of it through variadic calls, and what it logs.
fn traced_step() -> (Vec<String>, Vec<String>) {
    on_arm(&format!(
        "install -m 666 /dev/null {TRACE}
        echo 'required /plugins/tracer.so last' >/etc/slurm/plugstack.conf"
    ));
    let step = run("srun -w arm --mem=50 true").exits(0);
    until_eq(|| out("squeue -h"), "");
    let trace = on_arm(&format!(
        "rm /etc/slurm/plugstack.conf; sed -nE 's/S_JOB_(ARRAY_)?ID=0:[0-9]+//g; /^2/p' {TRACE}"
    ));
    assert_contains(&trace, "S_STEP_ALLOC_MEM=0:50 ");
    assert_contains(&step.stderr, "task_init says 42: No such file or directory");
    let said = step.stderr.lines().filter_map(|line| Some(line[line.find("_init ")?..].to_owned()));
    // `task_post_fork` runs beside the task's first callback.
    let mut lines = Vec::from_iter(trace.lines().map(String::from));
    lines.sort_by_key(|line| line.contains("task_post_fork"));
    (lines, said.collect())
}

/// A batch job that stock began goes on through both, and starts a step under each daemon.
fn upgrades_under_a_job(cluster: &Cluster) {
    let steps = "for version in 1.0 1.1; do srun uname -m; await $version; done; srun uname -m";
    let job = Job::submit("-w arm", &format!("{steps}; exit 3"));
    let slurmd = || {
        on_arm(
            "pid=$(systemctl show -P MainPID slurmd); echo $pid; [ /proc/$pid/exe -ef /usr/sbin/slurmd ]",
        )
    };
    let install = |version| on_arm(&format!("{INSTALL} slurmd-rs_{version}_arm64.deb"));
    job.wait_output("aarch64\n");
    install(VERSIONS[0]);
    assert_contains(&on_arm("slurmd -V"), "slurmd-rs 24.11.");
    write(VERSIONS[0], "");
    job.wait_output("aarch64\naarch64\n");
    // And one of our own steps, beside stock's batch script.
    let step = spawn(&format!("srun --jobid {job} --overlap sh -c 'echo up; await 1.1; exit 4'"));
    until_eq(|| step.stdout(), "up\n");
    let before = slurmd();
    install(VERSIONS[1]);
    assert_eq!(slurmd(), before);
    write(VERSIONS[1], "");
    step.wait().exits(4);
    assert_eq!(job.wait_state("FAILED").field("ExitCode"), "3:0");
    assert_eq!(job.output(), "aarch64\n".repeat(3));
    cluster.wait_idle();
}

fn finds_the_installed_slurm() {
    let report = on_arm("slurmd --check");
    for found in ["slurm-wlm/libslurmfull.so", "pmix2/lib/libpmix.so.2", "libmunge.so.2"] {
        assert_contains(&report, &format!("/usr/lib/aarch64-linux-gnu/{found}"));
    }
}

fn limits_hold() {
    let cards = "for n in 0 1; do head -c0 /dev/card$n 2>&- && echo card$n; done; true";
    let hold = "dd if=/dev/zero bs=64M count=1 status=none | { head -c1 >/dev/null; echo up; await go; }; true";
    let job = Job::submit("-w arm --gres=gpu:1 --mem=100", &format!("{cards}; {hold}"));
    assert_eq!(job.wait_output("up\n"), "card0\nup\n");
    let group = format!("/sys/fs/cgroup/system.slice/*slurmstepd.scope/job_{job}");
    assert_eq!(on_arm(&format!("cat {group}/memory.max")), (100 << 20).to_string());
    // The kernel counts in pages, so a wrong page size would show a quarter of this.
    let resident = out(&format!("sstat -nP --noconvert -j {job}.batch -o MaxRSS"));
    let resident: u64 = resident.parse().expect("a count of bytes");
    assert!((64 << 20..100 << 20).contains(&resident), "{resident}");
    for (verb, state) in [("suspend", "frozen 1"), ("resume", "frozen 0")] {
        root(&format!("scontrol {verb} {job}"));
        until_contains(|| on_arm(&format!("cat {group}/step_batch/user/cgroup.events")), state);
    }
    write("go", "");
    job.wait_state("COMPLETED");
    let hog = "dd if=/dev/zero bs=200M count=1 | wc -c";
    Job::submit("-w arm --mem=50", hog).wait_state("OUT_OF_MEMORY");
}

fn steps_span_both_architectures() {
    let both = "srun -N2 -l sh -c 'echo $(uname -m) $(cat)' <<<größe";
    assert_eq!(sorted_lines(&out(both)), ["0: aarch64 größe", "1: x86_64 größe"]);
    for exchange in ["collect", "fence"] {
        let ranks = format!("sh -c 'exec ./ranks-$(uname -m) {exchange} sum fence'");
        pmix::assert_sums(4, &format!("srun -N2 -n4 --overcommit --mpi=pmix {ranks}"));
    }
}

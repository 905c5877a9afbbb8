//! One round of figures, on one node that confines and measures its jobs.

use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use slurmd_tests::{
    Cluster, Daemons, Job, confined, install, out, read, root, spawn, until, until_eq,
};

use crate::gauges::{memory, node_cpu, seconds, start_metered, stepds, threads, wake_ups};

const IDLE_STEPS: u32 = 40;
const TIMED_STEPS: u32 = 100;
/// Slurm's default.
const ACCOUNTING_PERIOD: Duration = Duration::from_secs(30);

pub struct Figure {
    pub name: &'static str,
    pub target: Target,
}

pub enum Target {
    /// Of ours to stock.
    Ratio(f64),
    Count(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ratio(most) => write!(f, "{most:.2}"),
            Self::Count(most) => write!(f, "{most} in all"),
        }
    }
}

const fn ratio(name: &'static str, most: f64) -> Figure {
    Figure { name, target: Target::Ratio(most) }
}

pub const FIGURES: [Figure; 13] = [
    ratio("Whole srun job, ms", 0.6),
    ratio("Step in an allocation, ms", 0.5),
    ratio("Node CPU per step, ms", 0.2),
    ratio("Step of 128 tasks, ms", 0.25),
    ratio("200 steps, 8 at once, s", 0.5),
    ratio("256 MiB of stdout, s", 0.9),
    ratio("Node CPU for that stdout, s", 0.15),
    ratio("Private memory per step, KiB", 0.4),
    ratio("Resident memory per step, KiB", 0.5),
    Figure { name: "Threads per step", target: Target::Count(2.0) },
    ratio("slurmd resident memory, KiB", 0.75),
    ratio("Idle wake-ups per second", 0.1),
    ratio("Cancel 40 steps until idle, s", 0.4),
];

/// One node, set up as most sites have theirs. Nothing is started yet.
pub fn site() -> Cluster {
    confined(Cluster::new(1), "ConstrainCores=yes\nConstrainRAMSpace=yes")
        .set("TaskPlugin", "task/affinity,task/cgroup")
        .set("JobAcctGatherType", "jobacct_gather/cgroup")
        .set("DefMemPerCPU", "1000")
}

/// A job that holds the whole node, for steps to run in.
pub struct Allocation {
    job: Job,
    /// The start of a command for a step.
    pub srun: String,
}

impl Allocation {
    pub fn new() -> Self {
        let job = Job::submit("-n2", "sleep 3000").wait_state("RUNNING");
        let srun = format!("srun -Q --jobid={job} --overlap");
        out(&format!("{srun} -n1 true"));
        until_only_batch_step();
        Self { job, srun }
    }

    /// Returns the new steps' slurmstepds once their tasks run.
    pub fn start_idle_steps(&self, count: u32) -> Vec<i32> {
        let (before, srun) = (stepds(), &self.srun);
        root("rm -f started");
        // Stock's controller makes a client that finds its queue full wait for seconds.
        for started in (0..count).step_by(100) {
            let now = (count - started).min(100);
            let each = format!("{srun} -n1 sh -c 'echo >>started; exec sleep 2000' 2>/dev/null &");
            let _running = spawn(&format!("for step in $(seq {now}); do {each} done; wait"));
            until_eq(|| read("started").len(), (started + now) as usize);
        }
        stepds().into_iter().filter(|pid| !before.contains(pid)).collect()
    }

    /// The seconds until the node is idle.
    pub fn cancel(self) -> f64 {
        let idle = "until [ $(sinfo -ho %T) = idle ]; do sleep 0.02; done";
        seconds(1, &format!("scancel {}; {idle}", self.job))
    }
}

fn until_only_batch_step() {
    until("the steps are gone", || stepds().len() == 1);
}

/// In the order of [`FIGURES`].
pub fn measure(daemons: Daemons) -> [f64; FIGURES.len()] {
    install(daemons);
    let slurmd = [start_metered(site()).pid("n1")];
    let whole_job = seconds(11, "srun -Q true && until [ -z $(squeue -ho %i) ]; do :; done");
    let allocation = Allocation::new();
    let srun = &allocation.srun;
    let with_cpu = |runs, command: &str| {
        until_only_batch_step();
        let (before, time) = (node_cpu(), seconds(runs, command));
        until_only_batch_step();
        (time, (node_cpu() - before) / f64::from(runs))
    };
    let (step, step_cpu) = with_cpu(TIMED_STEPS, &format!("{srun} -n1 true"));
    let wide = seconds(5, &format!("{srun} -O -n128 true"));
    let many = seconds(1, &format!("seq 200 | xargs -P8 -I@ {srun} -n1 true"));
    let flood = format!("sh -c 'yes {} | head -c 256M'", "x".repeat(79));
    let (output, output_cpu) =
        with_cpu(1, &format!("{srun} -n1 {flood} | wc -c | grep -x {}", 256 << 20));

    let idle = allocation.start_idle_steps(IDLE_STEPS);
    // Threads that helped with the start end meanwhile.
    sleep(Duration::from_secs(2));
    let (private, resident) = (memory(&idle, "Private_Dirty"), memory(&idle, "Rss"));
    let threads = threads(&idle).len() as f64 / f64::from(IDLE_STEPS);
    let slurmd_resident = memory(&slurmd, "Rss");
    let watched = [&idle[..], &slurmd].concat();
    let (woken, since) = (wake_ups(&watched), Instant::now());
    sleep(ACCOUNTING_PERIOD);
    let wake_rate = (wake_ups(&watched) - woken) / since.elapsed().as_secs_f64();
    [
        whole_job * 1e3,
        step * 1e3,
        step_cpu * 1e3,
        wide * 1e3,
        many,
        output,
        output_cpu,
        private,
        resident,
        threads,
        slurmd_resident,
        wake_rate,
        allocation.cancel(),
    ]
}

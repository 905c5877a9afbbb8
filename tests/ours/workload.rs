//! One of each kind of job, to keep running on two traced nodes while their daemons change.

use slurmd_tests::trace::*;
use slurmd_tests::*;

pub struct Workload {
    tasks: Hold,
    /// With a step on both nodes.
    batch: Job,
    /// Job 2, which echoes its input.
    srun: Running,
    /// Has had a step, and so its prolog, but has no slurmstepd now.
    idle: Job,
    /// Answers signals, and is suspended whenever the daemons change.
    sleeper: Job,
    doomed: Job,
    rounds: usize,
}

const SLEEP: &str = "sleep 601";

impl Workload {
    pub fn start() -> Self {
        let tasks = hold("task");
        let batch = Job::submit("-N2", "srun stage task; echo step gave $?; exit 3");
        wait_event("n1", "task:1(");
        wait_event("n2", "task:1(");
        let srun = spawn("srun -w n1 sh -c 'echo up; cat; exit 5'");
        until_eq(|| srun.stdout(), "up\n");
        let idle = Job(3);
        out("salloc --no-shell -w n2 && srun --jobid=3 true");
        let doomed = Job::submit("-w n1", "srun sh -c 'echo up; exec sleep 602'");
        let wait = "while kill -0 $! 2>/dev/null; do wait; done; exit 4";
        let listen = format!("trap 'echo usr1' USR1; {SLEEP} & echo up; {wait}");
        let sleeper = Job::submit("-w n2", &listen);
        doomed.wait_output("up");
        sleeper.wait_output("up");
        let workload = Self { tasks, batch, srun, idle, sleeper, doomed, rounds: 0 };
        workload.suspend();
        workload
    }

    fn suspend(&self) {
        root(&format!("scontrol suspend {}", self.sleeper));
        until_eq(sleeper_states, ['T']);
    }

    fn resume(&self) {
        root(&format!("scontrol resume {}", self.sleeper));
        until_eq(sleeper_states, ['S']);
    }

    /// Drives each job through the slurmds that run now.
    pub fn exercise(&mut self) {
        self.rounds += 1;
        self.srun.send("line\n");
        until_eq(|| self.srun.stdout().matches("line").count(), self.rounds);
        assert_eq!(out(&format!("srun --jobid={} echo beside", self.idle)), "beside");

        self.resume();
        out(&format!("scancel --batch --signal=USR1 {}", self.sleeper));
        until_eq(|| self.sleeper.output().matches("usr1").count(), self.rounds);
        let listed = root(&format!("SLURMD_NODENAME=n1 scontrol listpids {}", self.doomed));
        let task = processes("sleep 602")[0].pid;
        assert_matches(&listed, &format!(r"^{task}\s+{}\s+0\s", self.doomed));
        self.suspend();
    }

    pub fn finish(self, cluster: &Cluster) {
        self.resume();
        kill(processes(SLEEP)[0].pid, Signal::KILL);
        out(&format!("scancel {} {}", self.doomed, self.idle));
        self.tasks.release();

        self.batch.ends_once("FAILED", "3:0");
        assert_eq!(self.batch.output(), "step gave 0\n");
        assert_eq!(
            self.srun.wait().exits(5).stdout,
            format!("up\n{}", "line\n".repeat(self.rounds))
        );
        Job(2).ends_once("FAILED", "5:0");
        self.sleeper.ends_once("FAILED", "4:0");
        assert_contains(&self.doomed.wait_state("CANCELLED").output(), "CANCELLED AT");
        cluster.wait_idle();
        cluster.wait_no_steps();
        assert_eq!(processes("sleep 602"), []);
        for node in ["n1", "n2"] {
            expect_stages(node, self.batch, "prolog task epilog");
        }
        for (node, job) in
            [("n1", Job(2)), ("n2", self.idle), ("n2", self.sleeper), ("n1", self.doomed)]
        {
            expect_stages(node, job, "prolog epilog");
        }
    }
}

fn sleeper_states() -> Vec<char> {
    processes(SLEEP).iter().map(|process| process.suspension()).collect()
}

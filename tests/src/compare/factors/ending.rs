//! What happens to the job while it runs, and how it ends.

use super::Effect::*;
use super::{Effect, Factor, factor, level};

#[derive(Clone, Copy)]
pub enum Action {
    /// Root's command. `$JOB` is the job's id.
    Run(&'static str),
    /// Waits until the tasks have noted this signal.
    Heard(&'static str),
    /// Waits until every task is stopped, or none.
    Stopped(bool),
    /// Waits until the job is back in the queue, and then has it start again.
    Rerun,
    RestartSlurmd,
    /// Lets the tasks finish.
    Go,
}

const GO: Effect = Then(Action::Go);
const BATCH: &str = "launcher=sbatch|sbatch-srun";
const STEP: &str = "launcher=srun|sbatch-srun|salloc-srun";
const SEVERAL_TASKS: &str = "shape!=one part=whole|overlap|no-gres";
const MEMORY_LIMIT: &str =
    "task=cgroup|both constrain=ram|shares|all select=core-memory|cpu-memory memory=node";
const RUNS: &str = "ending!=missing-program|prolog-fails|task-prolog-fails|plugin-fails";
const PREEMPTS: [Effect; 2] = [
    Set("PreemptType", "preempt/partition_prio"),
    Then(Action::Run("srun -Q -p urgent -w n1 --exclusive --mpi=none true")),
];

const fn run(command: &'static str) -> Effect {
    Then(Action::Run(command))
}

#[rustfmt::skip]
pub fn factors() -> Vec<Factor> {
    let usr1 = Then(Action::Heard("User defined signal 1"));
    vec![
        factor("meanwhile", [
            level("nothing", []),
            level("signal", [run("scancel --signal=USR1 $JOB.0"), usr1]).needs(RUNS).needs(STEP),
            level("signal-batch", [run("scancel --signal=USR1 --batch $JOB"), usr1]).needs(RUNS).needs("launcher=sbatch"),
            level("warning", [Job("--time=10 --signal=USR1@600"), usr1]).slow().needs(RUNS).needs(STEP).needs("names=plain|odd|extra ending!=time-limit"),
            level("notify", [run("scontrol notify $JOB hello"), run("until grep -qrs hello /home/alice /var/tmp; do sleep 0.1; done")])
                .needs(RUNS).needs("launcher=sbatch"),
            level("requeue", [KillsRace, run("scontrol requeue $JOB"), Then(Action::Rerun)])
                .needs(RUNS).needs(BATCH).needs("ending!=node-down|cancel-step epilog!=fails program!=send-libs"),
            level("suspend", [
                run("scontrol suspend $JOB"), Then(Action::Stopped(true)),
                run("scontrol resume $JOB"), Then(Action::Stopped(false)),
            ]).needs(RUNS).needs("launcher!=het-srun|het-sbatch"),
            // Nothing tells when stock's daemons take orders again, have called their plugins, or have
            // told a new controller their version.
            level("reconfigure", [Chance("Version"), run("scontrol reconfigure")])
                .needs("spank=none ending=success|failure|crash|one-fails|orphan|overuse|out-of-memory"),
            level("restart", [Then(Action::RestartSlurmd)]).needs(RUNS),
        ]),
        factor("ending", [
            level("success", [GO]),
            level("failure", [Order("fail"), GO]),
            level("crash", [SrunRaces, Order("crash"), GO]),
            level("one-fails", [Order("the first fails"), GO]).needs(SEVERAL_TASKS),
            level("kill-on-bad-exit", [Order("the first fails"), Order("only the first goes"), Step("--kill-on-bad-exit"), GO])
                .needs(STEP).needs(SEVERAL_TASKS),
            level("wait", [KillsRace, Order("only the first goes"), Step("--wait=1"), GO]).needs(STEP).needs(SEVERAL_TASKS),
            level("srun-terminated", [KillsRace, run("pkill -ox srun")]).needs(STEP),
            level("orphan", [Order("leave an orphan"), GO]),
            level("overuse", [SrunRaces, Order("use memory"), GO]).needs("rare!=oom-kill-step"),
            level("out-of-memory", [SrunRaces, Order("use memory"), GO]).needs(MEMORY_LIMIT).needs("rare!=oom-kill-step launcher!=nested"),
            level("oom-kill-step", [SrunRaces, Order("use memory"), Order("only the first goes"), Add("TaskPluginParam", "OOMKillStep"), GO])
                .since(24, 11).needs(MEMORY_LIMIT).needs("launcher=srun|sbatch|sbatch-srun|salloc-srun part!=external-launcher"),
            level("cancel", [KillsRace, run("scancel $JOB")]),
            level("cancel-stubborn", [KillsRace, Order("stubborn"), run("scancel $JOB")]),
            level("cancel-step", [SrunRaces, run("scancel $JOB.0")]).needs(STEP),
            level("time-limit", [KillsRace, run("scontrol update job=$JOB EndTime=now+1")]).slow(),
            // Or else a registration that the controller has asked for may bring the node back.
            level("node-down", [Set("ReturnToService", "1"), Job("--no-requeue"), run("scontrol update node=n1 state=down reason=test")]).needs("launcher=sbatch rare!=no-kill epilog!=fails"),
            level("preempt", [KillsRace, PREEMPTS[0], Set("PreemptMode", "CANCEL"), PREEMPTS[1]])
                .needs("names!=reservation launcher!=het-srun|het-sbatch epilog!=fails"),
            level("missing-program", [Program("/nowhere/program")]).needs(STEP).needs("program=absolute"),
            level("prolog-fails", [KillsRace, Order("prolog fails")]).needs("scripts!=none shape=one|two-tasks launcher=srun|sbatch|sbatch-srun"),
            level("plugin-fails", [Order("plugin fails")]).needs("spank=watches|contained"),
            level("task-prolog-fails", [Order("task-prolog fails")]).needs("scripts=all"),
        ]),
        factor("epilog", [
            level("passes", []),
            level("fails", [Order("epilog fails")]).needs("scripts!=none"),
            level("of-task-fails", [Order("task-epilog fails")]).needs("scripts=all"),
        ]),
        // For the examples of known differences: each makes stock lose a race.
        factor("late", [
            level("none", []),
            level("user-epilog", [Order("user-epilog is late")]).only_by_name(),
            level("exit", [Order("exit is late")]).only_by_name(),
        ]),
    ]
}

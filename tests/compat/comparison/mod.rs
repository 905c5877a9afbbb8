//! The same submissions on stock nodes and on the tested ones start processes in the same state.

mod cases;
mod facts;

use std::collections::{BTreeMap, BTreeSet};

use facts::Facts;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(srun).on(Debian::ALL),
    test!(sbatch).on(Debian::ALL),
    test!(salloc).on(Debian::ALL),
    test!(special_steps).on(Debian::ALL),
    test!(with_site_settings).on(Debian::ALL),
];

const DIFFERENCES_SHOWN: usize = 60;

fn srun() {
    compare(probed_cluster(), cases::SRUN);
}

fn sbatch() {
    compare(probed_cluster(), cases::SBATCH);
}

fn salloc() {
    compare(probed_cluster(), cases::SALLOC);
}

fn special_steps() {
    // Stock's task epilogs keep some of the variables that its tasks have replaced.
    let cluster = probed_cluster()
        .unset("TaskEpilog")
        .set("SchedulerParameters", "bf_interval=1,batch_sched_delay=0")
        .set("LaunchParameters", "use_interactive_step")
        .set("InteractiveStepOptions", "\"--interactive --preserve-env /probe/task\"");
    compare(cluster, cases::SPECIAL_STEPS);
}

fn with_site_settings() {
    let cluster = probed_cluster()
        .set("PrologFlags", "Alloc")
        .set("ProctrackType", "proctrack/pgid")
        .set("SelectTypeParameters", "CR_Core_Memory")
        .set("DefMemPerCPU", "100")
        .set("PropagatePrioProcess", "1")
        .set("PropagateResourceLimitsExcept", "STACK")
        .set("Licenses", "solver:4")
        .set("GresTypes", "seat")
        .node_keys("CPUs=8 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 Gres=seat:4 Features=fast");
    compare(cluster, cases::WITH_SITE_SETTINGS);
}

fn probed_cluster() -> Cluster {
    // A later release will set variables that we cannot know of.
    needs_release(..=Release::NEWEST_KNOWN);
    facts::install_probes();
    Cluster::new(3)
        .set("Prolog", "/probe/prolog")
        .set("Epilog", "/probe/epilog")
        .set("TaskProlog", "/probe/task-prolog")
        .set("TaskEpilog", "/probe/task-epilog")
        .line("PartitionName=other Nodes=n[2-3] MaxTime=60")
}

fn compare(mut cluster: Cluster, cases: &[&str]) {
    let mut seen = Vec::new();
    for daemons in [Daemons::Stock, Daemons::Tested] {
        install(daemons);
        cluster = cluster.start();
        seen.push(cases.iter().map(|case| observe(&cluster, case)).collect::<Vec<_>>());
        cluster.wipe();
    }

    // One fault shows in many cases and tasks, so each fact is listed once, with a count.
    let mut differences: BTreeMap<(&str, &str), Vec<String>> = BTreeMap::new();
    for ((case, stock), tested) in cases.iter().zip(&seen[0]).zip(&seen[1]) {
        for key in stock.keys().chain(tested.keys()).collect::<BTreeSet<_>>() {
            let (process, name) = key;
            let (stock, tested) = (stock.get(key), tested.get(key));
            let kind = process.split(' ').next().unwrap_or_default();
            if stock != tested && !is_deliberate(case, kind, name, stock) {
                let show = |value: Option<&String>| {
                    value.map_or("absent".into(), |v| format!("{v:.200?}"))
                };
                differences.entry((name, kind)).or_default().push(format!(
                    "stock {}, tested {}\n      in {process} of: {case}",
                    show(stock),
                    show(tested)
                ));
            }
        }
    }
    let list: Vec<String> = differences
        .iter()
        .take(DIFFERENCES_SHOWN)
        .map(|((name, kind), all)| format!("  {name} ({kind}, {}x): {}", all.len(), all[0]))
        .collect();
    assert!(list.is_empty(), "{} differences:\n{}", differences.len(), list.join("\n"));
}

/// The differences that docs/compatibility.md lists.
fn is_deliberate(case: &str, kind: &str, name: &str, stock: Option<&String>) -> bool {
    let stock = stock.map(String::as_str);
    let as_in_the_task = name.starts_with("$SLURM_") && stock.is_none()
        || (name, stock) == ("$SLURM_JOB_GID", Some("0"))
        // Stock leaves these as srun's own environment had them.
        || ["$SLURM_GTIDS", "$SLURM_CPUS_ON_NODE", "$SLURM_PRIO_PROCESS"].contains(&name);
    let leaked =
        name.starts_with("link ") && name.len() > "link 2".len() && stock == Some("/dev/null");
    (kind.ends_with("-epilog") && as_in_the_task)
        || (case.contains("--pty")
            && (leaked || (name, stock) == ("leads its process group", Some("false"))))
        || (name == "$_" && stock.is_some_and(|program| program.ends_with("slurmstepd")))
}

/// Runs one case on an idle cluster, so that its placement is the same each time.
fn observe(cluster: &Cluster, case: &str) -> Facts {
    match case.strip_prefix("root: ") {
        Some(case) => drop(root(case)),
        // srun takes the size of its terminal, and gives --pty up without one.
        None if case.contains("--pty") => assert_eq!(Terminal::open(sh(case), 31, 97).wait(), 0),
        None => drop(out(case)),
    }
    until_eq(|| out("squeue -h -o %i:%T:%r"), "");
    cluster.wait_no_steps();
    let facts = facts::collect();
    for kind in ["task", "batch"] {
        let started = case.split([' ', ';', '\'']).any(|word| word == format!("/probe/{kind}"));
        let recorded = facts.keys().any(|(process, _)| process.starts_with(&format!("{kind} ")));
        assert!(recorded || !started, "no {kind} ran for: {case}");
    }
    facts
}

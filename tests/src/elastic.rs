//! Clusters whose nodes come and go: dynamic, future and cloud ones.

use std::time::{Duration, Instant};

use crate::wait::retry;
use crate::*;

/// Enough that some nodes complete their part of a step through another.
pub const WIDE: u16 = 9;

/// A controller with room for nodes, and none in slurm.conf.
pub fn empty() -> Cluster {
    Cluster::new(0).set("MaxNodeCount", "16").set("SlurmdPort", "17001")
}

/// slurm.conf gives these nodes names that do not resolve. The controller learns their addresses.
pub fn cloud(size: u16) -> Cluster {
    let last = 17000 + size;
    Cluster::new(0)
        .set("SlurmctldParameters", "cloud_reg_addrs")
        .set("PrivateData", "cloud")
        .set("ResumeProgram", "/bin/true")
        .set("SuspendProgram", "/bin/true")
        .set("SuspendTime", "3600")
        .line(&format!("NodeName=n[1-{size}] CPUs=2 State=CLOUD Port=[17001-{last}]"))
}

/// Two `State=FUTURE` nodes like this machine: `n1` with the feature `red`, and `n2` with `blue`.
pub fn future() -> Cluster {
    let hardware = root("/opt/stock/slurmd -C | grep -o 'CPUs=.*ThreadsPerCore=[0-9]*'");
    let line = |node, feature| format!("NodeName={node} {hardware} State=FUTURE Feature={feature}");
    empty().line(&line("n1", "red")).line(&line("n2", "blue"))
}

/// Starts the installed slurmd without `-N`.
pub fn start_unnamed(flags: &str) {
    root(&format!("cd / && setsid --fork /usr/sbin/slurmd -D {flags} &>>{LOGS}/unnamed.stderr"));
}

#[track_caller]
pub fn wait_for_nodes(nodes: &str) {
    let registered = "sinfo -hN -t idle -r -O NodeList,Version | awk '$2 ~ /^[0-9]/ {print $1}'";
    retry(|| match sorted_lines(&out(registered)).join(",") {
        found if found == nodes => Ok(()),
        _ => Err(format!("not just {nodes} are idle:\n{}", out("scontrol -a show nodes"))),
    });
}

pub fn names(size: u16) -> Vec<String> {
    (1..=size).map(|number| format!("n{number}")).collect()
}

/// Runs steps on all `WIDE` nodes, and sees each complete without waiting for a node that is lost.
#[track_caller]
pub fn check_wide_steps() {
    let job = Job::submit(&format!("-N{WIDE}"), "echo up; await wide; rm wide");
    job.wait_output("up");
    let srun = format!("srun --jobid={job} -N{WIDE}");
    assert_eq!(sorted_lines(&out(&format!("{srun} printenv SLURMD_NODENAME"))), names(WIDE));
    run(&format!("{srun} sh -c '[ $SLURM_NODEID != 2 ] || exit 5'")).exits(5);
    let ended = Instant::now();
    until_eq(|| out("squeue -hs -o %i"), format!("{job}.batch"));
    // A parent gives up on its children after a minute.
    assert!(ended.elapsed() < Duration::from_secs(40), "a node did not find its parent");
    assert_eq!(job.field("DerivedExitCode"), "5:0");
    write("wide", "");
    job.wait_state("COMPLETED");
    wait_for_nodes(&names(WIDE).join(","));
}

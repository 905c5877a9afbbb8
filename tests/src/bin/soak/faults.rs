//! What is done to the cluster. Each fault is mended before the next begins.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, kill_process};
use slurmd_tests::*;

use crate::site::{NODES, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillSlurmd,
    StopSlurmd,
    Upgrade,
    KillStepd,
    StopStepd,
    KillMunged,
    RestartController,
    StopController,
    FillSpool,
    TakeDescriptors,
    CutLink,
}

impl Fault {
    const ALL: [Self; 11] = [
        Self::KillSlurmd,
        Self::StopSlurmd,
        Self::Upgrade,
        Self::KillStepd,
        Self::StopStepd,
        Self::KillMunged,
        Self::RestartController,
        Self::StopController,
        Self::FillSpool,
        Self::TakeDescriptors,
        Self::CutLink,
    ];
}

#[derive(Default)]
pub struct Harm {
    pub counts: BTreeMap<Fault, u32>,
    /// The jobs that lost a slurmstepd, and so may end otherwise than they would have.
    pub victims: BTreeSet<u32>,
}

impl Harm {
    pub fn inflict(&mut self, site: &Site, rng: &mut Rng) {
        let fault = Fault::ALL[rng.usize(..Fault::ALL.len())];
        let node = NODES[rng.usize(..NODES.len())];
        let [length, calm] = [(); 2].map(|()| Duration::from_millis(rng.u64(100..3000)));
        let (cluster, pick) = (&site.0, rng.u32(..) as usize);
        let during = |begin: &str, end: &str| {
            let _ = sh(begin).user("root").run();
            sleep(length);
            root(end);
        };
        // The process may have ended by itself.
        let send = |pid, signal| Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
        let pause = |pid| {
            send(pid, Signal::STOP);
            sleep(length);
            send(pid, Signal::CONT);
        };
        append(&format!("{LOGS}/{node}.log"), &format!("soak: {fault:?} for {length:?}\n"));
        match fault {
            Fault::KillSlurmd => {
                cluster.stop_node(node, Signal::KILL);
                sleep(length);
                site.start_node(node);
            }
            Fault::StopSlurmd => pause(cluster.pid(node)),
            Fault::Upgrade => {
                install(Daemons::Tested);
                kill(cluster.pid(node), Signal::HUP);
            }
            Fault::KillStepd => {
                if let Some((pid, job)) = a_steps_stepd(pick) {
                    self.victims.insert(job);
                    send(pid, Signal::KILL);
                }
            }
            Fault::StopStepd => a_steps_stepd(pick).into_iter().for_each(|(pid, _)| pause(pid)),
            Fault::KillMunged => during(
                "kill -KILL $(cat /run/munge/munged.pid)",
                "setpriv --reuid munge --regid munge --clear-groups munged --force --num-threads 4",
            ),
            // A killed controller forgets its newest jobs, which no node can make up for.
            Fault::RestartController => {
                cluster.stop_controller(Signal::TERM);
                sleep(length);
                cluster.start_controller();
            }
            Fault::StopController => pause(processes("slurmctld -D")[0].pid),
            Fault::FillSpool => {
                let filler = format!("/var/lib/slurm/{node}/filler");
                during(&format!("cat /dev/zero >{filler}"), &format!("rm {filler}"));
            }
            Fault::TakeDescriptors => {
                let limit = format!("prlimit --pid {} --nofile", cluster.pid(node));
                let old = root(&format!("{limit} --noheadings --output SOFT"));
                during(&format!("{limit}=8:"), &format!("{limit}={old}:"));
            }
            Fault::CutLink => {
                during(&format!("ip link set to-{node} down"), &format!("ip link set to-{node} up"))
            }
        }
        *self.counts.entry(fault).or_default() += 1;
        sleep(calm);
        resume_if_only_full();
    }
}

/// A full spool is the one good reason to drain, and it has been mended.
pub fn resume_if_only_full() {
    for line in run("sinfo -h -N -t drain,down -o '%N %E'").stdout.lines() {
        let (node, reason) = line.split_once(' ').expect("a node and a reason");
        let errors = || root(&format!("grep -E 'soak|error' {LOGS}/{node}.log | tail -n 30"));
        let is_full = reason.contains("SlurmdSpoolDir is full") || reason.contains("No space left");
        assert!(is_full, "healthy {node} is out: {reason}\n{}", errors());
        let _ = sh(&format!("scontrol update node={node} state=resume")).user("root").run();
    }
}

/// Its pid and its job. A script that loses its slurmstepd counts as failed, and rightly drains.
fn a_steps_stepd(pick: usize) -> Option<(i32, u32)> {
    let all = processes("slurmstepd");
    let of_step = |stepd: &Process| {
        let (job, step) = stepd.args.split_once('[')?.1.trim_end_matches(']').split_once('.')?;
        let is_forked = all.iter().any(|other| other.pid == stepd.parent);
        (!is_forked && !["prolog", "epilog"].contains(&step))
            .then_some((stepd.pid, job.parse().ok()?))
    };
    let steps: Vec<_> = all.iter().filter_map(of_step).collect();
    steps.get(pick.checked_rem(steps.len())?).copied()
}

//! What is done to the cluster. Each fault is mended before the next begins.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, kill_process};

use super::drains::Drains;
use super::fault::{Fault, Incident};
use super::site::{ELDER, NODES, Site};
use super::suspension::Suspension;
use super::{NEWER, Plan};
use crate::runner::talks_to;
use crate::*;

/// A killed controller excuses the jobs of its last seconds, and most jobs must have no excuse.
const ROUNDS_PER_AMNESIA: u32 = 4;
/// Within the life of the site's credentials.
const LONGEST_CLOCK_STEP: i64 = 8;
/// The controller tries a refused connection again after a second.
const LATE_ORDER: Duration = Duration::from_millis(1200);

/// The time of which a killed controller knows nothing, in the form of its record of ended jobs.
pub struct Amnesia {
    pub saved: String,
    pub killed: String,
}

pub struct Harm {
    plan: Plan,
    rng: Rng,
    round: Vec<Fault>,
    rounds: u32,
    pub counts: BTreeMap<Fault, u32>,
    pub incidents: Vec<Incident>,
    pub drains: Drains,
    pub amnesias: Vec<Amnesia>,
}

impl Harm {
    pub fn new(plan: Plan, rng: Rng) -> Self {
        let (round, counts, incidents, drains, amnesias) = Default::default();
        Self { plan, rng, round, rounds: 0, counts, incidents, drains, amnesias }
    }

    pub fn has_tried_all(&self) -> bool {
        self.tried() >= Fault::ROUND.len()
    }

    fn tried(&self) -> usize {
        Fault::ROUND.iter().filter(|fault| self.counts.contains_key(fault)).count()
    }

    /// How many jobs may have been submitted by the end of the next fault.
    pub fn jobs_allowed(&self) -> u32 {
        let share = self.plan.jobs as usize * (self.tried() + 1) / Fault::ROUND.len();
        let share = share.try_into().unwrap_or(u32::MAX);
        if self.plan.is_brief { self.plan.jobs.min(share) } else { self.plan.jobs }
    }

    fn next(&mut self, site: &Site, submitted: u32) -> Fault {
        let can_upgrade =
            !site.has_newer_controller.get() && talks_to(release_of(NEWER), release());
        if can_upgrade && submitted >= self.plan.jobs / 2 {
            return Fault::UpgradeController;
        }
        if self.round.is_empty() {
            self.round = Fault::ROUND.into();
            if !self.rounds.is_multiple_of(ROUNDS_PER_AMNESIA) {
                self.round.retain(|fault| *fault != Fault::KillController);
            }
            self.rounds += 1;
            self.rng.shuffle(&mut self.round);
        }
        self.round.pop().expect("a fault")
    }

    pub fn inflict(&mut self, site: &Site, submitted: u32) {
        let (fault, cluster) = (self.next(site, submitted), &site.cluster);
        let nodes = NODES.into_iter().filter(|node| !(fault.replaces_slurmd() && *node == ELDER));
        let node = self.rng.choice(nodes.collect::<Vec<_>>()).expect("a node");
        let [length, calm] =
            [(); 2].map(|()| self.plan.longest_fault * self.rng.u32(3..=100) / 100);
        let pick = self.rng.u32(..) as usize;
        let step = self.rng.i64(1..=LONGEST_CLOCK_STEP) * if self.rng.bool() { 1 } else { -1 };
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
        let pid_in = |file| read(file).trim().parse().expect("a pid");
        // No hang lasts long enough for anybody to give up, so slurmd is asked meanwhile.
        let hang = |share: &Share| {
            share.hang();
            let needs_tmp_fs = spawn(&format!("SLURMD_NODENAME={node} scontrol show slurmd"));
            sleep(length);
            site.expect_answer(node);
            share.recover();
            needs_tmp_fs.wait();
        };
        let began = root(&format!(
            "date '+[%FT%T.%3N] soak: {fault:?} of {node} for {length:?}' | tee -a {LOGS}/faults.log"
        ))[1..20]
            .to_owned();
        let mut targets = Vec::new();
        match fault {
            Fault::KillSlurmd => {
                cluster.stop_node(node, Signal::KILL);
                sleep(length);
                site.start_node(node);
            }
            Fault::StopSlurmd => pause(cluster.pid(node)),
            Fault::Upgrade => {
                install(Daemons::Tested);
                let pid = cluster.pid(node);
                kill(pid, Signal::HUP);
                // Or the next fault would meet the new slurmd's start.
                let moved = format!("[ /proc/{pid}/exe -ef /usr/sbin/slurmd ]");
                until("the new slurmd", || sh(&moved).user("root").run().status == 0);
                site.expect_answer(node);
            }
            Fault::KillStepd | Fault::StopStepd => {
                let Some((pid, job)) = a_steps_stepd(pick) else { return self.missed(fault, calm) };
                if fault == Fault::KillStepd {
                    targets.push(job);
                    send(pid, Signal::KILL);
                } else {
                    pause(pid);
                }
            }
            Fault::KillMunged => during(
                "kill -KILL $(cat /run/munge/munged.pid)",
                "setpriv --reuid munge --regid munge --clear-groups munged --force --num-threads 4",
            ),
            Fault::StopMunged => pause(pid_in("/run/munge/munged.pid")),
            Fault::KillController => {
                cluster.stop_controller(Signal::KILL);
                self.amnesias.push(amnesia());
                self.drains.note_amnesia();
                sleep(length);
                site.start_controller();
            }
            Fault::RestartController | Fault::UpgradeController => {
                cluster.stop_controller(Signal::TERM);
                sleep(length);
                if fault == Fault::UpgradeController {
                    site.has_newer_controller.set(true);
                }
                site.start_controller();
            }
            Fault::StopController => pause(pid_in("/run/slurmctld.pid")),
            Fault::FillSpool | Fault::ReadOnlySpool => {
                let disk = &site.disks[node];
                if fault == Fault::FillSpool {
                    disk.fill()
                } else {
                    disk.make_read_only()
                }
                sleep(length);
                disk.repair();
                self.drains.note_repair(node);
            }
            Fault::TakePids => {
                let Some(group) = site.pids.get(node) else { return self.missed(fault, calm) };
                during(
                    &format!("echo 1 >{group}/pids.max"),
                    &format!("echo max >{group}/pids.max"),
                );
            }
            Fault::TakeDescriptors => {
                let limit = format!("prlimit --pid {} --nofile", cluster.pid(node));
                let old = root(&format!("{limit} --noheadings --output SOFT"));
                during(&format!("{limit}=8:"), &format!("{limit}={old}:"));
            }
            Fault::CutLink => {
                during(&format!("ip link set to-{node} down"), &format!("ip link set to-{node} up"))
            }
            Fault::HangLog => hang(&site.log),
            Fault::HangTmpFs => hang(&site.tmp_fs),
            Fault::HangPlugStack => hang(&site.plug_stack),
            Fault::StepClock => {
                for offset in [step, -step] {
                    site.clock.set(offset);
                    sleep(length / 2);
                }
                site.clock.set(0);
            }
            Fault::Suspend | Fault::SuspendWhileAway | Fault::ResumeWhileAway => {
                targets = suspend(site, fault, node, length);
            }
        }
        *self.counts.entry(fault).or_default() += 1;
        // A daemon that has just been started, or has paused after a failure, takes a moment.
        let ended = root("date -d '1 second' +%FT%T");
        self.incidents.push(Incident { fault, node, targets, began, ended });
        sleep(calm);
        self.drains.review();
    }

    /// It has had its turn, but does not count.
    fn missed(&mut self, fault: Fault, calm: Duration) {
        self.counts.entry(fault).or_default();
        sleep(calm);
    }
}

/// Returns the jobs. Each order has arrived before the next is given, since they may overtake.
fn suspend(site: &Site, fault: Fault, node: &'static str, length: Duration) -> Vec<u32> {
    let stop = || site.cluster.stop_node(node, Signal::KILL);
    if fault == Fault::SuspendWhileAway {
        stop();
    }
    let suspension = Suspension::order(node);
    if fault == Fault::SuspendWhileAway {
        sleep(length);
        site.start_node(node);
        sleep(LATE_ORDER);
    }
    suspension.wait_obeyed();
    match fault {
        Fault::ResumeWhileAway => stop(),
        Fault::Suspend => sleep(length),
        _ => {}
    }
    suspension.lift();
    if fault == Fault::ResumeWhileAway {
        sleep(length);
        site.start_node(node);
    }
    suspension.jobs
}

/// The controller collects its state a moment before it writes the file.
fn amnesia() -> Amnesia {
    let saved = "$(stat -c %Y /var/lib/slurm/slurmctld/job_state || echo 3)";
    Amnesia {
        saved: root(&format!("date -d @$(({saved} - 3)) +%FT%T")),
        killed: root("date +%FT%T"),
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

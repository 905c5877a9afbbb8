//! The soak: mixed jobs flow through a real cluster while its parts are made to fail.

mod audit;
mod drains;
mod fault;
mod footprint;
mod harm;
mod jobs;
mod ledger;
mod site;
mod suspension;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::footprint::Footprints;
use self::harm::Harm;
use self::site::Site;
use crate::Debian;

pub const TREE: Debian = Debian::Trixie;
/// The tree whose controller takes over half-way.
pub const NEWER: Debian = Debian::Testing;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub jobs: u32,
    pub seed: u64,
    /// The most jobs that are queued or running at once.
    pub in_flight: usize,
    /// The longest that a fault lasts, and the longest calm after it.
    pub longest_fault: Duration,
    /// Spreads the jobs over one round of faults, and does not sit out the controller's timers.
    pub is_brief: bool,
}

/// Call in a sandbox of [`TREE`] with [`NEWER`] as a guest.
pub fn run(plan: Plan) {
    // One thread's failure ends the run, while the logs still end with its cause.
    std::panic::set_hook(Box::new(|failure| {
        eprintln!("{failure}");
        std::process::exit(1);
    }));
    let mut rng = Rng::with_seed(plan.seed);
    let (site, started) = (Site::start(), Instant::now());
    let (mut footprints, mut harm) = (Footprints::start(&site), Harm::new(plan, rng.fork()));
    let (submitted, allowed) = (AtomicU32::new(0), AtomicU32::new(0));
    let submissions = std::thread::scope(|scope| {
        let flow = scope.spawn(|| jobs::flow(plan, &mut rng, &allowed, &submitted));
        while !flow.is_finished() || !harm.has_tried_all() {
            allowed.store(harm.jobs_allowed(), Ordering::Relaxed);
            let done = submitted.load(Ordering::Relaxed);
            harm.inflict(&site, done);
            if footprints.note(&site, done, plan.jobs) {
                println!("{done} jobs after {} s", started.elapsed().as_secs());
            }
        }
        flow.join().expect("the jobs")
    });
    println!("{} jobs in {} s, under {:?}", plan.jobs, started.elapsed().as_secs(), harm.counts);
    audit::settle(&site, &harm.drains, plan.is_brief);
    println!("The last ended after {} s", started.elapsed().as_secs());
    println!("The nodes resumed themselves {} times", drains::own_resumes());
    let balances = ledger::balances(&submissions, &harm);
    audit::nothing_is_left(&site);
    footprints.check(&site);
    assert!(balances, "the jobs above are not accounted for");
    println!("Each job is accounted for, no healthy node drained, and nothing piles up.");
}

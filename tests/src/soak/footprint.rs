//! Whether slurmd's memory and descriptors grow with the jobs that it has run.

use super::site::{ELDER, NODES, Site};
use crate::wait::retry;
use crate::*;

/// A node's tables of recent jobs have reached their size by then.
const WARM_AFTER_JOBS: u32 = 2500;
/// What the allocator may keep of a peak.
const SPARE_KIB: u32 = 1024;
const SPARE_DESCRIPTORS: usize = 2;
const NOTES: u32 = 10;

pub struct Footprints {
    idle_descriptors: usize,
    /// The jobs submitted so far, and the KiB of the elder's own memory then.
    memory: Vec<(u32, u32)>,
}

fn descriptors(site: &Site, node: &str) -> usize {
    let directory = format!("/proc/{}/fd", site.cluster.pid(node));
    std::fs::read_dir(directory).expect("a live slurmd").count()
}

fn memory(site: &Site) -> u32 {
    let status = read(format!("/proc/{}/status", site.cluster.pid(ELDER)));
    let kib = status.split_once("RssAnon:").and_then(|(_, rest)| rest.split_whitespace().next());
    kib.and_then(|kib| kib.parse().ok()).expect("slurmd's memory")
}

impl Footprints {
    pub fn start(site: &Site) -> Self {
        Self { idle_descriptors: descriptors(site, ELDER), memory: vec![(0, memory(site))] }
    }

    /// Returns whether another tenth of the jobs was done, which is when it looks.
    pub fn note(&mut self, site: &Site, done: u32, all: u32) -> bool {
        let is_due =
            self.memory.last().is_some_and(|(last, _)| done * NOTES / all > last * NOTES / all);
        self.memory.extend(is_due.then(|| (done, memory(site))));
        is_due
    }

    /// Call when the nodes are idle again.
    pub fn check(&self, site: &Site) {
        let most = self.idle_descriptors + SPARE_DESCRIPTORS;
        let counts = retry(|| match NODES.map(|node| descriptors(site, node)) {
            counts if counts.iter().all(|count| *count <= most) => Ok(counts),
            counts => Err(format!("the slurmds hold {counts:?} descriptors, not {most}")),
        });
        let now = memory(site);
        println!("descriptors: {} before, {counts:?} after", self.idle_descriptors);
        println!("KiB of slurmd on {ELDER}, by jobs: {:?}, and {now} after", self.memory);
        // A run too short to warm up must at least stay within the tables' size.
        let warm = self.memory.iter().find(|(jobs, _)| *jobs >= WARM_AFTER_JOBS);
        let allowed = warm.map_or(self.memory[0].1 + 4 * SPARE_KIB, |(_, kib)| kib + SPARE_KIB);
        assert!(now <= allowed, "slurmd has grown to {now} KiB, beyond {allowed}");
    }
}

//! Which nodes may be out of service, and who has to bring them back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use slurmd_link::NodeRecord;

use super::site::NODES;
use crate::observe::waits;
use crate::trace::{NODE_RECORD, open_spool};
use crate::*;

const TIME_TO_RETURN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Drains {
    /// When each node's spool was last repaired.
    repaired: BTreeMap<&'static str, Instant>,
    /// A killed controller may have forgotten that a node resumed.
    amnesia: Option<Instant>,
}

impl Drains {
    pub fn note_repair(&mut self, node: &'static str) {
        self.repaired.insert(node, Instant::now());
    }

    pub fn note_amnesia(&mut self) {
        self.amnesia = Some(Instant::now());
    }

    /// Only a failed spool drains a node, which then returns by itself. Says whether all are back.
    pub fn review(&self) -> bool {
        let out = run("sinfo -h -N -t drain,down -o '%N %E'").stdout;
        for line in out.lines() {
            let (node, reason) = line.split_once(' ').expect("a node and a reason");
            let repaired = self.repaired.get(node).filter(|time| time.elapsed() < TIME_TO_RETURN);
            // A script that found no room has failed, and no node can tell that it would pass now.
            let is_lasting = reason.contains("No space left");
            let Some(&repaired) =
                repaired.filter(|_| is_lasting || reason.starts_with("SlurmdSpoolDir"))
            else {
                panic!("healthy {node} is out: {reason}\n{}", errors(node));
            };
            if is_lasting || self.amnesia > Some(repaired) || is_backing_off(node) {
                let _ = sh(&format!("scontrol update node={node} state=resume")).user("root").run();
            }
        }
        out.is_empty()
    }
}

/// How often the nodes have resumed themselves.
pub fn own_resumes() -> u32 {
    NODES.into_iter().map(resumes).sum()
}

fn resumes(node: &str) -> u32 {
    let record = open_spool(node).load::<NodeRecord>(&NODE_RECORD.into()).expect("a sound record");
    record.and_then(|record| record.resumes).map_or(0, |(count, _)| count)
}

/// It knows that the cause is gone, and would wait for minutes since that has happened before.
fn is_backing_off(node: &str) -> bool {
    resumes(node) > 0 && waits(node, "resume").is_ok_and(|waits| !waits.is_empty())
}

fn errors(node: &str) -> String {
    root(&format!(
        "cd {LOGS}; grep -E 'soak|error|warning' {node}.log faults.log | sort -t[ -k2 | tail -n 40"
    ))
}

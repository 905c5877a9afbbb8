//! Memory and disk against the `NodeName` line, and the line that would be right.

use std::fmt;

use slurmd_release::Release;

use super::Vitals;
use crate::config::Setup;

/// The machine has less than its line says.
pub struct Shortfall {
    key: &'static str,
    configured_mib: u64,
    found_mib: u64,
    /// The controller takes the node out of service for it.
    pub is_refused: bool,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, configured_mib, found_mib, is_refused } = self;
        write!(f, "The NodeName line has {key}={configured_mib} but the machine has {found_mib}")?;
        f.write_str(if *is_refused { ", so the controller will refuse this node" } else { "" })
    }
}

pub fn shortfalls(setup: &Setup, tmp_disk_mb: u32) -> Vec<Shortfall> {
    let (line, node) = (setup.node.hardware, &setup.node);
    let figures = [
        (
            "RealMemory",
            line.real_memory_mib,
            Vitals::now().real_memory_mb,
            setup.config.least_memory_percent(node),
        ),
        ("TmpDisk", line.tmp_disk_mib.into(), tmp_disk_mb.into(), 100.0),
    ];
    let short = figures.into_iter().filter(|(_, configured, found, _)| found < configured);
    short
        .map(|(key, configured_mib, found_mib, percent)| {
            let is_low = (found_mib as f64) / (configured_mib as f64) * 100.0 < percent;
            let is_refused = is_low && !node.parameters.config_overrides;
            Shortfall { key, configured_mib, found_mib, is_refused }
        })
        .collect()
}

/// The node's hardware keys, with those that are wrong put right.
pub fn corrected_line(setup: &Setup, release: Release, tmp_disk_mb: u32) -> String {
    let (topology, line) = (setup.topology(release), setup.node.hardware);
    let cpus = if topology.warnings.is_empty() { topology.registered } else { topology.detected };
    let memory = line.real_memory_mib.min(Vitals::now().real_memory_mb);
    let disk = line.tmp_disk_mib.min(tmp_disk_mb);
    let disk = if line.tmp_disk_mib > 0 { format!(" TmpDisk={disk}") } else { String::new() };
    format!("NodeName={} {} RealMemory={memory}{disk}", setup.node.name, super::cpu_keys(cpus))
}

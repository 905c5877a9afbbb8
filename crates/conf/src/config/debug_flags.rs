//! `DebugFlags`, which `scontrol setdebugflags` changes by their bits.

use std::fmt;

use crate::settings::Settings;

/// By bit, as of 26.05.
const NAMES: &str = "\
    SelectType Steps Triggers CPU_Bind NetworkRaw NO_CONF_HASH Gres MPI Data ConMgr Network \
    Priority Backfill Gang Reservation AuditTLS Sack Switch Energy TLS License Profile \
    Interconnect GLOB_SILENCE Namespace AuditRPCs Protocol BackfillMap TraceJobs Route DB_Assoc \
    DB_Event DB_Job DB_QOS DB_Query DB_Reservation DB_Resource DB_Step DB_Usage DB_WCKey \
    BurstBuffer CpuFrequency Power thread DB_Archive DB_TRES JobComp NodeFeatures Federation \
    Hetjob Accrue DBD_Agent Agent Dependency JobAccountGather Cgroup Script Metrics";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DebugFlags(pub u64);

impl DebugFlags {
    /// `AuditRPCs` and `Protocol`.
    pub const REQUESTS: Self = Self(1 << 25 | 1 << 26);
    pub const ROUTE: Self = Self(1 << 29);

    pub(super) fn read(settings: &Settings) -> Self {
        let set = named_bits().filter(|(name, _)| settings.has_word("DebugFlags", name));
        Self(set.map(|(_, bit)| bit).sum())
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

fn named_bits() -> impl Iterator<Item = (&'static str, u64)> {
    NAMES.split(' ').zip((0..u64::BITS).map(|bit| 1 << bit))
}

impl fmt::Display for DebugFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = named_bits().filter(|(_, bit)| self.0 & bit != 0);
        let mut names: Vec<_> = set.map(|(name, _)| name).collect();
        names.sort_unstable();
        f.write_str(&if names.is_empty() { "none".into() } else { names.join(",") })
    }
}

//! `OverMemoryKill` and `VSizeFactor`: memory limits that need no cgroup.

use std::fmt;

use slurmd_conf::Config;
use slurmd_link::{Allowance, Usage};

use crate::id;

fn virtual_memory_limit(config: &Config, mib: u64) -> Option<u64> {
    let limit = u128::from(mib) * (1 << 20) * u128::from(config.vsize_factor) / 100;
    u64::try_from(limit).ok().filter(|limit| *limit != 0)
}

/// What a step or job that was given `mib` may use before it is killed, if it ever is.
pub fn allowance(config: &Config, mib: u64) -> Option<Allowance> {
    (config.job_acct_gather_params.over_memory_kill && mib != 0).then(|| Allowance {
        memory: mib.saturating_mul(1 << 20),
        virtual_memory: virtual_memory_limit(config, mib),
    })
}

pub fn resident_bytes(now: &Usage) -> Option<u64> {
    now.input.get(&id::MEMORY)?.total
}

/// Displays as stock's words, which follow `StepId=7.0 ` or `Job 7 `.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Excess {
    kind: &'static str,
    used: u64,
    limit: u64,
}

impl Excess {
    /// `now` is the current usage of a step, or the merged usage of a job's steps.
    pub fn find(now: &Usage, allowance: Allowance) -> Option<Self> {
        let over = |kind, id, limit| {
            let used = now.input.get(&id)?.total?;
            (used > limit).then_some(Self { kind, used, limit })
        };
        over("memory", id::MEMORY, allowance.memory)
            .or_else(|| over("virtual memory", id::VIRTUAL_MEMORY, allowance.virtual_memory?))
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, used, limit } = self;
        write!(f, "exceeded {kind} limit ({used} > {limit}), being killed")
    }
}

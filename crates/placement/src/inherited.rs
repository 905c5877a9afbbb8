//! Limits, umask and priority, which the submitting command passes on in variables.

use slurmd_conf::{Config, PropagatePriority, Rlimit};

use crate::Environment;

/// What to apply to each task's process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inherited {
    /// To be applied in order.
    pub limits: Vec<Limit>,
    /// It also governs the output files. `None` leaves slurmd's.
    pub umask: Option<u32>,
    pub priority: Priority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub resource: Rlimit,
    /// `u64::MAX` is unlimited.
    pub value: u64,
    pub kind: LimitKind,
}

impl Limit {
    /// As in `RLIMIT_<name>`.
    pub fn name(&self) -> &'static str {
        let named = Rlimit::NAMED.iter().find(|(_, resource)| *resource == self.resource);
        named.map_or("", |(name, _)| name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitKind {
    /// The soft limit, silently cut down to the hard one.
    Propagated,
    /// The soft limit, from `--propagate`. If it cannot be set the user is told, and the task runs.
    Requested,
    /// Both limits, where the hard one is higher.
    Ceiling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Unchanged,
    Nice(i32),
    /// This, but at least one above the daemon's own nice value.
    NicerThanDaemon(i32),
}

impl Priority {
    /// The tasks' nice value, if it is to be set.
    pub fn nice(self, daemon: i32) -> Option<i32> {
        match self {
            Self::Unchanged => None,
            Self::Nice(nice) => Some(nice),
            Self::NicerThanDaemon(nice) => Some(nice.max(daemon.saturating_add(1))),
        }
    }
}

impl Inherited {
    /// Removes the variables that must not reach a later `srun`. A shell may change its umask, so
    /// `SLURM_UMASK` goes only from one that `is_shell`: a batch script or an interactive step.
    pub(crate) fn take(
        env: &mut Environment,
        config: &Config,
        memory_mb: u64,
        is_shell: bool,
    ) -> Self {
        let mut limits: Vec<Limit> = Rlimit::NAMED
            .iter()
            .filter_map(|&(name, resource)| take_limit(env, name, resource))
            .filter(|limit| {
                limit.kind == LimitKind::Requested
                    || config.propagate_limits.contains(&limit.resource)
            })
            .collect();
        let memory = memory_mb.saturating_mul(1 << 20);
        let address_space = u128::from(memory) * u128::from(config.vsize_factor) / 100;
        let address_space = u64::try_from(address_space).unwrap_or(u64::MAX);
        for (resource, value) in [(Rlimit::Rss, memory), (Rlimit::As, address_space)] {
            if value > 0 {
                limits.push(Limit { resource, value, kind: LimitKind::Ceiling });
            }
        }

        let umask =
            env.get("SLURM_UMASK").and_then(|text| u32::from_str_radix(text.to_str()?, 8).ok());
        if is_shell {
            env.remove("SLURM_UMASK");
        }

        let nice = env.number("SLURM_PRIO_PROCESS").unwrap_or(0);
        let priority = match config.propagate_priority {
            PropagatePriority::Off => Priority::Unchanged,
            PropagatePriority::On => Priority::Nice(nice),
            PropagatePriority::Nicer => Priority::NicerThanDaemon(nice),
        };
        if priority != Priority::Unchanged {
            env.remove("SLURM_PRIO_PROCESS");
        }
        Self { limits, umask: umask.map(|mask| mask & 0o777), priority }
    }
}

/// A value that is no number stays in the environment.
fn take_limit(env: &mut Environment, name: &str, resource: Rlimit) -> Option<Limit> {
    let variable = format!("SLURM_RLIMIT_{name}");
    let text = env.get(&variable)?.to_str()?;
    let (kind, number) = match text.strip_prefix('U') {
        Some(number) => (LimitKind::Requested, number),
        None => (LimitKind::Propagated, text),
    };
    let value = number.parse().ok()?;
    env.remove(&variable);
    Some(Limit { resource, value, kind })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::config;

    fn take(
        settings: &str,
        memory_mb: u64,
        is_shell: bool,
    ) -> (Inherited, Vec<std::ffi::OsString>) {
        let mut env = Environment::from_entries([
            "SLURM_RLIMIT_CPU=18446744073709551615",
            "SLURM_RLIMIT_STACK=8192",
            "SLURM_RLIMIT_CORE=U100",
            "SLURM_RLIMIT_AS=much",
            "SLURM_UMASK=0027",
            "SLURM_PRIO_PROCESS=-3",
        ]);
        (Inherited::take(&mut env, &config(settings), memory_mb, is_shell), env.entries().collect())
    }

    #[test]
    fn the_user_may_ask_for_a_limit_that_the_site_does_not_pass_on() {
        let (found, left) = take("PropagateResourceLimitsExcept=CORE,STACK", 0, false);
        let cpu = Limit { resource: Rlimit::Cpu, value: u64::MAX, kind: LimitKind::Propagated };
        let core = Limit { resource: Rlimit::Core, value: 100, kind: LimitKind::Requested };
        let priority = Priority::Unchanged;
        assert_eq!(found, Inherited { limits: vec![cpu, core], umask: Some(0o27), priority });
        assert_eq!(left, ["SLURM_RLIMIT_AS=much", "SLURM_UMASK=0027", "SLURM_PRIO_PROCESS=-3"]);
    }

    #[test]
    fn memory_caps_the_resident_size_and_the_address_space() {
        let (found, _) = take("VSizeFactor=150", 2, false);
        let last: Vec<_> =
            found.limits[3..].iter().map(|limit| (limit.name(), limit.value)).collect();
        assert_eq!(last, [("RSS", 2 << 20), ("AS", 3 << 20)]);
    }

    #[test]
    fn priority_is_passed_on_as_configured() {
        let (found, left) = take("PropagatePrioProcess=1", 0, true);
        assert_eq!((found.priority.nice(0), left), (Some(-3), vec!["SLURM_RLIMIT_AS=much".into()]));
        assert_eq!(take("PropagatePrioProcess=2", 0, true).0.priority.nice(0), Some(1));
    }
}

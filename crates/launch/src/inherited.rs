//! Limits, umask and priority, which the submitting command passes on in variables.

use slurmd_conf::{Config, PropagatePriority, Rlimit};

use crate::Environment;

/// What to apply to each task's process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inherited {
    /// The limits that the task takes from its `SLURM_RLIMIT_*` variables, which a task prolog may change.
    pub propagated: Vec<&'static str>,
    /// Soft and hard limits that follow from the memory, by name.
    pub ceilings: Vec<(&'static str, u64)>,
    /// It also governs the output files. `None` leaves slurmd's.
    pub umask: Option<u32>,
    pub priority: Priority,
    /// The priority is to be passed on, but the submitter named none.
    pub lacks_priority: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Unchanged,
    Nice(i32),
    /// This, but at least one above the daemon's own nice value.
    NicerThanDaemon(i32),
}

impl Priority {
    /// The value asked for, where the least that a task gets depends on what it inherits.
    pub fn nicer(self) -> Option<i32> {
        if let Self::NicerThanDaemon(nice) = self { Some(nice) } else { None }
    }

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
        let named =
            Rlimit::NAMED.iter().filter(|(_, resource)| config.propagate_limits.contains(resource));
        let propagated = named.map(|(name, _)| *name).collect();
        let ceilings = memory_ceilings(config, memory_mb).collect();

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
        let lacks_priority =
            priority != Priority::Unchanged && env.get("SLURM_PRIO_PROCESS").is_none();
        if priority != Priority::Unchanged {
            env.remove("SLURM_PRIO_PROCESS");
        }
        Self {
            propagated,
            ceilings,
            umask: umask.map(|mask| mask & 0o777),
            priority,
            lacks_priority,
        }
    }
}

/// The limits that follow from a step's memory, by name.
pub fn memory_ceilings(
    config: &Config,
    memory_mb: u64,
) -> impl Iterator<Item = (&'static str, u64)> {
    let memory = memory_mb.saturating_mul(1 << 20);
    let address_space = u128::from(memory) * u128::from(config.vsize_factor) / 100;
    let address_space = u64::try_from(address_space).unwrap_or(u64::MAX);
    [("RSS", memory), ("AS", address_space)].into_iter().filter(|(_, value)| *value > 0)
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
        let mut env = Environment::from_entries(["SLURM_UMASK=0027", "SLURM_PRIO_PROCESS=-3"]);
        (Inherited::take(&mut env, &config(settings), memory_mb, is_shell), env.entries().collect())
    }

    #[test]
    fn the_site_chooses_which_limits_are_passed_on() {
        let (found, left) = take("PropagateResourceLimits=CORE,STACK", 0, false);
        let (propagated, priority) = (vec!["STACK", "CORE"], Priority::Unchanged);
        assert_eq!(
            found,
            Inherited {
                propagated,
                ceilings: Vec::new(),
                umask: Some(0o27),
                priority,
                lacks_priority: false
            }
        );
        assert_eq!(left, ["SLURM_UMASK=0027", "SLURM_PRIO_PROCESS=-3"]);
    }

    #[test]
    fn memory_caps_the_resident_size_and_the_address_space() {
        assert_eq!(
            take("VSizeFactor=150", 2, false).0.ceilings,
            [("RSS", 2 << 20), ("AS", 3 << 20)]
        );
    }

    #[test]
    fn a_missing_priority_matters_only_where_it_is_passed_on() {
        let bare =
            |settings| Inherited::take(&mut Environment::default(), &config(settings), 0, true);
        assert!(bare("PropagatePrioProcess=1").lacks_priority);
        assert!(!bare("").lacks_priority);
        assert!(!take("PropagatePrioProcess=1", 0, true).0.lacks_priority);
    }

    #[test]
    fn priority_is_passed_on_as_configured() {
        let (found, left) = take("PropagatePrioProcess=1", 0, true);
        assert_eq!((found.priority.nice(0), left), (Some(-3), Vec::new()));
        assert_eq!(take("PropagatePrioProcess=2", 0, true).0.priority.nice(0), Some(1));
    }
}

//! The variables of a process that acts for the user.

use std::ffi::{OsStr, OsString};

use slurmd_link::{Task, Variable};
use slurmd_spank::Change;

use crate::step::Step;

pub struct Environment(pub Vec<Variable>);

impl Environment {
    /// What the tasks have in common, as the features have left it.
    pub fn of_step(step: &Step) -> Self {
        let mut environment = Self(step.spec.program.environment.clone());
        step.features.iter().for_each(|feature| feature.set_variables(&mut environment));
        environment
    }

    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.iter().find(|(known, _)| known == name.as_ref()).map(|(_, value)| value.as_os_str())
    }

    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl Into<OsString>) {
        match self.0.iter_mut().find(|(known, _)| known == name.as_ref()) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((name.as_ref().into(), value.into())),
        }
    }

    pub fn unset(&mut self, name: &OsStr) {
        self.0.retain(|(known, _)| known != name);
    }

    pub fn change(&mut self, changes: &[Change]) {
        for (name, value) in changes {
            match value {
                Some(value) => self.set(name, value),
                None => self.unset(name),
            }
        }
    }
}

/// What an epilog or `task_exit` is told of the task. They have the step's devices, not the task's.
pub fn exit_variables(task: &Task) -> Vec<Variable> {
    let is_rank = |(name, _): &&Variable| name == "SLURM_PROCID" || name == "SLURM_LOCALID";
    let context = ("SLURM_SCRIPT_CONTEXT".into(), "epilog_task".into());
    task.environment.iter().filter(is_rank).cloned().chain([context]).collect()
}

//! What SPANK plugins can ask about a step.

use std::ffi::OsString;

use slurmd_launch::{Host, Slice};
use slurmd_link::{Step, StepPlugins};
use slurmd_placement::IdSet;
use slurmd_wire::{BatchLaunch, Credential, JobOption, LaunchTasks, NO_VAL};

use super::Plugins;
use crate::config::Setup;

/// Which kind of step it is, with what only that kind knows.
pub enum Origin<'a> {
    Batch(&'a BatchLaunch),
    Tasks(&'a LaunchTasks, &'a Slice),
    Extern { credential: &'a Credential, rank: u32 },
}

pub fn attach(
    plugins: &Plugins,
    setup: &Setup,
    host: &Host<'_>,
    origin: Origin<'_>,
    mut step: Step,
) -> Step {
    let Some(stack) = plugins.for_steps() else {
        step.program.environment.retain(|(name, _)| !slurmd_spank::carries_option(name));
        return step;
    };
    let common = |credential: &Credential| StepPlugins {
        stack,
        cores: cores(host, credential),
        restarts: credential.restart_count.into(),
        array: (credential.step_id.job, NO_VAL),
        contained: setup.node.parameters.contain_spank,
        ..Default::default()
    };
    let plugins = match origin {
        Origin::Batch(launch) => {
            let cpus = launch.cpus_per_node.get(0).unwrap_or_default();
            StepPlugins {
                task_count: launch.task_count,
                cpus,
                cpus_per_task: cpus,
                array: (launch.array_job_id, launch.array_task_id.unwrap_or(NO_VAL)),
                ..common(&launch.credential)
            }
        }
        Origin::Tasks(launch, slice) => {
            let number = |wanted: &str| {
                let variable = step.program.environment.iter().find(|(name, _)| name == wanted);
                variable?.1.to_str()?.parse().ok()
            };
            StepPlugins {
                options: launch.options.iter().filter_map(option).collect(),
                node_count: launch.task_ids.len().try_into().unwrap_or(u32::MAX),
                node_index: slice.node_index,
                task_count: launch.task_count,
                cpus: slice.cpus.try_into().unwrap_or(u16::MAX),
                cpus_per_task: slice.cpus_per_task,
                array: (
                    number("SLURM_ARRAY_JOB_ID").unwrap_or(launch.step_id.job),
                    number("SLURM_ARRAY_TASK_ID").unwrap_or(NO_VAL),
                ),
                ..common(&launch.credential)
            }
        }
        Origin::Extern { credential, rank } => StepPlugins {
            node_count: credential.job_node_count,
            node_index: rank,
            task_count: credential.job_node_count,
            cpus_per_task: 1,
            ..common(credential)
        },
    };
    Step { plugins: Some(plugins), ..step }
}

fn option(option: &JobOption) -> Option<(OsString, Option<OsString>)> {
    let name = option.name.clone().filter(|_| option.kind == JobOption::SPANK)?;
    Some((name.into(), option.argument.clone().map(Into::into)))
}

fn cores(host: &Host<'_>, credential: &Credential) -> (String, String) {
    let list = |bitmap: &Option<_>| {
        let cores = slurmd_placement::own_cores(host, credential, bitmap.as_ref());
        cores.as_ref().map(IdSet::to_string).unwrap_or_default()
    };
    (list(&credential.job_cores), list(&credential.step_cores))
}

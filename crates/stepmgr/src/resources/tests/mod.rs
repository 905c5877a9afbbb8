mod cores;
mod gres;
mod nodes;
mod properties;
mod requests;
mod tasks;

use slurmd_release::Release;
use slurmd_wire::records::StepmgrRecords;
use slurmd_wire::{MEM_PER_CPU, NO_VAL, ReturnCode, StepCreate, StepFlags, Version};

use super::testing::{add_devices, records, request};
use super::*;

fn site() -> Site {
    let gres_types = ["gpu", "shard", "bandwidth"].map(String::from).to_vec();
    let tres = vec![(1001, "gres/gpu".to_owned()), (1002, "gres/gpu:b".to_owned())];
    Site { gres_types, tres, ..Site::default() }
}

fn under(version: Version, records: &StepmgrRecords) -> Resources {
    Resources::new(records, &site(), Release::new(version)).unwrap()
}

fn job(shapes: &[(u16, u16, u16)]) -> Resources {
    under(Version::V26_05, &records(shapes))
}

/// The request that srun makes of these options. It is `--exact` unless it has `whole`.
fn srun(options: &str) -> StepCreate {
    let mut step = request(1, 1);
    let (mut per_task, mut most) = (1, None);
    for option in options.split_whitespace() {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let number = || value.parse::<u32>().unwrap();
        let short = || value.parse::<u16>().unwrap();
        let text = Some(value.into());
        let gres = Some(format!("gres/{value}").into());
        match name {
            "N" => step.min_nodes = number(),
            "max" => most = Some(number()),
            "n" => step.task_count = value.parse().unwrap_or(NO_VAL),
            "c" => (per_task, step.tres.per_task) = (number(), Some(format!("cpu:{value}").into())),
            "m" => step.task_distribution = u32::from_str_radix(value, 16).unwrap(),
            "plane" | "per-node" => step.plane_size = short(),
            "per-core" => step.tasks_per_core = short(),
            "per-gpu" => step.tasks_per_tres = short(),
            "threads" => step.threads_per_core = short(),
            "r" => step.relative = Some(short()),
            "w" => step.nodes = text,
            "x" => step.excluded_nodes = text,
            "C" => step.features = text,
            "mem" => step.memory = number().into(),
            "mem-per-cpu" => step.memory = u64::from(number()) | MEM_PER_CPU,
            "ports" => step.reserved_port_count = Some(short()),
            "gres" => step.tres.per_node = if value == "none" { text } else { gres },
            "total" => step.tres.total = gres,
            "task" => step.tres.per_task = gres,
            "cpus-per" => step.tres.cpus_per_tres = gres,
            "mem-per" => step.tres.memory_per_tres = gres,
            "whole" => step.flags |= StepFlags::WHOLE,
            "overlap" => step.flags |= StepFlags::OVERLAP_FORCE,
            "overcommit" => step.flags |= StepFlags::OVERCOMMIT,
            "interactive" => step.flags |= StepFlags::INTERACTIVE,
            "launcher" => step.flags |= StepFlags::EXTERNAL_LAUNCHER,
            _ => panic!("unknown option {option}"),
        }
    }
    step.max_nodes = most.unwrap_or(step.min_nodes);
    step.cpu_count = step.task_count.saturating_mul(per_task).min(NO_VAL);
    step
}

impl Resources {
    fn try_run(&mut self, options: &str) -> Result<Grant, Refusal> {
        self.place(&self.demand(&srun(options))?)
    }

    #[track_caller]
    fn run(&mut self, options: &str) -> Grant {
        self.try_run(options).unwrap()
    }

    /// Runs a step to its end.
    #[track_caller]
    fn ran(&mut self, options: &str) -> Grant {
        let grant = self.run(options);
        self.release(&grant);
        grant
    }

    #[track_caller]
    fn refuses(&mut self, options: &str) -> ReturnCode {
        self.try_run(options).unwrap_err().code
    }

    #[track_caller]
    fn waits_for(&mut self, options: &str) -> Shortage {
        let refusal = self.try_run(options).unwrap_err();
        assert!(refusal.is_busy(), "{refusal:?}");
        refusal.shortage.unwrap()
    }
}

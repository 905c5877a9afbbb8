//! From a step's allocation to the plan of its cgroups.

use slurmd_link::{
    CgroupHome, CgroupTracking, Cgroups, Cpusets, DeviceGrant, MemoryGrant, MemoryRules,
};
use slurmd_release::Release;
use slurmd_wire::StepId;

use super::NodeCgroups;
use crate::layout::{self, Controller};

/// What a step was given on this node. cgroup.conf decides how much of it is enforced.
#[derive(Clone, Debug, Default)]
pub struct Allocation {
    pub id: StepId,
    pub uid: u32,
    pub release: Release,
    /// Each task's number in the step, plus a heterogeneous job's offset.
    pub tasks: Vec<u32>,
    pub cpusets: Cpusets,
    /// 0 is the whole node.
    pub job_mib: u64,
    pub step_mib: u64,
    /// False where the controller does not allocate memory.
    pub limits_memory: bool,
    pub oom_kills_step: bool,
    pub devices: DeviceGrant,
}

impl NodeCgroups {
    /// `None` where nothing is configured to use cgroups.
    pub fn plan(&self, given: Allocation) -> Option<Cgroups> {
        let (home, needs) = (self.home.clone()?, self.needs);
        let tracking = if self.conf.signal_children {
            CgroupTracking::SignalEverything
        } else {
            CgroupTracking::SignalTasks
        };
        Some(Cgroups {
            job: self.job_directory(&home, &given),
            step: layout::step_name(given.id),
            home,
            tracking: needs.tracking.then_some(tracking),
            measured: needs.measuring,
            memory: (needs.memory() && given.limits_memory).then(|| MemoryGrant {
                job_mib: given.job_mib,
                step_mib: given.step_mib,
                rules: self.memory_rules(given.release),
                oom_kills_step: given.oom_kills_step,
            }),
            tasks: given.tasks,
            cpusets: needs.cores.then_some(given.cpusets),
            task_cpusets: given.release.task_cpusets,
            devices: needs.devices.then_some(given.devices),
        })
    }

    fn job_directory(&self, home: &CgroupHome, given: &Allocation) -> String {
        let by_number = layout::job_name(given.id);
        if layout::is_v1(home) {
            return format!("uid_{}/{by_number}", given.uid);
        }
        if given.id.sluid == 0 {
            return by_number;
        }
        let mut names = [by_number, layout::sluid_name(given.id)];
        if given.release.names_cgroups_by_sluid && !self.conf.job_id_paths {
            names.reverse();
        }
        // A job keeps the group that it has, whatever was upgraded or configured since.
        let [usual, other] = names;
        let exists = |name| layout::base(home, Controller::Freezer).child(name).exists();
        if exists(&other) && !exists(&usual) { other } else { usual }
    }

    fn memory_rules(&self, release: Release) -> MemoryRules {
        let conf = &self.conf;
        MemoryRules {
            node_mib: if release.limits_by_detected_memory {
                self.detected_memory_mib
            } else {
                self.configured_memory_mib
            },
            constrain_ram: conf.constrain_ram,
            constrain_swap: conf.constrain_swap,
            allowed_ram_percent: conf.allowed_ram_percent,
            allowed_swap_percent: conf.allowed_swap_percent,
            max_ram_percent: conf.max_ram_percent,
            max_swap_percent: conf.max_swap_percent,
            min_ram_mib: conf.min_ram_mib,
            swappiness: conf.swappiness,
        }
    }
}

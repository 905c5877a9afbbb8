//! A step's cgroups, in enough detail for any process to make, find or remove them.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::sections::sections;

/// Where a node keeps its jobs' cgroups.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CgroupHome {
    /// `<mount>/<controller>/<name>`.
    V1 { mount: OsString, name: String },
    /// The scope's directory, and the controllers to enable below it.
    V2 { scope: OsString, controllers: Vec<String> },
}

sections! {
    pub struct Cgroups {
        1 required home: CgroupHome,
        /// The job's directory below the home, such as `job_7` or `uid_1000/job_7`.
        2 required job: String,
        /// The step's directory below the job's.
        3 required step: String,
        /// The number in the name of each task's directory, in the order of the step's tasks.
        4 required tasks: Vec<u32>,
        /// Present under proctrack/cgroup.
        5 critical tracking: Option<CgroupTracking>,
        /// jobacct_gather/cgroup reads the tasks' counters.
        6 required measured: bool,
        7 critical cpusets: Option<Cpusets>,
        8 critical memory: Option<MemoryGrant>,
        9 critical devices: Option<DeviceGrant>,
        /// In v1, each task has a directory in the cpuset hierarchy too.
        10 required task_cpusets: bool,
    }
}

/// Which processes a signal reaches, SIGKILL and SIGSTOP aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CgroupTracking {
    SignalTasks,
    SignalEverything,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpusets {
    pub job: Cpuset,
    pub step: Cpuset,
}

/// Lists as the kernel writes them, such as `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpuset {
    pub cpus: String,
    /// `None` is all of the parent's.
    pub memory_nodes: Option<String>,
}

sections! {
    /// An allocation of 0 is the whole node.
    pub struct MemoryGrant {
        1 required job_mib: u64,
        2 required step_mib: u64,
        3 required rules: MemoryRules,
        4 required oom_kills_step: bool,
    }
}

/// cgroup.conf's rules for turning an allocation into limits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryRules {
    pub node_mib: u64,
    pub constrain_ram: bool,
    pub constrain_swap: bool,
    pub allowed_ram_percent: f32,
    pub allowed_swap_percent: f32,
    pub max_ram_percent: f32,
    pub max_swap_percent: f32,
    pub min_ram_mib: u64,
    pub swappiness: Option<u8>,
}

/// Each level may open a device unless it, or a level above it, is denied that device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceGrant {
    pub denied_to_job: Vec<DeviceNumber>,
    pub denied_to_step: Vec<DeviceNumber>,
    /// In the order of the step's tasks. May be shorter.
    pub denied_to_tasks: Vec<Vec<DeviceNumber>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceNumber {
    /// A block device, not a character device.
    pub block: bool,
    pub major: u32,
    pub minor: u32,
}

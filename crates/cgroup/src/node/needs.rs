//! Which settings ask for cgroups.

use slurmd_conf::{CgroupConf, Config, ProctrackType};

pub const TRACKING: &str = "ProctrackType=proctrack/cgroup";
pub const MEASURING: &str = "JobAcctGatherType=jobacct_gather/cgroup";
pub const CORES: &str = "ConstrainCores";
pub const RAM: &str = "ConstrainRAMSpace";
pub const SWAP: &str = "ConstrainSwapSpace";
pub const DEVICES: &str = "ConstrainDevices";

pub const NO_SWAP: &str = "the kernel does not count swap; boot it with swapaccount=1";
pub const NO_FREEZER: &str = "the kernel has no freezer in cgroup v2";

#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub tracking: bool,
    pub measuring: bool,
    pub cores: bool,
    pub ram: bool,
    pub swap: bool,
    pub devices: bool,
}

impl Needs {
    pub fn new(config: &Config, conf: &CgroupConf) -> Self {
        Self {
            tracking: config.proctrack_type == ProctrackType::Cgroup,
            measuring: config.plugins.job_acct_gather.as_deref() == Some("cgroup"),
            cores: conf.constrain_cores,
            ram: conf.constrain_ram,
            swap: conf.constrain_swap,
            devices: conf.constrain_devices,
        }
    }

    pub fn memory(self) -> bool {
        self.ram || self.swap
    }

    /// The settings that are on.
    pub fn settings(self) -> impl Iterator<Item = &'static str> {
        let all = [
            (TRACKING, self.tracking),
            (CORES, self.cores),
            (RAM, self.ram),
            (SWAP, self.swap),
            (DEVICES, self.devices),
            (MEASURING, self.measuring),
        ];
        all.into_iter().filter_map(|(setting, on)| on.then_some(setting))
    }

    pub fn first(self) -> Option<&'static str> {
        self.settings().next()
    }
}

/// Turns a failure into one that names the setting that it defeats.
pub fn defeats<E: ToString>(setting: &'static str) -> impl Fn(E) -> crate::Error {
    move |reason| crate::Error::Unusable { setting, reason: reason.to_string() }
}

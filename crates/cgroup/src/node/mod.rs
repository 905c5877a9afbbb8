//! slurmd's part: checking the machine, making a home for jobs, and planning each step's cgroups.

mod bounds;
mod bus;
mod examine;
mod home;
mod needs;
mod plan;
mod sweep;
mod systemd;
#[cfg(test)]
mod tests;
mod v1;
mod v2;

use std::io;
use std::sync::Arc;

pub use bounds::Bounds;
use needs::Needs;
pub use plan::Allocation;
use slurmd_conf::{CgroupConf, CgroupPlugin, Config};
use slurmd_link::CgroupHome;
use slurmd_wire::StepId;

use crate::Error;
use crate::group::Group;
use crate::layout::{self, Controller};

/// What slurmd knows of its node.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    pub node: &'a str,
    pub hostname: &'a str,
    /// `RealMemory`.
    pub configured_memory_mib: u64,
    pub detected_memory_mib: u64,
    /// Every step that may have a slurmstepd, ours or stock.
    pub running: &'a [StepId],
}

#[derive(Clone, Debug)]
pub struct NodeCgroups {
    conf: CgroupConf,
    needs: Needs,
    /// `None` where nothing is configured to use cgroups.
    home: Option<CgroupHome>,
    /// The home has another node's name, which may be on this host too.
    borrowed: bool,
    remaking: Arc<home::Attempts>,
    configured_memory_mib: u64,
    detected_memory_mib: u64,
}

impl NodeCgroups {
    /// Fails, naming the setting, if the machine cannot do what is configured. May be repeated.
    ///
    /// systemd ends a scope that has no process. Where one must be made, `keeper` is called to start
    /// a process that does nothing and outlives slurmd, and returns its pid.
    pub async fn prepare(
        config: &Config,
        conf: CgroupConf,
        host: Host<'_>,
        keeper: impl FnOnce() -> io::Result<u32>,
    ) -> Result<Self, Error> {
        let needs = Needs::new(config, &conf);
        let mut node = Self {
            conf,
            needs,
            home: None,
            borrowed: false,
            remaking: Arc::default(),
            configured_memory_mib: host.configured_memory_mib,
            detected_memory_mib: host.detected_memory_mib,
        };
        let Some(setting) = needs.first() else { return Ok(node) };
        let names = Names::new(&host);
        let (home, borrowed) = if is_v2(&node.conf, setting)? {
            v2::prepare(&node.conf, needs, &names, keeper).await?
        } else {
            v1::prepare(&node.conf, needs, &names)?
        };
        (node.home, node.borrowed) = (Some(home), borrowed);
        Ok(node)
    }

    /// For [`leave_slurmd`](crate::leave_slurmd).
    pub fn home(&self) -> Option<&CgroupHome> {
        self.home.as_ref()
    }

    /// Holds slurmd to its reserved CPUs and memory, or frees it from an earlier reservation. Each
    /// applies only where jobs are constrained in the same way, so says whether `cpus` did.
    pub fn confine_slurmd(
        &self,
        pids: &[u32],
        cpus: Option<&str>,
        memory_mib: u64,
    ) -> Result<bool, Error> {
        let cpus = cpus.filter(|_| self.needs.cores);
        let memory =
            (memory_mib != 0 && self.needs.memory()).then(|| crate::memory::bytes(memory_mib));
        match &self.home {
            Some(home @ CgroupHome::V1 { .. }) => v1::confine_slurmd(home, pids, cpus, memory)?,
            Some(home) => {
                let scope = layout::base(home, Controller::Freezer);
                v2::confine_slurmd(&self.conf, &scope, pids, cpus, memory)?;
            }
            None => {}
        }
        Ok(cpus.is_some())
    }
}

fn is_v2(conf: &CgroupConf, setting: &'static str) -> Result<bool, Error> {
    let mount = Group::at(&conf.mountpoint);
    let v2 = mount.has("cgroup.controllers");
    let v1 = Controller::ALL.iter().any(|each| mount.child(each.name()).has("tasks"));
    let mount = mount.0.display();
    let reason = match conf.plugin {
        CgroupPlugin::Disabled => "cgroup.conf has CgroupPlugin=disabled".to_owned(),
        _ if !v1 && !v2 => format!("no cgroup file system is mounted at {mount}"),
        CgroupPlugin::V1 if v2 => format!("CgroupPlugin is cgroup/v1, but {mount} is version 2"),
        CgroupPlugin::V2 if !v2 => format!("CgroupPlugin is cgroup/v2, but {mount} is version 1"),
        _ => return Ok(v2),
    };
    Err(Error::Unusable { setting, reason })
}

/// Stock builds that let nodes share a host put the node's name in the home's, and others do not.
struct Names<'a> {
    node: &'a str,
    shares_host: bool,
    running: &'a [StepId],
}

impl<'a> Names<'a> {
    fn new(host: &Host<'a>) -> Self {
        Self { node: host.node, shares_host: host.node != host.hostname, running: host.running }
    }

    /// Makes a home with or without the node's name, ours first.
    fn both(&self, home: impl Fn(Option<&str>) -> CgroupHome) -> [CgroupHome; 2] {
        [self.shares_host, !self.shares_host].map(|named| home(named.then_some(self.node)))
    }

    /// The first home that holds a running step, and whether it may be another node's.
    fn in_use(&self, homes: &[CgroupHome]) -> Option<(CgroupHome, bool)> {
        let running = sweep::StepsByJob::new(self.running);
        let is_running = |job: &Group| running.of(job).iter().any(|step| job.child(step).exists());
        let is_used = |home| layout::jobs(home).iter().any(|(_, job)| is_running(job));
        let (place, home) = homes.iter().enumerate().find(|(_, home)| is_used(home))?;
        Some((home.clone(), place != 0 && self.shares_host))
    }
}

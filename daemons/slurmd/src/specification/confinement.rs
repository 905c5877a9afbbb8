//! What holds a step to its allocation, and measures it.

use slurmd_conf::HostList;
use slurmd_gres::{DeviceKind, DeviceRule};
use slurmd_launch::Host;
use slurmd_link::{
    Cpuset, Cpusets, DeviceGrant, DeviceNumber, Namespace, Payload, Remarks, Resource, Step,
    TaskBinding, Work,
};
use slurmd_placement::{Allocation, IdSet};
use slurmd_release::Release;
use slurmd_usage::StepFacts;
use slurmd_wire::{Credential, StepId, Text, Version};

use crate::job::{Job, LaunchFailure};
use crate::node::Node;
use crate::peers::JobNodes;

/// What a step is given on this node.
pub struct Grant<'a> {
    pub credential: &'a Credential,
    pub id: StepId,
    /// False under `--no-allocate`.
    pub allocated: bool,
    pub job_mib: u64,
    pub step_mib: u64,
    pub devices: slurmd_gres::Plan,
    pub bindings: Vec<TaskBinding>,
    pub node_index: u32,
    pub task_offset: u32,
    pub oom_kills_step: bool,
    pub frequency: Option<&'a Text>,
    /// These two are for the scripts that make and remove a job's mounts.
    pub het_job: Option<u32>,
    pub work_dir: Option<&'a Text>,
}

impl<'a> Grant<'a> {
    /// Of all that the job has.
    pub fn new(
        credential: &'a Credential,
        id: StepId,
        job_mib: u64,
        devices: slurmd_gres::Plan,
    ) -> Self {
        Self {
            credential,
            id,
            allocated: true,
            job_mib,
            step_mib: job_mib,
            devices,
            bindings: Vec::new(),
            node_index: 0,
            task_offset: 0,
            oom_kills_step: false,
            frequency: None,
            het_job: None,
            work_dir: None,
        }
    }

    pub fn confine(self, node: &Node, host: &Host<'_>, step: Step) -> Result<Step, LaunchFailure> {
        let (config, release) = (host.config, host.release);
        let (job_mib, step_mib) = self.memory(node);
        let cgroups = node.facilities().cgroups.plan(slurmd_cgroup::Allocation {
            id: self.id,
            uid: step.user.uid,
            release,
            tasks: step.tasks.iter().map(|task| task.id.saturating_add(self.task_offset)).collect(),
            cpusets: self.cpusets(node, host)?,
            job_mib,
            step_mib,
            limits_memory: release.limits_memory(config),
            oom_kills_step: self.oom_kills_step,
            devices: self.denied_devices(),
        });
        let facts = StepFacts {
            release,
            node_index: self.node_index,
            frequency: self.frequency,
            job_mib,
            step_mib,
        };
        let remarks = self
            .devices
            .tasks
            .iter()
            .map(|task| Remarks { lines: task.reports.clone(), errors: task.errors.clone() });
        Ok(Step {
            release: release.version.to_wire(),
            cgroups,
            accounting: slurmd_usage::plan(config, &node.uplink.tres.borrow(), facts),
            namespace: self.namespace(node, &step, release),
            pam: (config.use_pam && step.is_extern.is_none()).then_some(()),
            directory: Some(slurmd_step_socket::directory(
                &self.credential.identity,
                self.hosts(host),
            )),
            memory: Some((job_mib, step_mib)),
            remarks: unless_blank(remarks.collect()),
            bindings: unless_blank(self.bindings),
            ..step
        })
    }

    /// A credential from before the job's memory was lowered does not win it back.
    fn memory(&self, node: &Node) -> (u64, u64) {
        let resized = node
            .jobs
            .borrow()
            .get(self.id.job)
            .filter(|job| job.has_live_run())
            .and_then(|job| job.record().resized);
        let cap = |mib: u64| match resized {
            Some((time, most)) if self.credential.created <= time && (mib == 0 || mib > most) => {
                most
            }
            _ => mib,
        };
        (cap(self.job_mib), cap(self.step_mib))
    }

    fn cpusets(&self, node: &Node, host: &Host<'_>) -> Result<Cpusets, LaunchFailure> {
        let setup = node.setup();
        let topology = setup.topology(host.release);
        let cpuset = |cpus: &IdSet| Cpuset { cpus: cpus.to_string(), memory_nodes: None };
        if !self.allocated || !host.config.task_plugins.cgroup {
            return Ok(Cpusets { job: cpuset(topology.cpus()), step: cpuset(topology.cpus()) });
        }
        let granted = Allocation::new(host, topology, self.credential)?;
        let own =
            if self.id.step == StepId::EXTERN { &granted.job_cpus } else { &granted.step_cpus };
        Ok(Cpusets { job: cpuset(&granted.job_cpus), step: cpuset(own) })
    }

    fn denied_devices(&self) -> DeviceGrant {
        let denied = |rules: &[DeviceRule]| {
            let devices = rules.iter().filter(|rule| !rule.allowed).map(|rule| rule.device);
            devices
                .map(|device| DeviceNumber {
                    block: device.kind == DeviceKind::Block,
                    major: device.major,
                    minor: device.minor,
                })
                .collect()
        };
        let own = |rules: &Option<Vec<DeviceRule>>| denied(rules.as_deref().unwrap_or_default());
        DeviceGrant {
            denied_to_job: denied(&self.devices.job_devices),
            denied_to_step: own(&self.devices.step_devices),
            denied_to_tasks: self.devices.tasks.iter().map(|task| own(&task.devices)).collect(),
        }
    }

    /// A job keeps the mounts that it began with, whatever is reconfigured.
    fn namespace(&self, node: &Node, step: &Step, release: Release) -> Option<Namespace> {
        if step.is_extern.is_none()
            && let Some(holder) = extern_step(node, self.id.job)
        {
            return holder.namespace;
        }
        let site = node.facilities().mounts.clone().filter(|_| self.allocated)?;
        Some(site.namespace(slurmd_namespace::Job {
            id: self.id.job,
            het_job: self.het_job,
            user: &step.user,
            work_dir: self.work_dir.map(Text::as_os_str),
            aliases: self.credential.alias_list.as_ref().map(Text::as_os_str),
            oldest_layout: release.scratch_is_tmp,
        }))
    }

    /// The names that the step resolves for nss_slurm, with their addresses.
    fn hosts(&self, host: &Host<'_>) -> Vec<(String, String)> {
        let (nodes, places) = (&host.config.nodes, JobNodes::new(host.config, self.credential));
        let entry = |name: String| places.place(&name).map(|(address, _)| (name, address));
        let own = HostList::parse(&self.credential.job_nodes).unwrap_or_default();
        if host.config.launch_parameters.enable_nss_slurm {
            let unlisted = own.iter().filter(|name| nodes.by_name(name).is_none());
            return nodes.iter().map(|node| node.name).chain(unlisted).filter_map(entry).collect();
        }
        own.iter().take(MOST_UNASKED_HOSTS).filter_map(entry).collect()
    }
}

/// `None` also for one that stock runs.
fn extern_step(node: &Node, job: u32) -> Option<Box<Step>> {
    let serial = node.jobs.borrow().get(job).and_then(Job::extern_step)?;
    match node.spool.load(&serial) {
        Ok(Some(Work { payload: Payload::Step(step), .. })) => Some(step),
        _ => None,
    }
}

/// The mounts of a job, for joining them.
pub fn job_namespace(node: &Node, id: u32, user: &slurmd_link::User) -> Option<Namespace> {
    if let Some(holder) = extern_step(node, id) {
        return holder.namespace;
    }
    let job = slurmd_namespace::Job {
        id,
        het_job: None,
        user,
        work_dir: None,
        aliases: None,
        oldest_layout: false,
    };
    Some(node.facilities().mounts.as_ref()?.namespace(job))
}

/// Without nss_slurm only `scontrol gethost` asks, which is not worth slowing a wide launch for.
const MOST_UNASKED_HOSTS: usize = 64;

fn unless_blank<T: Default + PartialEq>(items: Vec<T>) -> Option<Vec<T>> {
    items.iter().any(|item| *item != T::default()).then_some(items)
}

/// What usage is reported in terms of. `None` if the site gathers none.
pub fn measured_resources(node: &Node) -> Option<Vec<Resource>> {
    let release = node.release(Version::NEWEST);
    let facts = StepFacts { release, node_index: 0, frequency: None, job_mib: 0, step_mib: 0 };
    slurmd_usage::plan(&node.setup().config, &node.uplink.tres.borrow(), facts)
        .map(|plan| plan.resources)
}

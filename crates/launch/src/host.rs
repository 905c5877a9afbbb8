//! This node, and the variables that every task on it gets.

use std::os::unix::ffi::OsStrExt;

use slurmd_conf::{Config, SelectType};
use slurmd_release::Release;
use slurmd_wire::{Credential, StepId};

use crate::Environment;
use crate::ids::format_sluid;

/// The facts about this node that a launch depends on.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    pub config: &'a Config,
    pub release: Release,
    pub node: &'a str,
    /// Up to its first dot.
    pub hostname: &'a str,
    /// As registered.
    pub cpus: u16,
    /// Whether `SelectTypeParameters` has `CR_Pack_Nodes`.
    pub pack_nodes: bool,
}

/// What batch scripts and the tasks of steps are told alike.
pub(crate) struct Occupant<'a> {
    /// A heterogeneous step has its leader's job number here.
    pub id: StepId,
    pub credential: &'a Credential,
    pub user: &'a str,
    pub node_id: u32,
    pub cpus: u32,
    pub oom_kill_step: bool,
}

impl Host<'_> {
    /// `%N` in file names.
    pub(crate) fn name_in_files(&self) -> &str {
        if self.release.uniform_file_names { self.node } else { self.hostname }
    }

    pub(crate) fn introduce(&self, env: &mut Environment) {
        env.set("SLURMD_NODENAME", self.node);
        env.set_bytes("SLURM_CONF", self.config.path.as_os_str().as_bytes());
    }

    fn locate(&self, env: &mut Environment) {
        let place = self.release.network(self.config).address(self.node);
        env.set("SLURM_TOPOLOGY_ADDR", place.address);
        env.set("SLURM_TOPOLOGY_ADDR_PATTERN", place.pattern);
    }

    /// What the plugins of an extern step see, since it has no submitter's variables.
    pub fn extern_environment(&self) -> Environment {
        let mut env = Environment::default();
        self.introduce(&mut env);
        self.locate(&mut env);
        env
    }

    pub(crate) fn describe(&self, env: &mut Environment, occupant: &Occupant) {
        let Occupant { id, credential, .. } = *occupant;
        self.introduce(env);
        env.remove("SLURM_CONF_SERVER");
        self.locate(env);
        env.set("SLURM_NODEID", occupant.node_id);
        env.set_some("SLURM_CPUS_ON_NODE", (occupant.cpus > 0).then_some(occupant.cpus));
        env.set("SLURM_JOB_ID", id.job);
        env.set("SLURM_JOBID", id.job);
        let step = id.step.cast_signed();
        if step >= 0 || self.release.numbers_special_steps {
            env.set("SLURM_STEP_ID", step);
            env.set("SLURM_STEPID", step);
        }
        if self.release.task_sluid_variable && id.sluid != 0 {
            env.set("SLURM_JOB_SLUID", format_sluid(id.sluid));
        }
        if self.release.oom_kill_variable {
            env.set("SLURM_OOM_KILL_STEP", u8::from(occupant.oom_kill_step));
        }
        if self.release.working_cluster_variable {
            env.set_some("SLURM_WORKING_CLUSTER", self.working_cluster());
        }
        env.set("SLURM_JOB_UID", credential.identity.uid);
        env.set("SLURM_JOB_GID", credential.identity.gid);
        env.set("SLURM_JOB_USER", occupant.user);
        describe_term(env, credential);
    }

    /// Drops what the submitter's allocation said of its GPUs. `list` names the variable with their numbers.
    pub(crate) fn forget_gpus(&self, env: &mut Environment, list: &str) {
        if self.config.gres_types.iter().any(|name| name == "gpu") {
            env.remove("SLURM_GPUS_ON_NODE");
            env.remove(list);
        }
    }

    fn working_cluster(&self) -> Option<String> {
        let controllers = &self.config.controllers;
        let primary = controllers.hosts.first().map(|host| &host.address);
        let address = controllers.floating_address.as_ref().or(primary)?;
        let plugin = match self.release.select_type(self.config) {
            SelectType::ConsRes => 101,
            SelectType::Linear => 102,
            SelectType::ConsTres => 109,
        };
        let (port, version) = (controllers.ports.start(), self.release.version.to_wire());
        Some(format!("{}:{address}:{port}:{version}:{plugin}", self.config.cluster_name))
    }
}

/// The job's times and licences, which credentials have from 23.02.
pub(crate) fn describe_term(env: &mut Environment, credential: &Credential) {
    let known = |time: i64| (time != 0).then_some(time);
    env.set_some("SLURM_JOB_START_TIME", known(credential.start_time));
    env.set_some("SLURM_JOB_END_TIME", known(credential.end_time));
    env.set_some_bytes("SLURM_JOB_LICENSES", credential.licenses.as_deref());
}

//! The start and the end of a batch script.

use crate::codec::{Codec, Layout, fields, layout};
use crate::{
    ClaimedUser, CpuBindFlags, CpuFrequency, Identity, JobAccounting, OpenMode, Result, ReturnCode,
    Runs, SignedCredential, StepId, Text,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BatchLaunch {
    /// Unsigned: it is only as good as the sender.
    pub credential: SignedCredential,
    pub claimed_user: Option<ClaimedUser>,
    pub claimed_gids: Vec<u32>,
    /// 0 unless the job is part of a heterogeneous one.
    pub het_job_id: u32,
    /// 0 unless the job is part of an array.
    pub array_job_id: u32,
    pub array_task_id: Option<u32>,
    pub restart_count: u16,
    pub account: Option<Text>,
    pub partition: Option<Text>,
    pub qos: Option<Text>,
    pub reservation: Option<Text>,

    pub script: Option<Text>,
    pub argv: Vec<Text>,
    pub env: Vec<Text>,
    pub spank_env: Vec<Text>,
    pub work_dir: Option<Text>,
    pub container: Option<Text>,
    /// The plugin that `--runtime` names; from 26.11.
    pub runtime: Option<Text>,
    /// File name patterns.
    pub stdin: Option<Text>,
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
    pub open_mode: OpenMode,

    /// The job's host list.
    pub nodes: String,
    /// Up to 23.02.
    pub alias_list: Option<Text>,
    /// 0 if the job did not ask for a number.
    pub task_count: u32,
    pub cpus_per_node: Runs<u16>,
    pub cpus_per_task: u16,
    pub overcommit: bool,
    pub core_spec: Option<u16>,
    pub cpu_bind_flags: CpuBindFlags,
    pub cpu_bind: Option<Text>,
    /// From 24.11.
    pub cpu_frequency: CpuFrequency,
    /// What the job asked for, in MiB for each node, or for each CPU with `MEM_PER_CPU`.
    pub requested_memory: u64,
    /// In MiB. The credential's limit overrides it.
    pub job_memory: u64,
    /// From 24.11.
    pub oom_kill_step: bool,
    pub tres_bind: Option<Text>,
    pub tres_frequency: Option<Text>,
    /// From 25.05.
    pub tres_per_task: Option<Text>,
    pub accounting_frequency: Option<Text>,
    pub profile: u32,
    pub select_plugin_id: u32,
}

impl BatchLaunch {
    pub fn job_id(&self) -> u32 {
        self.credential.step_id.job
    }

    pub fn step_id(&self) -> StepId {
        self.credential.step_id.with_step(StepId::BATCH)
    }

    pub fn identity(&self) -> &Identity {
        &self.credential.identity
    }
}

impl Layout for BatchLaunch {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let job = c.repeated_job(&self.credential)?;
        fields!(c, self;
            het_job_id,
            claimed_user until V23_02 => |c, user| c.claimed_user(user, &self.credential.identity),
            claimed_gids, partition, task_count, requested_memory, open_mode, overcommit,
            array_job_id, array_task_id, accounting_frequency, container, cpu_bind_flags,
            cpus_per_task, restart_count, core_spec,
            cpus_per_node => Codec::counted_runs,
            alias_list until V24_05, cpu_bind, nodes, script, work_dir, stderr, stdin, stdout,
            argv => Codec::recounted,
            spank_env,
            env => Codec::recounted,
            job_memory,
            credential => |c, credential| c.versioned_credential(credential, None),
            select_plugin_id until V22_05, account, qos, reservation, profile, tres_bind,
            tres_frequency, tres_per_task since V25_05, cpu_frequency since V24_11,
            oom_kill_step since V24_11, runtime since V26_11,
        );
        c.check_repeated_job(job, &self.credential)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompleteBatchScript {
    /// Before 25.11, only the job's number is sent.
    pub job_id: StepId,
    /// The script's wait status.
    pub status: u32,
    /// Why the node could not run the script. Some of these drain it.
    pub return_code: ReturnCode,
    pub uid: u32,
    pub node_name: String,
    pub accounting: Option<JobAccounting>,
}
layout!(CompleteBatchScript:
    accounting, job_id until V25_05 => Codec::job_id, status, return_code, job_id since V25_11,
    uid, node_name,
);

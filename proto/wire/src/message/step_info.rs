//! A job's steps, as `scontrol show step`, `squeue -s` and `sstat` ask for them.

use crate::codec::{Codec, Layout, fields, layout};
use crate::{Bitmap, CpuFrequency, Result, StepId, Text, TresRequest, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepInfoRequest {
    /// When the sender last asked, or 0.
    pub last_update: i64,
    /// A step, or the whole job for all its steps.
    pub step_id: StepId,
    pub show_flags: u16,
}
layout!(StepInfoRequest: last_update, step_id, show_flags);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepInfoList {
    pub time: i64,
    pub steps: Vec<StepInfo>,
    /// Only from the controller: the jobs whose managers have more steps; from 24.05.
    pub managed_jobs: Vec<ManagedJob>,
}

impl Layout for StepInfoList {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let count = c.named("count", |c| c.count32(self.steps.len()))?;
        fields!(c, self;
            time, steps => |c, steps| c.items(steps, count),
            managed_jobs since V24_05 => Codec::list,
        );
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ManagedJob {
    /// Before 25.11, only the job's number is sent.
    pub job_id: StepId,
    /// The manager's node.
    pub stepmgr: String,
}
layout!(ManagedJob: job_id => Codec::job_id, stepmgr);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepInfo {
    pub step_id: StepId,
    /// 0 unless the job is a task of an array.
    pub array_job_id: u32,
    pub array_task_id: Option<u32>,
    pub uid: u32,
    pub name: Option<Text>,
    /// From 25.05.
    pub job_name: Option<Text>,
    pub cluster: Option<Text>,
    pub partition: Option<Text>,
    /// See [`job_state`](crate::job_state).
    pub state: u32,
    pub start_time: i64,
    /// In seconds.
    pub run_time: i64,
    /// In minutes, or `INFINITE`.
    pub time_limit: u32,
    pub version: Option<Version>,
    pub srun_host: Option<Text>,
    pub srun_pid: u32,

    /// A host list. For a step without a layout, stock gives the job's.
    pub nodes: String,
    /// The nodes by their place in the sender's table.
    pub node_bitmap: Option<Bitmap>,
    pub cpu_count: u32,
    pub task_count: u32,
    /// Slurm's `SLURM_DIST_*` number.
    pub task_distribution: u32,
    pub cpu_frequency: CpuFrequency,
    pub reserved_ports: Option<Text>,
    pub network: Option<Text>,
    pub tres: TresRequest,
    /// By name, as `cpu=2,node=1`.
    pub allocated_tres_names: Option<Text>,

    pub container: Option<Text>,
    pub container_id: Option<Text>,
    /// From 26.05.
    pub container_type: Option<Text>,
    pub submit_line: Option<Text>,
    /// These four are from 25.05.
    pub work_dir: Option<Text>,
    pub stdin: Option<Text>,
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
}

impl Layout for StepInfo {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self;
            array_job_id, array_task_id, step_id, uid, cpu_count, cpu_frequency, task_count,
            task_distribution, time_limit, state, srun_pid, start_time, run_time, cluster,
            container, container_id, container_type since V26_05, partition, srun_host,
            reserved_ports, nodes, name, network, node_bitmap, allocated_tres_names, version,
        );
        fields!(c, self.tres; cpus_per_tres, memory_per_tres);
        fields!(c, self;
            job_name since V25_05, work_dir since V25_05, stderr since V25_05, stdin since V25_05,
            stdout since V25_05, submit_line,
        );
        self.tres.amounts(c)
    }
}

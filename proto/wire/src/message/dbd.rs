//! slurmdbd's records of a step, which a step manager sends by way of the controller.

use crate::codec::{Codec, Layout, layout};
use crate::{CpuFrequency, JobAccounting, Problem, Result, StepId, Text};

const STEP_COMPLETE: u16 = 1441;
const STEP_START: u16 = 1442;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DbdRecord {
    StepStart(Box<DbdStepStart>),
    StepComplete(Box<DbdStepComplete>),
}

impl Default for DbdRecord {
    fn default() -> Self {
        Self::StepStart(Box::default())
    }
}

impl Layout for DbdRecord {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let kind = c.pass(match self {
            Self::StepStart(_) => STEP_START,
            Self::StepComplete(_) => STEP_COMPLETE,
        })?;
        let repeated = c.pass(kind)?;
        c.named("type", |c| c.expect(kind.into(), repeated.into()))?;
        if c.is_reading() {
            *self = match kind {
                STEP_START => Self::StepStart(Box::default()),
                STEP_COMPLETE => Self::StepComplete(Box::default()),
                other => return Err(c.error(Problem::Unsupported(other.into()))),
            };
        }
        match self {
            Self::StepStart(record) => c.value(record),
            Self::StepComplete(record) => c.value(record),
        }?;
        // Stock sends the unused part of its buffer too.
        c.rest(&mut Vec::new())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DbdStepStart {
    pub step_id: StepId,
    pub db_index: u64,
    pub association_id: u32,
    pub job_submit_time: i64,
    pub start_time: i64,
    pub name: Option<Text>,
    /// See [`job_state`](crate::job_state); from 26.05.
    pub state: u32,
    /// In minutes, or `INFINITE`; from 25.05.
    pub time_limit: u32,
    /// A host list.
    pub nodes: String,
    /// The nodes' places in the controller's table. The controller fills them in.
    pub node_indices: Option<Text>,
    pub node_count: u32,
    pub task_count: u32,
    pub task_distribution: u32,
    pub cpu_frequency: CpuFrequency,
    /// By id, as `1=2,4=1`.
    pub allocated_tres: Option<Text>,
    pub container: Option<Text>,
    pub submit_line: Option<Text>,
    /// These four are from 25.05.
    pub work_dir: Option<Text>,
    pub stdin: Option<Text>,
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
}
layout!(DbdStepStart:
    association_id, db_index, container, name, nodes, node_indices, node_count, start_time,
    job_submit_time, cpu_frequency, step_id, work_dir since V25_05, state since V26_05,
    stderr since V25_05, stdin since V25_05, stdout since V25_05, submit_line, task_distribution,
    time_limit since V25_05, task_count, allocated_tres,
);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DbdStepComplete {
    pub step_id: StepId,
    pub db_index: u64,
    pub association_id: u32,
    pub job_submit_time: i64,
    pub start_time: i64,
    pub end_time: i64,
    /// A wait status, or `NO_VAL`.
    pub exit_code: u32,
    /// See [`job_state`](crate::job_state). Unless it is an end, slurmdbd goes by `exit_code`.
    pub state: u16,
    /// The user who cancelled the step, or `u32::MAX`.
    pub cancelled_by: u32,
    pub task_count: u32,
    pub accounting: Option<JobAccounting>,
    /// Replaces the job's own, by id.
    pub job_allocated_tres: Option<Text>,
}
layout!(DbdStepComplete:
    association_id, db_index, end_time, exit_code, accounting, job_submit_time, job_allocated_tres,
    cancelled_by, start_time, state, step_id, task_count,
);

//! Messages about a job as a whole.
//!
//! Before 25.11, a field named `job_id` carries only the job's number.

use crate::codec::{Codec, Layout, layout};
use crate::{KillFlags, Problem, PrologGres, Result, ReturnCode, SignedCredential, StepId, Text};

/// Ends a job. For a time limit or a preemption, `step_id` may name just one step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TerminateJob {
    pub step_id: StepId,
    /// 0 unless the job is part of a heterogeneous one.
    pub het_job_id: u32,
    pub uid: u32,
    pub gid: u32,
    /// Unsigned. It has most of what the epilog's environment needs.
    pub credential: Option<SignedCredential>,
    /// See [`job_state`](crate::job_state).
    pub job_state: u32,
    /// Why the job ends, for its output.
    pub details: Option<Text>,
    /// A wait status, as is `derived_exit_code`.
    pub exit_code: u32,
    pub derived_exit_code: u32,
    pub gres: Vec<PrologGres>,
    /// A host list.
    pub nodes: String,
    pub spank_env: Vec<Text>,
    pub start_time: i64,
    /// When the controller sent this. Credentials made up to then are revoked.
    pub time: i64,
    pub work_dir: Option<Text>,
    pub select_plugin_id: u32,
}
layout!(TerminateJob:
    credential => Codec::optional, details, derived_exit_code, exit_code,
    gres => Codec::prolog_gres, step_id, het_job_id, job_state, uid, gid, nodes,
    select_plugin_id until V22_05, spank_env, start_time, time, work_dir,
);

/// The controller answers this only from 24.05.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EpilogComplete {
    pub job_id: StepId,
    /// Anything but success drains the node.
    pub return_code: ReturnCode,
    pub node_name: String,
}
layout!(EpilogComplete: job_id => Codec::job_id, return_code, node_name);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suspend {
    pub job_id: StepId,
    pub operation: SuspendOperation,
    /// Up to 23.02, as is `core_spec`.
    pub indefinite: bool,
    pub core_spec: Option<u16>,
    /// A switch plugin's data; up to 23.02.
    pub switch: Vec<u8>,
}
layout!(Suspend:
    indefinite until V23_02, core_spec until V23_02, job_id => Codec::job_id, operation,
    switch until V23_02 => Codec::rest,
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SuspendOperation {
    #[default]
    Suspend = 0,
    Resume = 1,
}

impl Layout for SuspendOperation {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        *self = match c.pass(*self as u16)? {
            0 => Self::Suspend,
            1 => Self::Resume,
            other => return Err(c.error(Problem::Unsupported(other.into()))),
        };
        Ok(())
    }
}

/// Text for a job's standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobNotify {
    pub step_id: StepId,
    pub text: Option<Text>,
}
layout!(JobNotify: step_id, text);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobRequeue {
    pub job_id: StepId,
    /// Names the job in place of `job_id`, with array syntax.
    pub job_expression: Option<Text>,
    /// Flags of [`job_state`](crate::job_state), such as `REQUEUE_HOLD` and `LAUNCH_FAILED`.
    pub flags: u32,
}
layout!(JobRequeue: job_id => Codec::job_id, job_expression, flags);

/// Asks the controller to signal a job or a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cancel {
    pub step_id: StepId,
    /// The job as text, with array syntax. [`Message::KillJob`](crate::Message::KillJob) needs it.
    pub job_expression: Option<Text>,
    /// A cluster of the federation.
    pub sibling: Option<Text>,
    pub signal: u16,
    pub flags: KillFlags,
}
layout!(Cancel: step_id, job_expression, sibling, signal, flags);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobIdRequest {
    pub pid: u32,
}
layout!(JobIdRequest: pid);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobIdResponse {
    pub job_id: StepId,
    pub return_code: ReturnCode,
}
layout!(JobIdResponse: job_id => Codec::job_id, return_code);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UpdateJobMemory {
    pub step_id: StepId,
    /// In MiB.
    pub memory_per_node: u64,
    /// Whether the controller wants an [`UpdateJobMemoryResponse`].
    pub notify_controller: bool,
}
layout!(UpdateJobMemory: step_id, memory_per_node, notify_controller);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UpdateJobMemoryResponse {
    pub step_id: StepId,
    pub node_name: String,
    /// In MiB.
    pub memory_per_node: u64,
    pub all_nodes: bool,
    pub return_code: ReturnCode,
}
layout!(UpdateJobMemoryResponse: step_id, node_name, memory_per_node, all_nodes, return_code);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobMemoryUsage {
    pub step_id: StepId,
    pub usage: u64,
}
layout!(JobMemoryUsage: step_id, usage);

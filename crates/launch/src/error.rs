//! Why a launch request makes no sense on this node.

use slurmd_conf::HostListError;
use slurmd_wire::{ReturnCode, StepId};

/// Each is the fault of the request, never of the node.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("the {list} cannot be read: {source}")]
    HostList { list: &'static str, source: HostListError },
    #[error("node {node} is not in the {list}")]
    NotListed { node: String, list: &'static str },
    #[error("the request is for step {requested}, but its credential is for {granted}")]
    WrongStep { requested: StepId, granted: StepId },
    #[error("the request is for {kind} {claimed}, but its credential is for {granted}")]
    WrongUser { kind: &'static str, claimed: u32, granted: u32 },
    #[error("the request has {what} for {given} nodes, but its host list names {nodes}")]
    NodeCount { what: &'static str, given: u64, nodes: usize },
    #[error("the request has no task for this node")]
    NoTasks,
    #[error("the request has task {task}, but the step has only {count} tasks")]
    TaskOutOfRange { task: u32, count: u32 },
    #[error("the request has task {0} twice")]
    RepeatedTask(u32),
    #[error("the request's heterogeneous offsets are out of range")]
    HetOffset,
    #[error("the credential has no {0} for this node")]
    Incomplete(&'static str),
    #[error("the arguments and file names of this node's tasks come to more than 16 MiB")]
    TooLarge,
}

impl LaunchError {
    /// What the sender is answered.
    pub fn code(&self) -> ReturnCode {
        match self {
            Self::TooLarge => ReturnCode::EXECVE_FAILED,
            _ => ReturnCode::INVALID_JOB_CREDENTIAL,
        }
    }
}

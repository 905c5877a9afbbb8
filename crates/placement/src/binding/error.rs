//! Why tasks cannot be bound as asked.

use slurmd_launch::LaunchError;
use slurmd_wire::ReturnCode;

use crate::IdSet;

/// Where stock has a text, it comes first and unchanged. Lists of CPUs are in the kernel's numbers.
#[derive(Debug, thiserror::Error)]
pub enum BindingError {
    #[error(
        "CPU binding outside of job step allocation, allocated CPUs are: {mask}. \
         Wanted CPUs {wanted}; allowed CPUs {allowed}."
    )]
    Outside { mask: String, wanted: IdSet, allowed: IdSet },
    #[error(
        "Entire node must be allocated for {method}. Wanted CPUs {wanted}; allowed CPUs {allowed}."
    )]
    PartOfNode { method: String, wanted: IdSet, allowed: IdSet },
    #[error("No list provided to --cpu-bind={0}<list>")]
    NoList(&'static str),
    #[error("--cpu-bind={0}<list> has more entries than a node can have tasks")]
    LongList(&'static str),
    #[error("--cpu-bind={method}<list> has `{entry}`, which is malformed or too large")]
    BadEntry { method: &'static str, entry: String },
    #[error(
        "--cpu-bind or --thread-spec leaves local task {task} none of this node's CPUs {present}"
    )]
    NoCpu { task: usize, present: IdSet },
    #[error(
        "failed to distribute tasks: {tasks} of {cpus_per_task} CPUs each do not fit on the allowed \
         CPUs {allowed}; ask for more CPUs or for --overcommit"
    )]
    Layout { tasks: usize, cpus_per_task: usize, allowed: IdSet },
    #[error(transparent)]
    Launch(#[from] LaunchError),
}

impl BindingError {
    /// What the sender is answered.
    pub fn code(&self) -> ReturnCode {
        match self {
            Self::Layout { .. } => ReturnCode::CPU_LAYOUT_ERROR,
            Self::Launch(error) => error.code(),
            _ => ReturnCode::CPU_BIND_ERROR,
        }
    }
}

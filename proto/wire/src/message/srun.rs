//! What the controller tells a job's step manager, and what either tells a step's srun.

use crate::StepId;
use crate::codec::layout;

/// The job or the step is about to reach its time limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SrunTimeout {
    pub step_id: StepId,
    pub end_time: i64,
}
layout!(SrunTimeout: step_id, end_time);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SrunNodeFail {
    pub step_id: StepId,
    /// A host list.
    pub nodes: String,
}
layout!(SrunNodeFail: step_id, nodes);

//! What the machine asks for that takes time.

use std::ops::RangeInclusive;

use slurmd_link::StepOutcome;
use slurmd_sys::WaitStatus;
use slurmd_wire::ReturnCode;

use super::{Failure, Remedy};

/// Tells one operation's events from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub(super) u64);

/// Tasks, by their places on this node, under the status that is reported for them.
pub type Exits = Vec<(WaitStatus, Vec<usize>)>;

/// A number is a feature's place in the plan, or a task's on this node.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Prepare(usize),
    Fork,
    /// Tell the user why the tasks do not start.
    Explain(Failure),
    /// Run the task's epilogs, and the features' phase.
    TaskExit(usize, WaitStatus),
    /// Wait for what the tasks have left, while it seems to be finishing.
    AwaitLeftovers {
        was_killed: bool,
    },
    /// Kill the leftovers that have not detached themselves.
    KillAttached,
    AwaitCoreDumps,
    /// Kill every process, again and again. It never finishes.
    Kill,
    AwaitProcesses {
        is_reported: bool,
    },
    /// Drain the node if processes have outlived SIGKILL.
    GiveUp,
    /// The features' last words for the user.
    Ended,
    FlushFiles,
    FlushSrun {
        has_failed: bool,
    },
    /// Put what srun has not taken in a file.
    SaveOutput,
    TellLaunch(ReturnCode),
    TellExits(Exits),
    Escalate(Remedy, Failure),
    CleanUp(usize),
    Report(Report),
    /// Offer again what a dead extern step offered.
    TakeOver,
    /// Kill what a dead slurmstepd has left. If it has `lost_tasks`, the step has failed.
    Sweep {
        lost_tasks: bool,
    },
    Salvage(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Done,
    Failed(Failure),
    ProcessesLeft,
    /// srun has died with output that it had not been reading.
    OutputLost,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// With the highest status of these ranks.
    pub outcome: StepOutcome,
    /// The runs of ranks in the completion tree that have finished, this node's included.
    pub ranks: Vec<RangeInclusive<u32>>,
}

//! The kinds of fault, and what each may cost.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillSlurmd,
    StopSlurmd,
    Upgrade,
    KillStepd,
    StopStepd,
    KillMunged,
    StopMunged,
    KillController,
    RestartController,
    StopController,
    UpgradeController,
    FillSpool,
    ReadOnlySpool,
    TakeDescriptors,
    TakePids,
    CutLink,
    HangLog,
    HangTmpFs,
    HangPlugStack,
    StepClock,
    Suspend,
    SuspendWhileAway,
    ResumeWhileAway,
}

/// Whose launches and steps may fail while a fault lasts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Nobody,
    /// The jobs that it was aimed at.
    Targets,
    /// The jobs on its node.
    Node,
    Cluster,
}

impl Fault {
    /// Each round has these in a new order.
    pub const ROUND: [Self; 22] = [
        Self::KillSlurmd,
        Self::StopSlurmd,
        Self::Upgrade,
        Self::KillStepd,
        Self::StopStepd,
        Self::KillMunged,
        Self::StopMunged,
        Self::KillController,
        Self::RestartController,
        Self::StopController,
        Self::FillSpool,
        Self::ReadOnlySpool,
        Self::TakeDescriptors,
        Self::TakePids,
        Self::CutLink,
        Self::HangLog,
        Self::HangTmpFs,
        Self::HangPlugStack,
        Self::StepClock,
        Self::Suspend,
        Self::SuspendWhileAway,
        Self::ResumeWhileAway,
    ];

    pub fn reach(self) -> Reach {
        use Fault::*;
        match self {
            StopSlurmd | Upgrade | StopStepd | StopMunged | StopController => Reach::Nobody,
            HangLog | HangTmpFs | HangPlugStack | StepClock => Reach::Nobody,
            // The controller makes no step in a suspended job.
            KillStepd | Suspend => Reach::Targets,
            KillSlurmd | SuspendWhileAway | ResumeWhileAway | CutLink => Reach::Node,
            FillSpool | ReadOnlySpool | TakeDescriptors | TakePids => Reach::Node,
            KillMunged | KillController | RestartController | UpgradeController => Reach::Cluster,
        }
    }

    pub fn replaces_slurmd(self) -> bool {
        use Fault::*;
        matches!(self, KillSlurmd | Upgrade | SuspendWhileAway | ResumeWhileAway)
    }
}

/// One fault as it happened. Times have the form of the controller's record of ended jobs.
pub struct Incident {
    pub fault: Fault,
    pub node: &'static str,
    pub targets: Vec<u32>,
    pub began: String,
    pub ended: String,
}

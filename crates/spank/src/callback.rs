//! When plugins are called, and where.

/// The numbers are those of `spank_context_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Context {
    Remote = 2,
    Slurmd = 4,
    JobScript = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callback {
    Init,
    InitPostOpt,
    UserInit,
    TaskInitPrivileged,
    TaskPostFork,
    TaskInit,
    TaskExit,
    Exit,
    JobProlog,
    JobEpilog,
    SlurmdExit,
}

pub(crate) const FAILURE_MODE: &str = "slurm_spank_init_failure_mode";

impl Callback {
    const ALL: [Self; 11] = [
        Self::Init,
        Self::InitPostOpt,
        Self::UserInit,
        Self::TaskInitPrivileged,
        Self::TaskPostFork,
        Self::TaskInit,
        Self::TaskExit,
        Self::Exit,
        Self::JobProlog,
        Self::JobEpilog,
        Self::SlurmdExit,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::InitPostOpt => "init_post_opt",
            Self::UserInit => "user_init",
            Self::TaskInitPrivileged => "task_init_privileged",
            Self::TaskPostFork => "task_post_fork",
            Self::TaskInit => "task_init",
            Self::TaskExit => "task_exit",
            Self::Exit => "exit",
            Self::JobProlog => "job_prolog",
            Self::JobEpilog => "job_epilog",
            Self::SlurmdExit => "slurmd_exit",
        }
    }

    pub(crate) fn symbol(self) -> String {
        format!("slurm_spank_{}", self.name())
    }

    /// Every name that means something in a plugin, to a node or to srun.
    pub(crate) fn known_symbols() -> impl Iterator<Item = String> {
        let others = ["slurm_spank_local_user_init", FAILURE_MODE].map(String::from);
        Self::ALL.into_iter().map(Self::symbol).chain(others)
    }

    pub(crate) fn knows_pids(self) -> bool {
        matches!(self, Self::TaskPostFork | Self::TaskExit | Self::Exit)
    }

    pub(crate) fn may_read_options(self) -> bool {
        use Callback::{Exit, Init, InitPostOpt, SlurmdExit, TaskPostFork};
        !matches!(self, Init | InitPostOpt | TaskPostFork | SlurmdExit | Exit)
    }
}

//! A job's private mounts.

use std::ffi::OsString;
use std::time::Duration;

use crate::Variable;
use crate::sections::sections;

sections! {
    /// The extern step makes and removes it, and the job's other steps join it.
    pub struct Namespace {
        /// The job's directory is `<base>/<job>`.
        1 required base: OsString,
        2 required job: u32,
        3 required owner: u32,
        /// The directories of which the job gets its own.
        4 required private: Vec<OsString>,
        /// Later mounts on the host reach the job.
        5 required shared: bool,
        /// `EntireStepInNS`: output files are opened inside too.
        6 required whole_step: bool,
        /// As in Slurm 22.05, the scratch directory is itself the job's /tmp.
        7 required scratch_is_tmp: bool,
        8 critical before_creation: Option<NamespaceScript>,
        9 critical after_creation: Option<NamespaceScript>,
        10 critical before_removal: Option<NamespaceScript>,
    }
}

sections! {
    /// Runs as root, outside the namespace.
    pub struct NamespaceScript {
        1 required program: OsString,
        2 required environment: Vec<Variable>,
        3 required timeout: Duration,
    }
}

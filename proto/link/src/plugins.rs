//! The SPANK plugins that a work runs.

use std::ffi::{OsStr, OsString};

use crate::sections::sections;

sections! {
    /// A line of plugstack.conf.
    pub struct Plugin {
        /// Where it may be, in the order to try.
        1 required paths: Vec<OsString>,
        2 required required: bool,
        3 required arguments: Vec<OsString>,
        4 optional slurm: Option<SiteSlurm>,
    }
}

sections! {
    /// The site's own Slurm, for a plugin that calls libslurm.
    pub struct SiteSlurm {
        /// Of slurm.conf.
        1 required path: OsString,
        /// `PluginDir`.
        2 required directories: Vec<OsString>,
    }
}

impl Plugin {
    /// As the line has it.
    pub fn name(&self) -> &OsStr {
        self.paths.last().map(OsString::as_os_str).unwrap_or_default()
    }
}

sections! {
    /// With what they can ask that the rest of the step does not say.
    #[derive(Default)]
    pub struct StepPlugins {
        1 required stack: Vec<Plugin>,
        /// The user's, each as `option:plugin` and its argument.
        2 required options: Vec<(OsString, Option<OsString>)>,
        3 required node_count: u32,
        4 required node_index: u32,
        5 required task_count: u32,
        6 required cpus: u16,
        7 required cpus_per_task: u16,
        /// The job's and the step's abstract cores, as lists.
        8 required cores: (String, String),
        9 required restarts: u32,
        /// The array's job id, and the place in it.
        10 required array: (u32, u32),
        /// `contain_spank`: some callbacks run inside the job's mounts.
        11 required contained: bool,
    }
}

sections! {
    pub struct ScriptPlugins {
        1 required stack: Vec<Plugin>,
        /// Otherwise it is the prolog.
        2 required epilog: bool,
    }
}

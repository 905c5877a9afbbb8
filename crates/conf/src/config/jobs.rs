//! Settings for the scripts around a job, and for what its tasks inherit.

use std::path::PathBuf;
use std::time::Duration;

use crate::diagnostic::Error;
use crate::settings::Settings;
use crate::syntax::Setting;

/// The node's prologs, or its epilogs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scripts {
    /// One for each line, in order, with globs unexpanded. Before 24.05 only the last counts.
    pub patterns: Vec<PathBuf>,
    /// `PrologTimeout` or `EpilogTimeout`, else `PrologEpilogTimeout`. `None` waits for ever.
    pub timeout: Option<Duration>,
}

impl Scripts {
    pub(super) fn read(settings: &Settings, key: &str, timeout_key: &str) -> Result<Self, Error> {
        // 65534 is Slurm's own "no value", and 65535 its UNLIMITED.
        let is_limit = |timeout: &Duration| (1..65534).contains(&timeout.as_secs());
        let timeout = settings.seconds(timeout_key)?.or(settings.seconds("PrologEpilogTimeout")?);
        Ok(Self {
            patterns: settings.all(key).map(|setting| PathBuf::from(&setting.value)).collect(),
            timeout: timeout.filter(is_limit),
        })
    }
}

/// With what each flag implies already set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PrologFlags {
    pub alloc: bool,
    pub contain: bool,
    /// Whether this implies `alloc` depends on the release.
    pub defer_batch: bool,
    pub force_requeue_on_fail: bool,
    pub no_hold: bool,
    pub run_in_job: bool,
    pub serial: bool,
    pub x11: bool,
}

impl PrologFlags {
    pub(super) fn read(settings: &Settings) -> Result<Self, Error> {
        type Field = fn(&mut PrologFlags) -> &mut bool;
        const NAMED: [(&str, Field); 8] = [
            ("Alloc", |flags| &mut flags.alloc),
            ("Contain", |flags| &mut flags.contain),
            ("DeferBatch", |flags| &mut flags.defer_batch),
            ("ForceRequeueOnFail", |flags| &mut flags.force_requeue_on_fail),
            ("NoHold", |flags| &mut flags.no_hold),
            ("RunInJob", |flags| &mut flags.run_in_job),
            ("Serial", |flags| &mut flags.serial),
            ("X11", |flags| &mut flags.x11),
        ];
        let mut flags = Self::default();
        let Some(setting) = settings.get("PrologFlags") else { return Ok(flags) };
        for word in setting.words() {
            *setting.choose(word, &NAMED)?(&mut flags) = true;
        }
        flags.contain |= flags.run_in_job || flags.x11;
        flags.alloc |= flags.contain || flags.no_hold || flags.force_requeue_on_fail;
        if flags.no_hold && flags.contain {
            return Err(setting.error("NoHold cannot go with Contain, RunInJob or X11"));
        }
        Ok(flags)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rlimit {
    Cpu,
    Fsize,
    Data,
    Stack,
    Core,
    Rss,
    Nproc,
    Nofile,
    Memlock,
    As,
}

impl Rlimit {
    /// Each limit, under its name in slurm.conf and in the `SLURM_RLIMIT_*` variables.
    pub const NAMED: [(&str, Self); 10] = [
        ("CPU", Self::Cpu),
        ("FSIZE", Self::Fsize),
        ("DATA", Self::Data),
        ("STACK", Self::Stack),
        ("CORE", Self::Core),
        ("RSS", Self::Rss),
        ("NPROC", Self::Nproc),
        ("NOFILE", Self::Nofile),
        ("MEMLOCK", Self::Memlock),
        ("AS", Self::As),
    ];

    pub(super) fn read_propagated(settings: &Settings) -> Result<Vec<Self>, Error> {
        let mut limits = Self::all();
        if let Some(setting) = settings.written("PropagateResourceLimitsExcept") {
            let excepted = Self::list(setting)?;
            limits.retain(|limit| !excepted.contains(limit));
        } else if let Some(setting) = settings.written("PropagateResourceLimits") {
            let listed = Self::list(setting)?;
            limits.retain(|limit| listed.contains(limit));
        }
        Ok(limits)
    }

    fn all() -> Vec<Self> {
        Self::NAMED.map(|(_, limit)| limit).into()
    }

    fn list(setting: &Setting) -> Result<Vec<Self>, Error> {
        let named = |word: &str| {
            let word = word.to_ascii_uppercase();
            setting.choose(word.strip_prefix("RLIMIT_").unwrap_or(&word), &Self::NAMED)
        };
        match setting.value.to_ascii_uppercase().as_str() {
            "ALL" => Ok(Self::all()),
            "NONE" => Ok(Vec::new()),
            _ => setting.words().flat_map(str::split_whitespace).map(named).collect(),
        }
    }
}

/// `PropagatePrioProcess`: whose nice value the tasks get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PropagatePriority {
    /// slurmd's.
    Off,
    /// The submitter's.
    On,
    /// The submitter's, but always nicer than slurmd.
    Nicer,
}

impl PropagatePriority {
    pub(super) fn read(settings: &Settings) -> Result<Self, Error> {
        let choices = [("0", Self::Off), ("1", Self::On), ("2", Self::Nicer)];
        let Some(setting) = settings.get("PropagatePrioProcess") else { return Ok(Self::Off) };
        setting.choose(&setting.number::<u16>()?.to_string(), &choices)
    }
}

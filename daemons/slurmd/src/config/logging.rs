//! Which lines go where, by stock's rules.

use std::sync::{Mutex, MutexGuard, PoisonError};

use slurmd_conf::{Config, DebugFlags, LogLevel, LogTimeFormat};
use slurmd_link::LogSettings;
use slurmd_log::{INFO, Outputs};

use crate::base::cli::Cli;
use crate::base::log::{ISO8601_MS, PROGRAM, QUIET};
use crate::base::systemd;
use crate::config::Setup;

/// What `scontrol setdebug` and `setdebugflags` change. It lasts until the next reconfigure.
pub struct Debugging(Mutex<(Option<LogLevel>, DebugFlags)>);

impl Debugging {
    pub fn new(config: &Config) -> Self {
        Self(Mutex::new((None, config.debug_flags)))
    }

    fn state(&self) -> MutexGuard<'_, (Option<LogLevel>, DebugFlags)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_level(&self, level: LogLevel) {
        self.state().0 = Some(level);
    }

    pub fn flags(&self) -> DebugFlags {
        self.state().1
    }

    pub fn change_flags(&self, remove: u64, add: u64) -> DebugFlags {
        let flags = &mut self.state().1;
        *flags = DebugFlags(flags.0 & !remove | add);
        *flags
    }
}

pub fn level(cli: &Cli, setup: &Setup) -> u8 {
    if let Some(level) = setup.debugging.state().0 {
        level as u8
    } else if cli.verbosity > 0 {
        INFO.saturating_add(cli.verbosity)
    } else {
        setup.config.slurmd_debug as u8
    }
}

/// Also reopens the file. A daemon that is `starting` still shows its errors to whoever started it.
pub fn configure(cli: &Cli, setup: &Setup, starting: bool) {
    let LogSettings { file_level, syslog_level, time_format, .. } = for_stepds(cli, setup);
    let in_syslog = cli.detaches() || setup.config.slurmd_syslog_debug.is_some();
    let outputs = Outputs {
        file: setup.log_file.clone(),
        file_level,
        stderr_level: if !cli.detaches() {
            file_level
        } else if starting {
            INFO - 1
        } else {
            QUIET
        },
        stderr_is_journal: systemd::stderr_is_journal(),
        syslog_level: if in_syslog { syslog_level } else { QUIET },
        time_format,
        prefix: String::new(),
    };
    slurmd_log::configure(PROGRAM, outputs);
}

/// A stepd has no standard error, so without a file it uses syslog.
pub fn for_stepds(cli: &Cli, setup: &Setup) -> LogSettings {
    let file_level = level(cli, setup);
    let fallback = if setup.log_file.is_none() { file_level } else { QUIET };
    let time_format = match setup.config.log_time_format {
        LogTimeFormat::Iso8601Ms | LogTimeFormat::Clock | LogTimeFormat::ThreadId => ISO8601_MS,
        LogTimeFormat::Iso8601 => "%Y-%m-%dT%T",
        LogTimeFormat::Rfc5424Ms => "%Y-%m-%dT%T%.3f%:z",
        LogTimeFormat::Rfc5424 | LogTimeFormat::Rfc3339 => "%Y-%m-%dT%T%:z",
        LogTimeFormat::Short => "%b %d %T",
    };
    LogSettings {
        file: setup.log_file.clone().map(Into::into),
        file_level,
        syslog_level: setup.config.slurmd_syslog_debug.map_or(fallback, |level| level as u8),
        time_format: time_format.into(),
    }
}

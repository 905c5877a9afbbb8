//! The log before there is a configuration, and the lines that others can cause.

use std::fmt;

use slurmd_log::{INFO, Outputs, RateLimit};

use super::cli::Cli;
use super::systemd;

pub const ISO8601_MS: &str = "%Y-%m-%dT%T%.3f";
pub const QUIET: u8 = 0;
pub const PROGRAM: &str = "slurmd";

/// For every error that a peer can cause at will, or that may repeat without end.
pub fn complain(message: fmt::Arguments<'_>) {
    thread_local!(static LIMIT: RateLimit = RateLimit::default());
    LIMIT.with(|limit| limit.error(message));
}

/// Until there is a configuration.
pub fn to_stderr() {
    let stderr_is_journal = systemd::stderr_is_journal();
    slurmd_log::configure(
        PROGRAM,
        Outputs { stderr_level: INFO, stderr_is_journal, ..Default::default() },
    );
}

/// While there is none to be had.
pub fn without_config(cli: &Cli) {
    let level = INFO.saturating_add(cli.verbosity);
    let outputs = Outputs {
        file: cli.log_file.clone(),
        file_level: level,
        stderr_level: level,
        stderr_is_journal: systemd::stderr_is_journal(),
        syslog_level: if cli.detaches() { level } else { QUIET },
        time_format: ISO8601_MS.into(),
        prefix: String::new(),
    };
    slurmd_log::configure(PROGRAM, outputs);
}

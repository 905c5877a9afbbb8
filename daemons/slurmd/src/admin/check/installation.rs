//! What was learnt from the installed Slurm, and from which of its files.

use std::env;
use std::path::PathBuf;

use slurmd_conf::Config;
use slurmd_installation::{Found, Slurm};
use slurmd_wire::Version;

use super::report::Report;
use super::report::Subject::Installation;
use crate::config::authentication::munge_socket;
use crate::config::installation::Search;
use crate::features::mpi::LIBPMIX_VARIABLE;

pub fn examine(config: &Config, search: &Search, report: &mut Report) {
    let found = &search.found;
    if let Some(doubt) = search.doubt() {
        let advice = "Repair its file system, then run `scontrol reconfigure`.";
        report.warning(Installation, doubt).advise(advice);
    }
    match &found.slurm {
        Some(slurm) => build(slurm, report),
        None => report.otherwise_ok(Installation, "no Slurm is found, so the usual paths stand in"),
    }

    let directories = env::join_paths(&config.plugin_directories).unwrap_or_default();
    let origin = match &found.slurm {
        _ if config.sets_plugin_dir() => format!("from {}", config.location("PluginDir")),
        Some(slurm) => {
            format!("the directory of {}, then the usual ones", slurm.version.file.display())
        }
        None => "the usual directories".into(),
    };
    report.ok(Installation, format!("PluginDir is {}: {origin}", directories.display()));

    let named = found.slurm.as_ref().map_or(&[][..], |slurm| &slurm.libpmix);
    if let Some(list) = env::var_os(LIBPMIX_VARIABLE) {
        report.ok(Installation, format!("libpmix is {}, from {LIBPMIX_VARIABLE}", list.display()));
    } else if named.is_empty() {
        report.ok(Installation, "libpmix is left to the dynamic linker");
    } else {
        named.iter().for_each(|it| report.ok(Installation, stated("libpmix is sought at", it)));
    }

    let socket = munge_socket(&config.auth_info);
    let origin = match &found.munge_socket {
        Some(compiled) if compiled.value == socket => format!("from {}", compiled.file.display()),
        _ if config.auth_info.socket.is_some() => format!("from {}", config.location("AuthInfo")),
        _ => "the usual one".into(),
    };
    report.ok(Installation, format!("munged's socket is {}, {origin}", socket.display()));
}

fn build(slurm: &Slurm, report: &mut Report) {
    let Found { value: version, file } = &slurm.version;
    let text = format!("Slurm {version} is installed, from {}", file.display());
    if version.api() > (Version::NEWEST_SERVED.to_wire() >> 8).into() {
        let newest = Version::NEWEST_SERVED.release();
        let text = format!("{text}; it is newer than {newest}, the last that this slurmd knows");
        let advice = "Upgrade slurmd-rs. Until then srun inside a job, sbcast and other commands \
                      that speak to the node may be refused.";
        report.warning(Installation, text).advise(advice);
    } else {
        report.ok(Installation, text);
    }
    if let Some(config) = &slurm.config {
        report.ok(Installation, stated("its default configuration is", config));
    }
    if let Some(Found { value, file }) = &slurm.multiple_slurmd {
        let kind = match value {
            true => "a multiple-slurmd build, whose cgroups have the node's name",
            false => "no multiple-slurmd build, so its cgroups lack the node's name",
        };
        report.ok(Installation, format!("it is {kind}, from {}", file.display()));
    }
}

fn stated(what: &str, found: &Found<PathBuf>) -> String {
    format!("{what} {}, from {}", found.value.display(), found.file.display())
}

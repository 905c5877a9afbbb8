//! Slurm's compute node daemon.

#![forbid(unsafe_code)]

mod atomic;
mod authentication;
mod broadcast;
mod check;
mod cli;
mod configless;
mod controller;
mod cred_state;
mod dynamic;
mod facilities;
mod features;
mod hardware;
mod health;
mod http;
mod job;
mod lifetime;
mod logging;
mod node;
mod peers;
mod plugins;
mod power;
mod programs;
mod reboot;
mod reconfigure;
mod recovery;
mod requests;
mod resources;
mod sack;
mod screen;
mod setup;
mod specification;
mod startup;
mod status;
mod stepd;
mod systemd;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use slurmd_conf::SlurmdParameters;
use slurmd_placement::Counting;
use slurmd_release::Release;
use slurmd_wire::Version;

use crate::cli::Cli;

/// Why slurmd cannot start, or cannot take a new configuration, in words for the administrator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fatal(pub String);

impl From<slurmd_conf::Error> for Fatal {
    fn from(error: slurmd_conf::Error) -> Self {
        Self(error.to_string())
    }
}

pub trait OrFatal<T> {
    fn or_fatal(self, context: impl std::fmt::Display) -> Result<T, Fatal>;
}

impl<T, E: std::fmt::Display> OrFatal<T> for Result<T, E> {
    fn or_fatal(self, context: impl std::fmt::Display) -> Result<T, Fatal> {
        self.map_err(|cause| Fatal(format!("{context}: {cause}")))
    }
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    logging::to_stderr();
    if cli.check {
        return check::run(&cli).unwrap_or_else(|error| {
            tracing::error!("{error}");
            ExitCode::FAILURE
        });
    }
    let result = match cli.unsupported() {
        Some(feature) => Err(Fatal(format!("{feature} is not supported"))),
        None if cli.describe => describe(cli.parameters.as_deref()),
        None if cli.status => status::run(&cli),
        None => startup::run(cli),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn describe(parameters: Option<&str>) -> Result<(), Fatal> {
    let has = |option: &str| {
        parameters.is_some_and(|list| list.split(',').any(|word| word.eq_ignore_ascii_case(option)))
    };
    let chosen = SlurmdParameters {
        l3cache_as_socket: has("l3cache_as_socket"),
        numa_node_as_socket: has("numa_node_as_socket") && !has("l3cache_as_socket"),
        allow_ecores: has("allow_ecores"),
        ..Default::default()
    };
    let counting = Counting::new(&chosen, Release::new(Version::NEWEST));
    let cpus = hardware::geometry(Path::new("/"), counting).or_fatal("cannot count the CPUs")?;
    let (hostname, gpus) = (hardware::short_hostname(), slurmd_gres::survey());
    print!("{}", hardware::describe(&hostname, cpus, hardware::Vitals::now(), parameters, gpus));
    Ok(())
}

//! Which slurmd and slurmstepd are under test, and putting them in place.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::host;

pub const PROGRAMS: [&str; 2] = ["slurmd", "slurmstepd"];
const SWITCH: &str = "SLURMD_TEST_NODES";

/// A pair of node daemons inside the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemons {
    Stock,
    /// Ours, or stock again when the switch says so.
    Tested,
}

impl Daemons {
    pub fn folder(self) -> &'static str {
        match self {
            Self::Stock => "/opt/stock",
            Self::Tested => "/opt/tested",
        }
    }
}

/// Puts a pair in /usr/sbin by rename, as a package manager does. A sandbox begins with `Tested`.
pub fn install(daemons: Daemons) {
    for program in PROGRAMS {
        let staged = format!("/usr/sbin/.{program}.new");
        fs::copy(Path::new(daemons.folder()).join(program), &staged).expect("copy a daemon");
        fs::rename(staged, format!("/usr/sbin/{program}")).expect("rename a daemon");
    }
}

pub fn stock_is_chosen() -> bool {
    std::env::var_os(SWITCH).is_some_and(|choice| choice == "stock")
}

/// The host's folder of daemons to test, built if need be, or `None` for stock.
pub fn chosen() -> Result<Option<PathBuf>> {
    if stock_is_chosen() {
        return Ok(None);
    }
    let folder = match std::env::var_os(SWITCH) {
        // Cargo runs tests in their package's folder, which is not where the user stands.
        Some(folder) if !folder.is_empty() => workspace().join(folder),
        _ => build()?,
    };
    for program in PROGRAMS {
        ensure!(
            folder.join(program).is_file(),
            "{SWITCH} must be `stock` or a folder of daemons, but {} has no {program}",
            folder.display()
        );
    }
    Ok(Some(folder))
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn build() -> Result<PathBuf> {
    let messages = host::output(
        Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
            .current_dir(workspace())
            // The whole workspace's features, so that `cargo test` has built the dependencies.
            .args(["build", "--workspace", "--message-format=json-render-diagnostics"])
            .args(PROGRAMS.map(|program| format!("--bin={program}")))
            .args((!cfg!(debug_assertions)).then_some("--release")),
    )?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .find_map(|message| Some(Path::new(message["executable"].as_str()?).parent()?.to_owned()))
        .context("cargo built no daemon")
}

//! The daemons under test as debs and rpms.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::debian::Tree;
use crate::{host, nodes};

/// Where a sandbox has them.
pub const PACKAGES: &str = "/opt/packages";
/// An older and a newer one.
pub const VERSIONS: [&str; 2] = ["1.0", "1.1"];

pub fn build(daemons: &Path, trees: &[Tree]) -> Result<TempDir> {
    let directory = TempDir::with_prefix("slurmd-rs-packages.")?;
    let mut build = Command::new(nodes::workspace().join("packaging/build"));
    build.arg("--from").arg(daemons).arg("--output").arg(directory.path());
    for tree in trees {
        build.arg("--provides").arg(host::output(
            Command::new("dpkg-query")
                .arg(format!("--admindir={}", tree.path.join("var/lib/dpkg").display()))
                .args(["-Wf", "${Version}", "slurmd"]),
        )?);
    }
    for version in VERSIONS {
        host::output(
            Command::new(build.get_program()).args(build.get_args()).args(["--version", version]),
        )?;
    }
    Ok(directory)
}

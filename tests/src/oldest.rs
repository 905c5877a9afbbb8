//! The oldest build that today's must work with, built once from git into the cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use libtest_mimic::Arguments;
use rustix::fs::{FlockOperation, flock};
use rustix::mount::{self, MountFlags};

use crate::nodes::{self, PROGRAMS, workspace};
use crate::{Daemons, exists, host, skip};

const COMMIT: &str = include_str!("../oldest-release").trim_ascii();

/// Skips the test in a clone that lacks the commit, such as a shallow one.
pub fn needed() {
    if !exists(Daemons::Oldest.directory()) {
        skip(&format!("this clone lacks {COMMIT}, the commit in tests/oldest-release"));
    }
}

fn cached() -> Result<PathBuf> {
    let cache = std::env::var_os("SLURMD_TEST_CACHE").unwrap_or("/var/cache/slurmd-rs".into());
    Ok(std::path::absolute(cache)?.join(format!("daemons-{COMMIT}")))
}

pub(crate) fn mount_at(target: &Path) -> Result<()> {
    if cached()?.exists() {
        fs::create_dir_all(target)?;
        mount::mount_bind(cached()?, target)?;
        mount::mount_remount(target, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    Ok(())
}

/// Builds the daemons, if the test with this path is about to use them.
pub(crate) fn prepare_for(test: &str, arguments: &Arguments) -> Result<()> {
    let directory = cached()?;
    if arguments.list || !test.contains("::generations::") || directory.exists() {
        return Ok(());
    }
    host::require_root()?;
    if !git().args(["cat-file", "-e", COMMIT]).output().is_ok_and(|git| git.status.success()) {
        return Ok(());
    }
    let scratch = directory.with_extension("partial");
    fs::create_dir_all(&scratch)?;
    let lock = File::create(directory.with_extension("lock"))?;
    flock(&lock, FlockOperation::LockExclusive)?;
    if !directory.exists() {
        eprintln!("Building the daemons of commit {COMMIT} (once)");
        build(&scratch, &directory).with_context(|| format!("cannot build commit {COMMIT}"))?;
    }
    let _ = fs::remove_dir_all(scratch);
    Ok(())
}

/// Under sudo, the clone belongs to someone else.
fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(workspace()).args(["-c", "safe.directory=*"]);
    git
}

fn build(source: &Path, directory: &Path) -> Result<()> {
    let archive = source.join("source.tar");
    host::output(git().args(["archive", COMMIT, "--output"]).arg(&archive))?;
    host::output(Command::new("tar").arg("-xf").arg(archive).current_dir(source))?;
    borrow_dependencies(&source.join("target/debug"))?;
    let flags = ["--locked", "--target-dir=target", "--config=build.incremental=false"];
    let (built, pair) = (nodes::build(source, &flags)?, source.join("pair"));
    fs::create_dir_all(&pair)?;
    for program in PROGRAMS {
        fs::copy(built.join(program), pair.join(program))?;
    }
    Ok(fs::rename(pair, directory)?)
}

/// Copies, since in one target directory cargo would take the old crates for today's.
fn borrow_dependencies(target: &Path) -> Result<()> {
    let test_program = std::env::current_exe()?;
    let profile = test_program.ancestors().nth(2).context("no target directory")?;
    for kind in [".fingerprint", "build", "deps"] {
        let entries = fs::read_dir(profile.join(kind)).into_iter().flatten().flatten();
        let foreign = entries.filter(|entry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_program = kind == "deps" && !name.contains('.');
            !(name.contains("slurm") || name.ends_with(".o") || is_program)
        });
        fs::create_dir_all(target.join(kind))?;
        // Cargo builds whatever could not be copied.
        Command::new("cp")
            .args(["-a", "--reflink=auto", "-t"])
            .arg(target.join(kind))
            .args(foreign.map(|entry| entry.path()))
            .output()?;
    }
    Ok(())
}

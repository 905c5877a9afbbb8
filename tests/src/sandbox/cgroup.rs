//! Cgroups for sandboxes that boot systemd, below our own in the host's version 2 tree.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

/// Removed, with all below it, when dropped.
pub struct Cgroups {
    path: PathBuf,
    children: AtomicU32,
}

impl Cgroups {
    pub fn new() -> Result<Self> {
        let (mounts, own) = (crate::read("/proc/self/mounts"), crate::read("/proc/self/cgroup"));
        let tree = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup2", ..] => Some(point),
            _ => None,
        });
        let (tree, own) = tree
            .zip(own.lines().find_map(|line| line.strip_prefix("0::")))
            .context("the package tests boot systemd, which needs cgroup v2 mounted")?;
        let path = PathBuf::from(format!("{tree}{own}/slurmd-rs-tests.{}", std::process::id()));
        // An interrupted run with this pid may have left its own.
        remove(&path);
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self { path, children: AtomicU32::new(0) })
    }

    pub fn child(&self) -> Result<PathBuf> {
        let path = self.path.join(self.children.fetch_add(1, Ordering::Relaxed).to_string());
        fs::create_dir(&path)?;
        Ok(path)
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn remove(cgroup: &Path) {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).for_each(|child| remove(&child));
    // One that is still in use stays.
    let _ = fs::remove_dir(cgroup);
}

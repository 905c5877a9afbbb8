//! Private cgroups, in the host's version, for the tests that ask.
//!
//! The sandbox gets one new group in each hierarchy, and a namespace in which that is the root.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::{Signal, WaitOptions, wait};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use crate::{processes, read, skip, until};

pub const ROOT: &str = "/sys/fs/cgroup";
const HOST_MOUNTS: &str = "/run/host-cgroups.json";
const PRIVATE_GROUPS: &str = "/run/private-cgroups";
const PREFIX: &str = "slurmd-test.";
/// Longer than any test may take, so a group this old is from a run that was interrupted.
const STALE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupVersion {
    V1,
    V2,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Hierarchy {
    point: PathBuf,
    kind: String,
    options: Vec<String>,
    /// The way to it from inside the sandbox: a descriptor that init keeps open.
    root: PathBuf,
    /// The group that the sandbox started in.
    own: PathBuf,
}

/// systemd enables a v2 controller only for a unit that asks, so there each sandbox gets a scope.
pub(super) fn delegated(command: Command) -> Command {
    const HAND_DOWN: &str = r#"
        own=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
        mkdir "$own/outside"
        echo 0 >"$own/outside/cgroup.procs"
        echo +cpu +cpuset +memory >"$own/cgroup.subtree_control"
        exec "$@""#;
    static WORKS: OnceLock<bool> = OnceLock::new();
    let scope = || {
        let mut scope = Command::new("systemd-run");
        scope.args(["--quiet", "--scope", "--collect", "--property=Delegate=yes"]);
        scope.args(["sh", "-ec", HAND_DOWN, "sh"]);
        scope
    };
    let works = || {
        cgroup_version() == CgroupVersion::V2
            && scope().arg("true").output().is_ok_and(|done| done.status.success())
    };
    if !*WORKS.get_or_init(works) {
        return command;
    }
    let mut scope = scope();
    scope.arg(command.get_program()).args(command.get_args());
    scope
}

/// For init, before it leaves the host's file system.
pub(super) fn open_host() -> Vec<Hierarchy> {
    let hierarchy = |line: &str| {
        let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        if !kind.starts_with("cgroup") || !point.starts_with(ROOT) {
            return None;
        }
        let of_the_mount = ["ro", "rw", "nosuid", "nodev", "noexec", "relatime", "seclabel"];
        let options = options.split(',').filter(|option| !of_the_mount.contains(option));
        let options = options.filter(|option| !option.starts_with("release_agent="));
        let options: Vec<String> = options.map(Into::into).collect();
        // A container may have only its own group mounted.
        let own = own_group(kind, &options).filter(|own| Path::new(point).join(own).is_dir());
        let root = PathBuf::from(format!("/proc/1/fd/{}", File::open(point).ok()?.into_raw_fd()));
        let own = root.join(own.unwrap_or_default());
        Some(Hierarchy { point: point.into(), kind: kind.into(), options, root, own })
    };
    read("/proc/self/mounts").lines().filter_map(hierarchy).collect()
}

fn own_group(kind: &str, options: &[String]) -> Option<String> {
    read("/proc/self/cgroup").lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let matches = match controllers.split(',').next()? {
            "" => kind == "cgroup2",
            first => options.iter().any(|option| option == first),
        };
        matches.then(|| path.trim_start_matches('/').to_owned())
    })
}

pub(super) fn offer(host: &[Hierarchy]) -> Result<()> {
    Ok(fs::write(HOST_MOUNTS, serde_json::to_string(host)?)?)
}

/// Mounts cgroups of the sandbox's own, which hold whatever the test starts from now on. Skips the
/// test if the host has none to give.
pub fn private_cgroups() -> CgroupVersion {
    if !Path::new(ROOT).read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        isolate().expect("make private cgroups");
    }
    cgroup_version()
}

pub fn cgroup_version() -> CgroupVersion {
    let unified = Path::new(ROOT).join("cgroup.controllers").exists();
    if unified { CgroupVersion::V2 } else { CgroupVersion::V1 }
}

fn isolate() -> Result<()> {
    let host: Vec<Hierarchy> = serde_json::from_str(&read(HOST_MOUNTS))?;
    if host.is_empty() {
        skip("this machine has no cgroups");
    }
    let namespace =
        fs::read_link("/proc/self/ns/pid")?.to_string_lossy().replace(['[', ']', ':'], "");
    let name = format!("{PREFIX}{}.{namespace}", unix_time().as_secs());
    let mut made = String::new();
    for hierarchy in &host {
        let parent = hierarchy.parent();
        let group = parent.join(&name);
        remove_stale(&parent);
        if let Err(error) = fs::create_dir(&group) {
            skip(&format!("cannot make a cgroup in {}: {error}", hierarchy.point.display()));
        }
        made += &format!("{}\n", group.display());
        fs::write(PRIVATE_GROUPS, &made)?;
        if hierarchy.options.iter().any(|option| option == "cpuset") {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                fs::write(group.join(file), read(parent.join(file)))?;
            }
        }
        // Slurm looks for the root beside process 1's group.
        for pid in ["1", "0"] {
            fs::write(group.join("cgroup.procs"), pid)?;
        }
    }
    #[expect(deprecated, reason = "its successor is unsafe only for other flags")]
    rustix::thread::unshare(UnshareFlags::NEWCGROUP)?;
    if host.iter().all(|hierarchy| hierarchy.point != Path::new(ROOT)) {
        mount("tmpfs", ROOT, "tmpfs", MountFlags::empty(), c"mode=755")?;
    }
    host.iter().try_for_each(Hierarchy::mount)
}

/// A v2 root can hand down its controllers only once it is empty.
fn empty_root(root: &Path) -> Result<()> {
    for pid in read(root.join("cgroup.procs")).lines() {
        // Stock moves the processes beside it further down, and must not take process 1 along.
        let group = root.join(if pid == "1" { "init.scope" } else { "test.scope" });
        fs::create_dir_all(&group)?;
        fs::write(group.join("cgroup.procs"), pid)?;
    }
    for controller in read(root.join("cgroup.controllers")).split_whitespace() {
        fs::write(root.join("cgroup.subtree_control"), format!("+{controller}"))?;
    }
    Ok(())
}

impl Hierarchy {
    /// Our own group. In v2, the nearest above it that hands down what jobs need.
    fn parent(&self) -> PathBuf {
        if self.point != Path::new(ROOT) {
            return self.own.clone();
        }
        let serves = |group: &&Path| {
            let controllers = read(group.join("cgroup.subtree_control"));
            ["cpuset", "memory"].iter().all(|controller| controllers.contains(controller))
        };
        let found =
            self.own.ancestors().take_while(|group| group.starts_with(&self.root)).find(serves);
        found.unwrap_or_else(|| skip("no cgroup of this machine offers cpuset and memory")).into()
    }

    fn mount(&self) -> Result<()> {
        fs::create_dir_all(&self.point)?;
        let options = CString::new(self.options.join(","))?;
        mount(&self.kind, &self.point, &self.kind, MountFlags::empty(), options.as_c_str())
            .with_context(|| format!("cannot mount {}", self.point.display()))?;
        if self.kind == "cgroup2" {
            empty_root(&self.point)?;
        }
        let name = self.point.file_name().unwrap_or_default().to_string_lossy();
        for controller in name.split(',').filter(|controller| *controller != name) {
            std::os::unix::fs::symlink(&self.point, Path::new(ROOT).join(controller))?;
        }
        Ok(())
    }
}

/// For init, at the end: kills every other process of the sandbox and removes its groups.
pub(super) fn clear_away(host: &[Hierarchy]) {
    let groups: Vec<PathBuf> = read(PRIVATE_GROUPS).lines().map(Into::into).collect();
    if groups.is_empty() {
        return;
    }
    for hierarchy in host {
        let _ = fs::write(hierarchy.own.join("cgroup.procs"), "0");
    }
    // A group that a test has mounted something on could not be removed.
    let _ = unmount(ROOT, UnmountFlags::DETACH);
    until("the sandbox's cgroups are removed", || {
        for process in processes::all().iter().filter(|process| process.pid != 1) {
            let pid = rustix::process::Pid::from_raw(process.pid).expect("a pid");
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        groups.iter().filter(|group| !remove_tree(group)).count() == 0
    });
}

fn remove_stale(parent: &Path) {
    for group in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = group.file_name().to_string_lossy().into_owned();
        let made = name.strip_prefix(PREFIX).and_then(|rest| rest.split('.').next()?.parse().ok());
        if made.is_some_and(|made| Duration::from_secs(made) + STALE < unix_time()) {
            remove_tree(&group.path());
        }
    }
}

/// Says whether it is gone.
fn remove_tree(group: &Path) -> bool {
    if group.join("freezer.state").exists() {
        let _ = fs::write(group.join("freezer.state"), "THAWED");
    }
    for entry in fs::read_dir(group).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_tree(&entry.path());
        }
    }
    fs::remove_dir(group).is_ok() || !group.exists()
}

fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

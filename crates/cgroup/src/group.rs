//! One cgroup's folder and files.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::process::umask;
use slurmd_sys::processes;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::text::Table;

const LEAF_LINKS: u64 = 2;

/// A daemon sets its umask before it makes any group.
static UMASK_HIDES: LazyLock<bool> = LazyLock::new(|| {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    mask.intersects(Mode::from_bits_truncate(0o755))
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group(pub PathBuf);

impl Group {
    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    pub fn parent(&self) -> Self {
        Self(self.0.parent().unwrap_or(&self.0).to_owned())
    }

    pub fn name(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The groups from just below `top` down to this one.
    pub fn lineage(&self, top: &Self) -> Vec<Self> {
        let below = self.0.ancestors().take_while(|path| *path != top.0);
        let mut groups: Vec<_> = below.map(|path| Self(path.to_owned())).collect();
        groups.reverse();
        groups
    }

    pub fn exists(&self) -> bool {
        self.0.is_dir()
    }

    pub fn has(&self, file: &str) -> bool {
        self.0.join(file).exists()
    }

    /// Each child adds one. Asking costs much less than listing a group's dozens of files.
    fn links(&self) -> Option<u64> {
        fs::metadata(&self.0).ok().map(|folder| folder.nlink())
    }

    pub fn has_children(&self) -> bool {
        self.links().is_some_and(|links| links > LEAF_LINKS)
    }

    pub fn children(&self) -> Vec<Self> {
        if self.links() == Some(LEAF_LINKS) {
            return Vec::new();
        }
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.map(|entry| Self(entry.path())).collect()
    }

    /// This group and all below it, parents first.
    pub fn tree(&self) -> Vec<Self> {
        let mut groups = vec![self.clone()];
        let mut next = 0;
        while let Some(children) = groups.get(next).map(Self::children) {
            groups.extend(children);
            next += 1;
        }
        groups
    }

    pub fn failure(&self, action: &str, cause: io::Error) -> Error {
        Error::File { action: action.to_owned(), path: self.0.clone(), cause }
    }

    /// Makes it unless it exists, readable by all whatever the umask.
    pub fn make(&self) -> Result<(), Error> {
        let made = DirBuilder::new().mode(0o755).create(&self.0);
        let open_up = |()| match *UMASK_HIDES {
            true => fs::set_permissions(&self.0, Permissions::from_mode(0o755)),
            false => Ok(()),
        };
        match made.and_then(open_up) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                Err(self.failure("make", cause))
            }
            _ => Ok(()),
        }
    }

    pub fn open(&self, file: &str) -> Result<File, Error> {
        let file = self.child(file);
        File::open(&file.0).map_err(|cause| file.failure("open", cause))
    }

    pub fn read(&self, file: &str) -> Result<String, Error> {
        let file = self.child(file);
        // `take` spares asking for a size, which these files do not have.
        let mut text = String::with_capacity(1024);
        let read =
            File::open(&file.0).and_then(|file| file.take(u64::MAX).read_to_string(&mut text));
        read.map_err(|cause| file.failure("read", cause))?;
        text.truncate(text.trim_end().len());
        Ok(text)
    }

    pub fn number(&self, file: &str) -> Option<u64> {
        self.read(file).ok()?.parse().ok()
    }

    /// A file of `key value` lines. It has no keys if it cannot be read.
    pub fn table(&self, file: &str) -> Table {
        Table(self.read(file).unwrap_or_default())
    }

    pub fn write(&self, file: &str, value: impl Display) -> Result<(), Error> {
        let (file, value) = (self.child(file), value.to_string());
        // The plain folders that stand in for cgroups in tests start without files.
        let opened = File::options().write(true).create(cfg!(test)).truncate(true).open(&file.0);
        let written = opened.and_then(|mut opened| opened.write_all(value.as_bytes()));
        written.map_err(|cause| file.failure(&format!("write `{value}` to"), cause))
    }

    /// Lets the children use these v2 controllers.
    pub fn delegate(&self, controllers: &[String]) -> Result<(), Error> {
        if controllers.is_empty() {
            return Ok(());
        }
        self.write("cgroup.subtree_control", format!("+{}", controllers.join(" +")))
    }

    /// Gives a v1 cpuset its parent's CPUs and memory nodes, where it has none yet.
    pub fn inherit_cpuset(&self) -> Result<(), Error> {
        ["cpuset.cpus", "cpuset.mems"].iter().try_for_each(|file| self.inherit(file).map(drop))
    }

    /// The file's value. If it has none, it gets that of the nearest group above which has one.
    pub fn inherit(&self, file: &str) -> Result<String, Error> {
        let own = self.read(file);
        if own.as_ref().is_ok_and(|own| !own.is_empty()) || self.parent() == *self {
            return own;
        }
        let above = self.parent().inherit(file).map_err(|error| own.err().unwrap_or(error))?;
        self.write(file, &above).map(|()| above)
    }

    /// The processes directly in it. Those of another pid namespace show as 0 and are left out.
    pub fn own_pids(&self) -> Vec<u32> {
        let text = self.read("cgroup.procs").unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid != 0).collect()
    }

    /// The processes in it and below it, but for the caller.
    pub fn pids(&self) -> Vec<u32> {
        let mut pids: Vec<_> = self.tree().iter().flat_map(Self::own_pids).collect();
        pids.retain(|pid| *pid != std::process::id());
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    /// Sends SIGKILL to every process of [`pids`](Self::pids), also to those being forked.
    pub fn kill(&self) {
        const ROUNDS: usize = 100;
        let mut doomed = HashSet::new();
        for _ in 0..ROUNDS {
            let mut pids = self.pids();
            pids.retain(|pid| doomed.insert(*pid));
            if pids.is_empty() {
                break;
            }
            pids.into_iter().for_each(|pid| drop(processes::signal(pid, libc::SIGKILL)));
        }
        // In v1 a frozen process does not even die.
        if self.has("freezer.state") {
            self.tree().iter().for_each(|group| drop(group.write("freezer.state", "THAWED")));
        }
    }

    /// Succeeds if it is gone already, and fails if it has processes or children.
    pub fn remove(&self) -> Result<(), Error> {
        match fs::remove_dir(&self.0) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(self.failure("remove", cause))
            }
            _ => Ok(()),
        }
    }

    pub fn remove_tree(&self) -> Result<(), Error> {
        self.remove().or_else(|_| {
            self.children().iter().for_each(|child| drop(child.remove_tree()));
            self.remove()
        })
    }

    /// Removes the tree, killing whatever is left in it.
    pub async fn discard(&self, deadline: Instant) -> Result<(), Error> {
        // A process counts for a moment after it has been reaped, and no event marks the end of that.
        let mut pause = Duration::from_millis(1);
        loop {
            match self.remove_tree() {
                Err(error) if error.is(libc::EBUSY) => {
                    self.kill();
                    if Instant::now() >= deadline {
                        return Err(error);
                    }
                }
                result => return result,
            }
            sleep(pause).await;
            pause *= 2;
        }
    }
}

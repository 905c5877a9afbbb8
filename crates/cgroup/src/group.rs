//! One cgroup's directory and files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::process::umask;
use slurmd_sys::processes;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::text::Table;

const LEAF_LINKS: usize = 2;
/// The plain directories that stand in for cgroups in tests start without files.
const WRITING: OFlags = if cfg!(test) {
    OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::TRUNC)
} else {
    OFlags::WRONLY
};

/// A daemon sets its umask before it makes any group.
static UMASK_HIDES: LazyLock<bool> = LazyLock::new(|| {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    mask.intersects(Mode::from_bits_truncate(0o755))
});

#[derive(Clone, Debug)]
pub struct Group(pub PathBuf, Option<Anchor>);

/// An open group above, from which the kernel has a shorter way to look up than from the root.
#[derive(Clone, Debug)]
struct Anchor {
    directory: Arc<OwnedFd>,
    path_len: usize,
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Group {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into(), None)
    }

    /// The same group, held open for all that is derived from it. It must not be made anew meanwhile.
    pub fn anchored(&self) -> Self {
        let anchor = |directory: File| Anchor {
            directory: Arc::new(directory.into()),
            path_len: self.0.as_os_str().len(),
        };
        Self(self.0.clone(), self.open_self(OFlags::PATH).ok().map(anchor))
    }

    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        let anchor = self.1.clone().filter(|_| name.as_ref().is_relative());
        Self(self.0.join(name), anchor)
    }

    pub fn parent(&self) -> Self {
        let path = self.0.parent().unwrap_or(&self.0);
        Self(path.into(), self.1.clone().filter(|anchor| anchor.path_len <= path.as_os_str().len()))
    }

    /// Where a look-up starts, and the way from there.
    fn way(&self) -> (BorrowedFd<'_>, &OsStr) {
        let path = self.0.as_os_str();
        let from_anchor = self.1.as_ref().and_then(|anchor| {
            let rest = path.as_bytes().get(anchor.path_len..)?;
            // A directory cannot be made or removed by this name, but nor is an anchor ever.
            let rest = if rest.is_empty() { b"." } else { rest.strip_prefix(b"/")? };
            Some((anchor.directory.as_fd(), OsStr::from_bytes(rest)))
        });
        from_anchor.unwrap_or((CWD, path))
    }

    fn open_self(&self, flags: OFlags) -> io::Result<File> {
        let (start, way) = self.way();
        Ok(rustix::fs::openat(start, way, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?.into())
    }

    fn status(&self) -> Option<Stat> {
        let (start, way) = self.way();
        rustix::fs::statat(start, way, AtFlags::empty()).ok()
    }

    pub fn name(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The groups from just below `top` down to this one.
    pub fn lineage(&self, top: &Self) -> Vec<Self> {
        let below = self.0.ancestors().take_while(|path| *path != top.0);
        let mut groups: Vec<_> = below.map(Self::at).collect();
        groups.reverse();
        groups
    }

    pub fn exists(&self) -> bool {
        self.status().is_some_and(|found| FileType::from_raw_mode(found.st_mode).is_dir())
    }

    pub fn has(&self, file: &str) -> bool {
        self.child(file).status().is_some()
    }

    /// Each adds a link. Asking costs much less than listing a group's dozens of files.
    pub fn count_children(&self) -> Option<usize> {
        usize::try_from(self.status()?.st_nlink).ok()?.checked_sub(LEAF_LINKS)
    }

    pub fn has_children(&self) -> bool {
        self.count_children().is_some_and(|count| count > 0)
    }

    pub fn children(&self) -> Vec<Self> {
        if self.count_children() == Some(0) {
            return Vec::new();
        }
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        directories.map(|entry| self.child(entry.file_name())).collect()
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
        self.make_new().or_else(|error| if error.is(libc::EEXIST) { Ok(()) } else { Err(error) })
    }

    pub fn make_new(&self) -> Result<(), Error> {
        let (start, way) = self.way();
        let made = rustix::fs::mkdirat(start, way, Mode::from_bits_truncate(0o755));
        let open_up = |()| match *UMASK_HIDES {
            true => fs::set_permissions(&self.0, Permissions::from_mode(0o755)),
            false => Ok(()),
        };
        made.map_err(io::Error::from).and_then(open_up).map_err(|cause| self.failure("make", cause))
    }

    pub fn open(&self, file: &str) -> Result<File, Error> {
        let file = self.child(file);
        file.open_self(OFlags::RDONLY).map_err(|cause| file.failure("open", cause))
    }

    pub fn read(&self, file: &str) -> Result<String, Error> {
        let file = self.child(file);
        // `take` spares asking for a size, which these files do not have.
        let mut text = String::with_capacity(1024);
        let read = file
            .open_self(OFlags::RDONLY)
            .and_then(|file| file.take(u64::MAX).read_to_string(&mut text));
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

    pub fn open_to_write(&self, file: &str) -> Result<File, Error> {
        let file = self.child(file);
        file.open_self(WRITING).map_err(|cause| file.failure("open", cause))
    }

    pub fn write(&self, file: &str, value: impl Display) -> Result<(), Error> {
        let (file, value) = (self.child(file), value.to_string());
        let written = file.open_self(WRITING).and_then(|mut it| it.write_all(value.as_bytes()));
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
        let (start, way) = self.way();
        match rustix::fs::unlinkat(start, way, AtFlags::REMOVEDIR).map_err(io::Error::from) {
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

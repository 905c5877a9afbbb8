//! A disk of its own for a node's spool, which can fail.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{IFlags, ioctl_setflags};

use crate::{root, sh, skip};

pub struct SpoolDisk(PathBuf);

impl SpoolDisk {
    /// Call before the node starts.
    pub fn mount(node: &str) -> Self {
        let path = format!("/var/lib/slurm/{node}");
        root(&format!("mount --mkdir -t tmpfs -o size=32m,mode=755 spool {path}"));
        Self(path.into())
    }

    pub fn fill(&self) {
        sh(&format!("cat /dev/zero >{}/filler", self.0.display())).user("root").run().fails();
    }

    /// By the immutable flag, since a remount is refused while a file is open for writing.
    pub fn make_read_only(&self) {
        if let Err(error) = flag(&self.0, IFlags::IMMUTABLE) {
            skip(&format!("this kernel's tmpfs has no immutable flag: {error}"));
        }
    }

    pub fn repair(&self) {
        let _ = flag(&self.0, IFlags::empty());
        let _ = fs::remove_file(self.0.join("filler"));
    }
}

/// A directory is immutable for all the time that anything in it is, so that no such file moves.
fn flag(path: &Path, flags: IFlags) -> io::Result<()> {
    let file = File::open(path)?;
    ioctl_setflags(&file, IFlags::IMMUTABLE)?;
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        // A socket cannot be opened.
        let _ = flag(&entry.path(), flags);
    }
    Ok(ioctl_setflags(&file, flags)?)
}

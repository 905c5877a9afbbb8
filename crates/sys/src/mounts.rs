//! Mount namespaces, and mounts named by descriptor so that no link is followed on the way.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags as Propagation, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use crate::child::Child;

/// A path that the kernel resolves to exactly what `descriptor` is open on.
pub fn path_of(descriptor: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

pub fn current_namespace() -> io::Result<OwnedFd> {
    Ok(std::fs::File::open("/proc/self/ns/mnt")?.into())
}

/// Moves into a copy of this mount namespace, from which nothing propagates out. Later mounts of
/// the old one propagate in if it `follows`.
pub fn leave_for_copy(_: &Child, follows: bool) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can invalidate anything.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    let propagation = if follows { Propagation::DOWNSTREAM } else { Propagation::PRIVATE };
    Ok(mount::mount_change("/", propagation | Propagation::REC)?)
}

/// Moves into a mount namespace, and to its root folder.
pub fn enter(_: &Child, namespace: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: as above. The kernel refuses a thread that shares its folder with a plugin's thread.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
    Ok(rustix::thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::Mount))?)
}

/// Shows `source`, with the mounts beneath it, at `target`.
pub fn bind(source: BorrowedFd<'_>, target: &Path) -> io::Result<()> {
    Ok(mount::mount_bind_recursive(path_of(source), target)?)
}

/// Stops propagation to and from the mount whose root this is.
pub fn make_private(root: BorrowedFd<'_>) -> io::Result<()> {
    Ok(mount::mount_change(path_of(root), Propagation::PRIVATE | Propagation::REC)?)
}

pub fn mount_tmpfs(target: &Path) -> io::Result<()> {
    Ok(mount::mount("tmpfs", target, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None)?)
}

/// Detaches whatever is mounted on `name` in `folder`, and all beneath it.
pub fn detach(folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    let target = path_of(folder).join(name);
    loop {
        match mount::unmount(&target, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

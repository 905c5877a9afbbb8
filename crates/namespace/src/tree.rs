//! Deleting, as root, a tree that a user has built.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, unlinkat};
use rustix::io::Errno;

pub(crate) fn open_folder(parent: impl AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(parent, name, flags, Mode::empty())?)
}

/// A folder on the way from the top to the one that is open.
struct Level {
    identity: (u64, u64),
    /// Its folders that are not empty yet. The walk is inside the last.
    full: Vec<CString>,
}

/// Deletes all that `top` holds, and returns the first error.
///
/// It follows no link and enters no mount. Depth costs neither stack nor descriptors: the way back
/// is `..`, and the walk stops if that leads elsewhere because a folder has been moved.
pub(crate) fn empty(top: OwnedFd) -> io::Result<()> {
    let mut outcome = Ok(());
    let mut note = |error: io::Error| {
        if outcome.is_ok() && error.kind() != io::ErrorKind::NotFound {
            outcome = Err(error);
        }
    };
    let mut folder = top;
    let mut level = thin_out(&folder, &mut note)?;
    let mut above = Vec::new();
    loop {
        if let Some(name) = level.full.last() {
            match open_folder(&folder, name)
                .and_then(|inner| Ok((thin_out(&inner, &mut note)?, inner)))
            {
                Ok((deeper, inner)) => {
                    above.push(std::mem::replace(&mut level, deeper));
                    folder = inner;
                }
                Err(error) => {
                    note(error);
                    level.full.pop();
                }
            }
            continue;
        }
        let Some(parent) = above.pop() else { return outcome };
        (level, folder) = (parent, open_folder(&folder, "..")?);
        if identity(&folder)? != level.identity {
            return Err(io::Error::other("a folder was moved meanwhile"));
        }
        if let Some(Err(error)) =
            level.full.pop().map(|name| unlinkat(&folder, name, AtFlags::REMOVEDIR))
        {
            note(error.into());
        }
    }
}

/// Deletes what can go at once.
fn thin_out(folder: &OwnedFd, note: &mut impl FnMut(io::Error)) -> io::Result<Level> {
    let mut full = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let removed = match unlinkat(folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => unlinkat(folder, name, AtFlags::REMOVEDIR),
            other => other,
        };
        match removed {
            Ok(()) => {}
            // A mount point is "busy" instead, even a bind mount from the same file system.
            Err(Errno::NOTEMPTY | Errno::EXIST) => full.push(name.to_owned()),
            Err(error) => note(error.into()),
        }
    }
    Ok(Level { identity: identity(folder)?, full })
}

fn identity(folder: &OwnedFd) -> io::Result<(u64, u64)> {
    let status = rustix::fs::fstat(folder)?;
    Ok((status.st_dev, status.st_ino))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::folder::open_base;

    #[test]
    fn links_go_and_their_targets_stay() {
        let (top, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("kept"), "").unwrap();
        for folder in ["a/b", "a/c", "d"].map(|name| top.path().join(name)) {
            fs::create_dir_all(folder.join("bare")).unwrap();
            symlink(outside.path(), folder.join("to-folder")).unwrap();
            symlink(outside.path().join("kept"), folder.join("to-file")).unwrap();
        }
        empty(open_base(&top).unwrap()).unwrap();
        assert_eq!(fs::read_dir(&top).unwrap().count(), 0);
        assert!(outside.path().join("kept").exists());
    }

    #[test]
    fn a_tree_may_be_deeper_than_any_path() {
        let top = tempfile::tempdir().unwrap();
        let mut folder = open_base(&top).unwrap();
        for _ in 0..3000 {
            rustix::fs::mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
            folder = open_folder(&folder, "deeper").unwrap();
        }
        drop(folder);
        empty(open_base(&top).unwrap()).unwrap();
        assert_eq!(fs::read_dir(&top).unwrap().count(), 0);
    }
}

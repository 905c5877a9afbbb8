//! The spare directory, which takes what the spool refuses so that running jobs can still end.
//!
//! An entry here hides the spool's file of that name, and an empty file stands for a removal. It is
//! made at the first refusal, so a healthy node pays one failed `open` for each operation.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use nix::libc::{EMFILE, ENFILE, ENOMEM, S_IFMT, S_IFREG};
use slurmd_hash::{Suite, digest};

use super::directory::{DRAFT, Directory};

const ROOT: &str = "/run/slurmd-rs.spare";
/// Another process holds the lock for a few writes, unless it has been stopped.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(1);

type Fallback<'a, T> = dyn Fn(&Directory) -> io::Result<T> + 'a;

#[derive(Debug)]
pub struct Spare {
    pub path: PathBuf,
    fault: Mutex<Option<io::Error>>,
}

/// What the spare directory has under one name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Record,
    Removal,
    Socket,
}

/// Short enough for a socket address.
pub fn default_path(spool: &Path, node: &str) -> PathBuf {
    let spool = PathBuf::from_iter(spool.components());
    let digest = digest(Suite::K12, 0, spool.as_os_str().as_bytes());
    let key = String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}")));
    Path::new(ROOT).join(format!("{node:.32}.{key}"))
}

impl Spare {
    pub fn new(path: PathBuf) -> Self {
        Self { path, fault: Mutex::default() }
    }

    pub fn take_fault(&self) -> Option<io::Error> {
        self.fault.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn open(&self) -> io::Result<Option<Directory>> {
        match Directory::open(&self.path) {
            Ok(directory) => Ok(Some(directory)),
            // A daemon that is not root can have none.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Empty for a removal.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.open()?.map_or(Ok(None), |directory| directory.read(name))
    }

    pub fn entries(&self) -> io::Result<Vec<(String, Entry)>> {
        self.open()?.as_ref().map_or(Ok(Vec::new()), entries)
    }

    /// Changes the file `name` in the spool by `change`. If that is refused and there is a `fallback`,
    /// it is done here. If it is taken, so may everything else be that waits here.
    pub fn change<T>(
        &self,
        (spool, name): (&Directory, &str),
        change: impl FnOnce() -> io::Result<T>,
        fallback: Option<&Fallback<'_, T>>,
    ) -> io::Result<T> {
        let opened = self.open();
        let may_exist = !matches!(opened, Ok(None));
        let in_use = opened.ok().flatten().filter(|it| it.names().is_ok_and(|it| !it.is_empty()));
        let locked = in_use.as_ref().filter(|directory| lock(directory));
        let changed = match (change(), fallback) {
            (Ok(value), _) => {
                // By its path, which needs no descriptor: a stale entry would hide the change.
                let _ = may_exist.then(|| std::fs::remove_file(self.path.join(name)));
                locked.inspect(|directory| move_back(directory, spool));
                Ok(value)
            }
            (Err(refusal), Some(fallback)) if !is_shortage(&refusal) => {
                match Directory::open_or_make(&self.path).and_then(|it| fallback(&it)) {
                    Ok(value) => {
                        *self.fault.lock().unwrap_or_else(PoisonError::into_inner) = Some(refusal);
                        Ok(value)
                    }
                    Err(_) => Err(refusal),
                }
            }
            (Err(refusal), _) => Err(refusal),
        };
        locked.inspect(|directory| directory.unlock());
        changed
    }
}

/// It is this process's or the kernel's, and no fault of the spool.
fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOMEM))
}

/// It keeps an old record from being moved back over one that its owner is storing.
fn lock(directory: &Directory) -> bool {
    (0..LOCK_TRIES).any(|_| {
        directory.try_lock() || {
            sleep(LOCK_PAUSE);
            false
        }
    })
}

fn entries(directory: &Directory) -> io::Result<Vec<(String, Entry)>> {
    let names = directory.names()?.into_iter().filter(|name| !name.ends_with(DRAFT));
    let entry = |name: String| {
        let found = directory.stat(&name).ok()?;
        let entry = match (found.st_mode & S_IFMT, found.st_size) {
            (S_IFREG, 0) => Entry::Removal,
            (S_IFREG, _) => Entry::Record,
            _ => Entry::Socket,
        };
        Some((name, entry))
    };
    Ok(names.filter_map(entry).collect())
}

/// A socket cannot move, and stays until its work ends.
fn move_back(spare: &Directory, spool: &Directory) {
    let _ = entries(spare).unwrap_or_default().iter().try_for_each(|(name, entry)| {
        match entry {
            Entry::Socket => return Ok(()),
            Entry::Removal => spool.remove(name)?,
            Entry::Record => spare.read(name)?.map_or(Ok(()), |it| spool.replace(name, &it))?,
        }
        spare.remove(name)
    });
}

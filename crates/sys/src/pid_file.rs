//! A pid file whose lock, not its text, says whether the daemon lives. Stock slurmd's is the same.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};

pub struct PidFile(File);

fn whole_file_lock() -> libc::flock {
    #[allow(clippy::cast_possible_truncation, reason = "the constant is 1")]
    libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: 0,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

impl PidFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().write(true).create(true).truncate(false).mode(0o644).open(path).map(Self)
    }

    /// For [`holder`](Self::holder) alone, which any user may ask.
    pub fn inspect(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    /// The other process that holds the file, if any; 0 if it is outside our pid namespace.
    pub fn holder(&self) -> io::Result<Option<u32>> {
        let mut lock = whole_file_lock();
        fcntl(&self.0, FcntlArg::F_GETLK(&mut lock))?;
        Ok((i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid.cast_unsigned()))
    }

    /// Waits for the lock, which then lasts as long as this value.
    pub fn lock(&self) -> io::Result<()> {
        fcntl(&self.0, FcntlArg::F_SETLKW(&whole_file_lock()))?;
        Ok(())
    }

    pub fn write_own_pid(&self) -> io::Result<()> {
        self.0.set_len(0)?;
        (&self.0).write_all(format!("{}\n", std::process::id()).as_bytes())
    }
}

//! What a daemon does once, as it starts, while it still has a single thread.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, process};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{self, ForkResult};

use crate::descriptors::open_descriptors;

fn single_threaded() -> io::Result<()> {
    match fs::read_dir("/proc/self/task")?.count() {
        1 => Ok(()),
        threads => Err(io::Error::other(format!("the process already has {threads} threads"))),
    }
}

/// Owns the descriptors above standard error that came through `exec`. Dropping one closes it.
///
/// Everything that Rust opens is close-on-exec, so a descriptor without that flag has no owner yet.
pub fn inherited_descriptors() -> BTreeMap<RawFd, OwnedFd> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::Relaxed) {
        return BTreeMap::new();
    }
    // SAFETY: asking for a descriptor's flags is harmless, open or not.
    let unowned = open_descriptors()
        .into_iter()
        .filter(|&fd| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0);
    unowned
        .map(|fd| {
            // SAFETY: it is open and, as said above, unowned; this happens once.
            let owned = unsafe { OwnedFd::from_raw_fd(fd) };
            let _ = fcntl(&owned, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC));
            (fd, owned)
        })
        .collect()
}

/// The command that started a detached daemon, still waiting to learn how the start went.
pub struct Starter(PipeWriter);

/// Goes on in a grandchild with a session of its own. The original process exits with 0 after
/// [`Starter::release`], and with 1 if the daemon ends before that.
pub fn detach() -> io::Result<Starter> {
    single_threaded()?;
    let (mut verdict, starter) = io::pipe()?;
    // SAFETY: there is no other thread.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        drop(starter);
        let _ = nix::sys::wait::waitpid(child, None);
        process::exit(verdict.read_exact(&mut [0]).is_err().into());
    }
    unistd::setsid()?;
    // SAFETY: there is no other thread.
    if let ForkResult::Parent { .. } = unsafe { unistd::fork() }? {
        process::exit(0);
    }
    Ok(Starter(starter))
}

impl Starter {
    pub fn release(mut self) -> io::Result<()> {
        silence_streams()?;
        self.0.write_all(&[0])
    }
}

/// Points the standard streams at /dev/null.
pub fn silence_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    Ok(unistd::dup2_stderr(&null)?)
}

/// Has `handler` run by `exit` and at the end of `main`, also after a panic.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: a safe function may be called at any time.
    unsafe { libc::atexit(handler) };
}

/// Keeps the memory that the process has now out of swap.
pub fn lock_present_memory() -> io::Result<()> {
    // SAFETY: it changes no memory's contents.
    crate::checked(unsafe { libc::mlockall(libc::MCL_CURRENT) })
}

/// Keeps all of the process's memory, now and later, out of swap.
pub fn lock_memory() -> io::Result<()> {
    // SAFETY: it changes no memory's contents.
    crate::checked(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) })
}

/// Keeps what is mapped now in memory, so that no page of code has to be read from a server again.
pub fn lock_code() -> io::Result<()> {
    // SAFETY: it changes no memory's contents.
    crate::checked(unsafe { libc::mlockall(libc::MCL_CURRENT) })
}

//! Threads that may hang for good, and must hold up nothing else if they do.

use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, sync, thread};

use nix::sys::signal::SigSet;
use rustix::thread::UnshareFlags;

/// `mlockall` makes all of it resident.
const STACK: usize = 128 << 10;
const START_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Descriptors {
    Shared,
    /// The thread has a table of its own, empty at first, and must use only what it opens itself.
    /// No forked child inherits that, and the process's sockets close at its exit even while the
    /// thread is stuck in the kernel.
    Own,
}

/// The thread takes no signals.
pub fn start(
    name: &str,
    descriptors: Descriptors,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let (starting, started) = sync::mpsc::sync_channel::<()>(0);
    thread::Builder::new().name(name.into()).stack_size(STACK).spawn(move || {
        let _ = SigSet::all().thread_set_mask();
        if descriptors == Descriptors::Own {
            // SAFETY: the descriptors' owners are in other threads, which keep the old table, and
            // `body` uses none of them.
            unsafe {
                if rustix::thread::unshare_unsafe(UnshareFlags::FILES).is_ok() {
                    crate::descriptors::close(0..RawFd::MAX);
                }
            }
        }
        drop(starting);
        body();
    })?;
    // Until then the thread may hold copies, which keep a pipe open or a script from being executed.
    let _ = started.recv_timeout(START_PATIENCE);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_thread_with_its_own_table_keeps_nothing_open_and_shows_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let (mut reader, writer) = io::pipe().unwrap();
        let ((opened, has_opened), (_hold, held)) =
            (sync::mpsc::channel(), sync::mpsc::channel::<()>());
        let own = path.clone();
        let body = move || {
            let _file = std::fs::File::create(own).unwrap();
            opened.send(()).unwrap();
            let _ = held.recv();
        };
        start("test", Descriptors::Own, body).unwrap();
        has_opened.recv().unwrap();
        drop(writer);
        assert_eq!(reader.read(&mut [0]).unwrap(), 0);
        let mut shared = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        assert!(!shared.any(|entry| entry.path().read_link().is_ok_and(|target| target == path)));
    }
}

//! A process that copies itself on request, which costs less than executing its program again.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::{fs, io, ptr};

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{self, ForkResult};
use rustix::net::RecvFlags;

use crate::descriptors::receive_with;

/// How long a command line must be to give room for any copy's title.
pub const TITLE_ROOM: usize = 64;

/// Makes a copy of this process for each packet on `requests`, which holds a title and a descriptor.
///
/// Returns that descriptor in each copy, and `None` in the original once the socket is closed. If no
/// copy can be made, the descriptor is closed. Nobody has to wait for the copies.
pub fn on_request(requests: BorrowedFd<'_>, own_title: &str) -> io::Result<Option<OwnedFd>> {
    crate::daemon::single_threaded()?;
    let command_line = CommandLine::own()?;
    // SAFETY: there is no other thread, and this function starts none.
    unsafe { command_line.replace(own_title.as_bytes()) };
    // SAFETY: it installs no handler.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    let mut title = [0; TITLE_ROOM];
    loop {
        let (len, descriptor) = match receive_with(requests, &mut title, RecvFlags::empty()) {
            Ok((0, _)) => return Ok(None),
            Ok((len, Some(descriptor))) => (len, descriptor),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => continue,
        };
        // SAFETY: there is no other thread.
        if let Ok(ForkResult::Child) = unsafe { unistd::fork() } {
            // SAFETY: it installs no handler.
            unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
            // SAFETY: there is no other thread.
            unsafe { command_line.replace(title.get(..len).unwrap_or(&title)) };
            return Ok(Some(descriptor));
        }
    }
}

/// The memory that `ps` shows.
struct CommandLine {
    start: usize,
    len: usize,
}

impl CommandLine {
    fn own() -> io::Result<Self> {
        let status = fs::read_to_string("/proc/self/stat")?;
        let after_name = status.rsplit(") ").next().unwrap_or_default();
        let field = |number: usize| after_name.split(' ').nth(number - 3)?.parse::<usize>().ok();
        match field(48).zip(field(49)) {
            Some((start, end)) if start != 0 && end.saturating_sub(start) >= TITLE_ROOM + 2 => {
                Ok(Self { start, len: end - start })
            }
            _ => Err(io::Error::other("the command line has no room for a title")),
        }
    }

    /// # Safety
    /// No other thread may read the process's arguments meanwhile.
    unsafe fn replace(&self, title: &[u8]) {
        let start = ptr::with_exposed_provenance_mut::<u8>(self.start);
        // SAFETY: the kernel has put the arguments there, on the stack, and nothing borrows them.
        let line = unsafe { std::slice::from_raw_parts_mut(start, self.len) };
        line.fill(0);
        line.iter_mut().zip(title.iter().take(TITLE_ROOM)).for_each(|(old, new)| *old = *new);
        // A line that does not end in 0 is shown only up to its first.
        if let Some(last) = line.last_mut() {
            *last = b' ';
        }
    }
}

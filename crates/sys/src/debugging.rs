//! Leaving a program stopped before its first instruction, for a debugger to attach to.

use std::{io, ptr};

use crate::checked;
use crate::child::Child;

impl Child {
    /// The next `exec` stops the process, and its parent sees [`Reaped::Traced`](crate::child::Reaped).
    pub fn stop_at_exec(&self) -> io::Result<()> {
        // SAFETY: this request reads and writes no memory.
        checked(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, NOTHING, NOTHING) })
    }
}

const NOTHING: *const u8 = ptr::null();

/// Lets a traced child go on with `signal`, or none if that is 0. For the thread that forked it.
pub fn pass_on(pid: u32, signal: i32, stay_attached: bool) -> io::Result<()> {
    let request = if stay_attached { libc::PTRACE_CONT } else { libc::PTRACE_DETACH };
    // SAFETY: these requests take a number as their data, and touch no memory.
    checked(unsafe {
        libc::ptrace(request, pid.cast_signed(), NOTHING, libc::c_long::from(signal))
    })
}

pub fn has_tracer(pid: u32) -> bool {
    crate::processes::details(pid).is_some_and(|status| status.tracerpid != 0)
}

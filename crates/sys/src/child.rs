//! Forking, and what a forked child does on its way to `exec`.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{fs, io, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{self, Gid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::{checked, descriptors};

/// Proof of being in a forked child, which never returns to its parent's code.
pub struct Child(());

/// Runs `body` in a copy of this process, which exits with the value that it returns.
///
/// The child starts with default signal handling and nothing blocked. It has no other thread, so
/// `body` may allocate (the C library sees to that) but must not log or touch the runtime.
pub fn fork(body: impl FnOnce(&Child) -> i32) -> io::Result<u32> {
    // Until the handlers are reset, a signal to the child would wake the parent's runtime.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child runs only `body`, under the rules above, and leaves by `_exit`.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        default_signal_handling();
        let code = catch_unwind(AssertUnwindSafe(|| body(&Child(())))).unwrap_or(1);
        // The exit handlers belong to the parent.
        exit_at_once(code)
    }
    let forked = checked(pid);
    mask.thread_set_mask()?;
    forked.map(|()| pid.cast_unsigned())
}

/// Runs no exit handler, and flushes no buffer.
pub fn exit_at_once(code: i32) -> ! {
    // SAFETY: always safe.
    unsafe { libc::_exit(code) }
}

fn default_signal_handling() {
    // All zeros is SIG_DFL with no flags in every architecture's layout.
    let default = [0u64; 4];
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the kernel only reads `default`. The raw call also reaches the two signals that
        // the C library keeps for itself, and leaves ignored in a process that it spawns.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &default,
                ptr::null::<u8>(),
                size_of::<u64>(),
            )
        };
    }
    let _ = SigSet::empty().thread_set_mask();
}

impl Child {
    /// Makes `streams` the standard input, output and error, and closes every other descriptor.
    pub fn take_streams(&self, streams: [BorrowedFd<'_>; 3]) -> io::Result<()> {
        self.keep_only(streams)
    }

    /// As [`take_streams`](Self::take_streams), and leaves `extra` open as `number`, which is above 3.
    pub fn take_streams_and(
        &self,
        [input, output, error]: [BorrowedFd<'_>; 3],
        extra: BorrowedFd<'_>,
        number: RawFd,
    ) -> io::Result<()> {
        self.keep_only([input, output, error, extra])?;
        // SAFETY: nothing owns descriptor 3, and none above it is open.
        checked(unsafe { libc::dup2(3, number).min(libc::close(3)) })
    }

    /// Renumbers `kept` from 0, and closes the rest.
    fn keep_only<const N: usize>(&self, kept: [BorrowedFd<'_>; N]) -> io::Result<()> {
        let rest = RawFd::try_from(N).map_err(io::Error::other)?;
        // Copies first, since one source may be another's target.
        let copies = kept.map(|source| rustix::io::fcntl_dupfd_cloexec(source, rest));
        for (target, copy) in (0..).zip(copies) {
            // SAFETY: these numbers are meant to be replaced.
            checked(unsafe { libc::dup2(copy?.as_raw_fd(), target) })?;
        }
        // SAFETY: the descriptors' owners are in the parent's frames, which the child never resumes.
        unsafe { descriptors::close_from(rest) };
        Ok(())
    }

    /// Becomes the user for good, and reads back that it has.
    pub fn become_user(&self, uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        // A daemon that does not run as root serves only its own user, with the groups it has.
        if Uid::effective().is_root() {
            unistd::setgroups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        }
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)?;
        if !uid.is_root() {
            let none = CapabilitySet::empty();
            rustix::thread::set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )?;
        }
        let (uids, gids) = (unistd::getresuid()?, unistd::getresgid()?);
        if [uids.real, uids.effective, uids.saved] != [uid; 3]
            || [gids.real, gids.effective, gids.saved] != [gid; 3]
        {
            return Err(io::Error::other("the process kept its old identity"));
        }
        Ok(())
    }

    /// Returns only if it fails. Unlike `execvp`, it neither searches nor falls back to a shell.
    pub fn exec(
        &self,
        program: &OsStr,
        arguments: &[OsString],
        environment: &[(OsString, OsString)],
    ) -> io::Error {
        let attempt = || -> io::Result<std::convert::Infallible> {
            let arguments = arguments
                .iter()
                .map(|text| CString::new(text.as_bytes()))
                .collect::<Result<Vec<_>, _>>()?;
            let environment = environment
                .iter()
                .map(|(name, value)| {
                    CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
                })
                .collect::<Result<Vec<_>, _>>()?;
            Ok(unistd::execve(&CString::new(program.as_bytes())?, &arguments, &environment)?)
        };
        let Err(error) = attempt();
        error
    }
}

/// How readily the kernel kills this process when memory runs out, from -1000 (never) to 1000.
pub fn set_oom_score(adjustment: i32) -> io::Result<()> {
    fs::write("/proc/self/oom_score_adj", adjustment.to_string())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    /// The wait status.
    pub status: u32,
    /// With that of the descendants that it waited for, as is `system_time`.
    pub user_time: Duration,
    pub system_time: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reaped {
    Exited {
        pid: u32,
        exit: Exit,
    },
    /// A child that made this process its tracer has stopped for a signal.
    Traced {
        pid: u32,
        signal: i32,
    },
    AllAlive,
    NoChildren,
}

/// Collects one ended child, without waiting.
pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: `status` and `usage` outlive the call.
    let pid =
        unsafe { libc::wait4(-1, &raw mut status, libc::WNOHANG | libc::__WALL, &raw mut usage) };
    let time = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec.cast_unsigned())
            + Duration::from_micros(time.tv_usec.cast_unsigned())
    };
    let exit = Exit {
        status: status.cast_unsigned(),
        user_time: time(usage.ru_utime),
        system_time: time(usage.ru_stime),
    };
    match pid {
        0 => Reaped::AllAlive,
        ..0 => Reaped::NoChildren,
        pid if libc::WIFSTOPPED(status) => {
            Reaped::Traced { pid: pid.cast_unsigned(), signal: libc::WSTOPSIG(status) }
        }
        pid => Reaped::Exited { pid: pid.cast_unsigned(), exit },
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_child_gets_default_signals_and_three_descriptors() {
        let (mut reader, writer) = io::pipe().unwrap();
        let script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/$$/fd; true";
        let pid = fork(|child| {
            child.take_streams([writer.as_fd(); 3]).unwrap();
            child.exec("/bin/sh".as_ref(), &["sh".into(), "-c".into(), script.into()], &[]);
            127
        })
        .unwrap();
        drop(writer);
        let mut output = String::new();
        reader.read_to_string(&mut output).unwrap();
        nix::sys::wait::waitpid(unistd::Pid::from_raw(pid.cast_signed()), None).unwrap();
        assert_eq!(output, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n0\n1\n2\n");
    }
}

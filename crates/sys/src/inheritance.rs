//! What a process passes on to its children, read from one process and taken on by another.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::{fs, io, ptr};

use rustix::fs::Mode;
use rustix::process::Pid;

use crate::child::Child;
use crate::{checked, mounts};

/// Linux numbers its resources from zero.
const RESOURCES: u32 = 16;

/// Where another process differs from this one.
#[derive(Debug)]
pub struct Inheritance {
    limits: Vec<(u32, [u64; 2])>,
    nice: Option<i32>,
    umask: Option<u32>,
    login_uid: Option<String>,
    mount_namespace: Option<PathBuf>,
}

impl Inheritance {
    /// The process must live on for as long as this is used.
    pub fn of(pid: u32) -> io::Result<Self> {
        fn theirs<T: PartialEq>(
            pid: u32,
            read: impl Fn(u32) -> io::Result<T>,
        ) -> io::Result<Option<T>> {
            let (theirs, ours) = (read(pid)?, read(std::process::id())?);
            Ok((theirs != ours).then_some(theirs))
        }
        let mut limits = Vec::new();
        for resource in 0..RESOURCES {
            limits.extend(
                theirs(pid, |pid| limit(pid, resource, None))?.map(|found| (resource, found)),
            );
        }
        let nice =
            |pid: u32| Ok(rustix::process::getpriority_process(Pid::from_raw(pid.cast_signed()))?);
        // A kernel without auditing has no such file.
        let login_uid = |pid| Ok(fs::read_to_string(format!("/proc/{pid}/loginuid")).ok());
        let namespace = |pid| PathBuf::from(format!("/proc/{pid}/ns/mnt"));
        Ok(Self {
            limits,
            nice: theirs(pid, nice)?,
            umask: theirs(pid, umask)?.flatten(),
            login_uid: theirs(pid, login_uid)?.flatten(),
            mount_namespace: theirs(pid, |pid| fs::read_link(namespace(pid)))?
                .map(|_| namespace(pid)),
        })
    }

    /// Needs root.
    pub fn take_on(&self, child: &Child) -> io::Result<()> {
        if let Some(uid) = &self.login_uid {
            fs::write("/proc/self/loginuid", uid)?;
        }
        if let Some(namespace) = &self.mount_namespace {
            mounts::enter(child, fs::File::open(namespace)?.as_fd())?;
        }
        if let Some(nice) = self.nice {
            rustix::process::setpriority_process(None, nice)?;
        }
        if let Some(umask) = self.umask {
            rustix::process::umask(Mode::from_bits_truncate(umask));
        }
        self.limits.iter().try_for_each(|(resource, new)| limit(0, *resource, Some(new)).map(drop))
    }
}

/// The soft and the hard limit as they were, after setting them if `new` ones are given.
fn limit(pid: u32, resource: u32, new: Option<&[u64; 2]>) -> io::Result<[u64; 2]> {
    let (new, mut old) = (new.map_or(ptr::null(), ptr::from_ref), [0_u64; 2]);
    // SAFETY: both pointers are null or point to two 64-bit words, the layout on every architecture.
    checked(unsafe { libc::syscall(libc::SYS_prlimit64, pid, resource, new, &raw mut old) })?;
    Ok(old)
}

fn umask(pid: u32) -> io::Result<Option<u32>> {
    let status = fs::read(format!("/proc/{pid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    Ok(mask.and_then(|mask| u32::from_str_radix(mask.trim(), 8).ok()))
}

/// The number of this process's session keyring, where the kernel has keyrings.
pub fn session_keyring() -> Option<libc::c_long> {
    let (get, session) = (libc::KEYCTL_GET_KEYRING_ID, libc::KEY_SPEC_SESSION_KEYRING);
    // SAFETY: the call takes only numbers.
    let id = unsafe { libc::syscall(libc::SYS_keyctl, get, session, 0) };
    (id >= 0).then_some(id)
}

/// Makes this process's session keyring its parent's too, and so that of the parent's later
/// children. Both must be root, and the parent must have one thread.
pub fn give_keyring_to_parent(_: &Child) -> io::Result<()> {
    const UNCHANGED: libc::gid_t = libc::gid_t::MAX;
    let session = libc::KEY_SPEC_SESSION_KEYRING;
    let mut description = [0_u8; 8192];
    let (start, room) = (description.as_mut_ptr(), description.len());
    // SAFETY: the kernel writes no more than `room` bytes.
    checked(unsafe {
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_DESCRIBE, session, start, room)
    })?;
    let owner =
        String::from_utf8_lossy(&description).split(';').nth(1).and_then(|uid| uid.parse().ok());
    let give_to = |uid: libc::uid_t| {
        // SAFETY: the call takes only numbers.
        checked(unsafe {
            libc::syscall(libc::SYS_keyctl, libc::KEYCTL_CHOWN, session, uid, UNCHANGED)
        })
    };
    // The kernel passes on only a keyring that the giver owns.
    let owner = owner.ok_or(io::ErrorKind::InvalidData)?;
    give_to(0)?;
    // SAFETY: the call takes only a number.
    let passed =
        checked(unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_SESSION_TO_PARENT) });
    give_to(owner).and(passed)
}

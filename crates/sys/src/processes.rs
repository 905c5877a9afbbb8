//! Finding, signalling and awaiting processes that need not be our children.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use procfs::process::{self, Io, Process, Stat};
use procfs::{FromBufRead, FromRead};
use rustix::process::{Pid, PidfdFlags};

use crate::checked;
use crate::descriptors::Watched;

/// One process, as `/proc/<pid>/stat` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub pid: u32,
    pub name: String,
    pub state: char,
    pub parent: u32,
    pub session: u32,
    pub threads: u32,
    pub start_ticks: u64,
}

impl Status {
    pub fn of(pid: u32) -> Option<Self> {
        Self::new(pid, Stat::from_file(format!("/proc/{pid}/stat")).ok()?)
    }

    /// `text` must be the kernel's.
    pub fn parse(pid: u32, text: &str) -> Option<Self> {
        Self::new(pid, Stat::from_read(text.as_bytes()).ok()?)
    }

    fn new(pid: u32, stat: Stat) -> Option<Self> {
        Some(Self {
            pid,
            name: stat.comm,
            state: stat.state,
            parent: stat.ppid.try_into().ok()?,
            session: stat.session.try_into().ok()?,
            threads: stat.num_threads.try_into().ok()?,
            start_ticks: stat.starttime,
        })
    }

    /// A main thread that has exited looks like a zombie while the other threads run on.
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, 'Z' | 'X') || self.threads > 1
    }

    pub fn owner(&self) -> Option<u32> {
        fs::metadata(format!("/proc/{}", self.pid)).ok().map(|directory| directory.uid())
    }

    /// The `NAME=value` entries that it was started with.
    pub fn environment(&self) -> Vec<Vec<u8>> {
        let bytes = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        bytes.split(|byte| *byte == 0).map(<[u8]>::to_vec).collect()
    }
}

/// Every process at one moment.
pub struct Table(pub Vec<Status>);

impl Table {
    pub fn read() -> Self {
        let all = process::all_processes().into_iter().flatten().flatten();
        Self(all.filter_map(|one| Status::new(one.pid.cast_unsigned(), one.stat().ok()?)).collect())
    }

    /// The living processes below `root`, each after its parent, without those from `spared` down.
    pub fn descendants(&self, root: u32, spared: &[u32]) -> Vec<&Status> {
        let mut children: HashMap<u32, Vec<&Status>> = HashMap::new();
        for process in self.0.iter().filter(|process| !spared.contains(&process.pid)) {
            children.entry(process.parent).or_default().push(process);
        }
        family(root, |parent| children.remove(&parent).unwrap_or_default())
    }
}

/// As [`Table::descendants`], at a cost that does not grow with the node's other processes.
pub fn descendants(root: u32, spared: &[u32]) -> Vec<Status> {
    // A kernel may be built without these lists.
    if !Path::new("/proc/thread-self/children").exists() {
        return Table::read().descendants(root, spared).into_iter().cloned().collect();
    }
    let mut seen = HashSet::new();
    family(root, |parent| {
        let listed = children(parent).into_iter().filter(|pid| !spared.contains(pid));
        let listed = listed.filter_map(Status::of);
        // The pid may have been given to another process since, or the process to us.
        let ours = listed.filter(|process| [parent, root].contains(&process.parent));
        ours.filter(|process| seen.insert(process.pid)).collect()
    })
}

/// Those of all of its threads.
fn children(pid: u32) -> Vec<u32> {
    let threads = Process::new(pid.cast_signed()).and_then(|process| process.tasks());
    threads.into_iter().flatten().flatten().flat_map(|thread| thread.children()).flatten().collect()
}

/// The living below `root`, each after its parent.
fn family<S: Borrow<Status>>(root: u32, mut children: impl FnMut(u32) -> Vec<S>) -> Vec<S> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(pid) = found.get(next).map(|process| process.borrow().pid) {
        found.extend(children(pid));
        next += 1;
    }
    found.retain(|process| process.borrow().is_alive());
    found
}

/// `/proc/<pid>/status`. procfs's own reading fails on a name that is not UTF-8.
pub(crate) fn details(pid: u32) -> Option<process::Status> {
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    process::Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// Whether any of its threads is writing a core file.
pub fn is_dumping_core(pid: u32) -> bool {
    details(pid).is_some_and(|status| status.core_dumping == Some(true))
}

/// All that the process has written so far, a core file included.
pub fn bytes_written(pid: u32) -> Option<u64> {
    Io::from_file(format!("/proc/{pid}/io")).ok().map(|counts| counts.wchar)
}

pub fn is_only_thread() -> bool {
    // SAFETY: this changes nothing. It succeeds only without other threads, and unless it is forbidden.
    let alone = unsafe { libc::unshare(libc::CLONE_THREAD) } == 0;
    // A directory has two links, and one for each directory in it.
    alone || fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 3)
}

/// 0, 1 and what wraps to a negative number would mean many processes or init.
fn single(pid: u32) -> io::Result<i32> {
    i32::try_from(pid).ok().filter(|pid| *pid > 1).ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

/// Sends any signal, real-time ones too.
pub fn signal(pid: u32, number: i32) -> io::Result<()> {
    // SAFETY: `kill` touches no memory.
    checked(unsafe { libc::kill(single(pid)?, number) })
}

/// Sends SIGKILL to a process and all that descend from it.
pub fn kill_family(pid: u32) {
    for pid in [pid].into_iter().chain(descendants(pid, &[]).iter().map(|process| process.pid)) {
        let _ = signal(pid, libc::SIGKILL);
    }
}

pub fn signal_group(leader: u32, number: i32) -> io::Result<()> {
    // SAFETY: `killpg` touches no memory.
    checked(unsafe { libc::killpg(single(leader)?, number) })
}

/// The C library's name for a signal, such as "Terminated".
pub fn signal_text(number: i32) -> String {
    // SAFETY: `strsignal` always returns a string, which is copied before this thread calls it again.
    unsafe { std::ffi::CStr::from_ptr(libc::strsignal(number)) }.to_string_lossy().into_owned()
}

/// Returns once the process has exited.
pub async fn exited(pid: u32) {
    let Some(started) = Status::of(pid).map(|status| status.start_ticks) else { return };
    if let Ok(watch) = pidfd(pid) {
        return watch.ready().await;
    }
    // Kernels before 5.3 have no pidfd.
    while Status::of(pid).is_some_and(|status| status.is_alive() && status.start_ticks == started) {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

fn pidfd(pid: u32) -> io::Result<Watched> {
    let pid = Pid::from_raw(single(pid)?).ok_or(io::ErrorKind::InvalidInput)?;
    Watched::new(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn process(pid: u32, parent: u32, state: char) -> Status {
        Status { pid, name: String::new(), state, parent, session: 0, threads: 1, start_ticks: 0 }
    }

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let line =
            format!("7 (a) Z 1 (b) S 5 7 6 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 991{}", " 0".repeat(30));
        let status = Status::parse(7, &line).unwrap();
        let expected = Status {
            name: "a) Z 1 (b".into(),
            session: 6,
            threads: 3,
            start_ticks: 991,
            ..process(7, 5, 'S')
        };
        assert_eq!(status, expected);
    }

    #[test]
    fn a_name_need_not_be_text() {
        let read = || {
            nix::sys::prctl::set_name(c"\xff:\n) (").unwrap();
            let thread = nix::unistd::gettid().as_raw().cast_unsigned();
            (Status::of(thread).unwrap().name, details(thread).unwrap().tgid.cast_unsigned())
        };
        let found = std::thread::spawn(read).join().unwrap();
        assert_eq!(found, ("\u{fffd}:\n) (".into(), std::process::id()));
    }

    #[test]
    fn descendants_come_parents_first_and_alive() {
        let rows = [
            (13, 12, 'S'),
            (12, 10, 'S'),
            (11, 10, 'Z'),
            (20, 1, 'S'),
            (14, 10, 'R'),
            (15, 14, 'S'),
        ];
        let table = Table(rows.map(|(pid, parent, state)| process(pid, parent, state)).into());
        let pids = |spared: &[u32]| {
            table.descendants(10, spared).iter().map(|process| process.pid).collect::<Vec<_>>()
        };
        assert_eq!(pids(&[]), [12, 14, 13, 15]);
        assert_eq!(pids(&[14]), [12, 13]);
    }

    #[test]
    fn the_kernel_s_lists_give_the_same_descendants_as_the_table() {
        use std::process::{Command, Stdio};
        let script = "exec 3<&0; cat <&3 & sh -c 'cat <&3 & echo; wait' & wait";
        let mut shell = Command::new("sh");
        let mut shell = shell
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        shell.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let listed: Vec<_> = descendants(shell.id(), &[]).iter().map(|found| found.pid).collect();
        let table = Table::read();
        let tabled = table.descendants(shell.id(), &[]).into_iter().map(|found| found.pid);
        assert_eq!(HashSet::<_>::from_iter(listed.clone()), tabled.collect());
        assert_eq!(listed.len(), 3);
        assert_eq!(descendants(shell.id(), &listed[1..2]).len(), 1);
        shell.wait().unwrap();
    }

    #[test]
    fn pids_that_mean_everyone_are_refused() {
        for pid in [0, 1, u32::MAX] {
            assert_eq!(signal(pid, 0).unwrap_err().kind(), io::ErrorKind::InvalidInput);
        }
    }
}

//! The sandbox's processes.

use rustix::process::Pid;
pub use rustix::process::Signal;

use crate::read;
use crate::sandbox::hierarchies::ROOT;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub name: String,
    /// The command line, joined by spaces.
    pub args: String,
    /// As in `ps`: `S` sleeping, `T` stopped, and so on.
    pub state: char,
    pub parent: i32,
    pub session: i32,
    pub nice: i32,
}

impl Process {
    /// The state, where a process that a cgroup has frozen counts as stopped, `T`.
    pub fn suspension(&self) -> char {
        let groups = read(format!("/proc/{}/cgroup", self.pid));
        let is_frozen =
            groups.lines().any(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "freezer", path] => {
                    read(format!("{ROOT}/freezer{path}/freezer.state")) == "FROZEN\n"
                }
                [_, "", path] => read(format!("{ROOT}{path}/cgroup.events")).contains("frozen 1"),
                _ => false,
            });
        if is_frozen { 'T' } else { self.state }
    }

    /// `None` once the process has ended, even if it is yet to be reaped.
    pub fn get(pid: i32) -> Option<Self> {
        let stat = read(format!("/proc/{pid}/stat"));
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let number = |index| fields.split(' ').nth(index)?.parse().ok();
        Some(Self {
            pid,
            name: name.to_owned(),
            args: read(format!("/proc/{pid}/cmdline")).replace('\0', " ").trim().to_owned(),
            state: fields.chars().next().filter(|&state| state != 'Z')?,
            parent: number(1)?,
            session: number(3)?,
            nice: number(16)?,
        })
    }
}

pub fn all() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").expect("list /proc").flatten();
    entries.filter_map(|entry| Process::get(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// The live processes with this name, or with this command line, the program's directory aside.
pub fn processes(wanted: &str) -> Vec<Process> {
    let with_directory = format!("/{wanted}");
    let mut found = all();
    found.retain(|p| p.name == wanted || p.args == wanted || p.args.ends_with(&with_directory));
    found
}

#[track_caller]
pub fn kill(pid: i32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid).expect("a pid"), signal)
        .expect("send a signal");
}

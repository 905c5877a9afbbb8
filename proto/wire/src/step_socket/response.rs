//! What a stepd answers. Only the request tells how to read the answer.

use std::mem::discriminant;

use super::native::{self, c_text, list, number, packed_option};
use super::{AttachedTask, Decoded, FormatError, GroupEntry, HostEntry, PasswdEntry, Request};
use crate::codec::{Codec, fields};
use crate::{JobAccounting, Problem, Result, ReturnCode, Text, Version};

/// Linux's `CLONE_NEWNS`.
pub const MOUNT_NAMESPACE: u32 = 0x2_0000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    /// A command's result: `SUCCESS`, or why it failed.
    Done(ReturnCode),
    State(StepState),
    DaemonPid(u32),
    HasPid(bool),
    Pids(Vec<u32>),
    Tasks(Vec<Task>),
    /// In MiB, 0 for no limit. The step's travels up to 25.11.
    MemoryLimits {
        job: u64,
        step: u64,
    },
    Uid(u32),
    NodeId(u32),
    Sluid(u64),
    Stat {
        accounting: Option<Box<JobAccounting>>,
        task_count: u32,
    },
    /// Display 0 if the step forwards none.
    X11Display {
        display: u32,
        xauthority: Option<Text>,
    },
    JobUsage(Option<Box<JobAccounting>>),
    /// No tasks after a failure.
    Attached(ReturnCode, Vec<AttachedTask>),
    Passwd(PasswdEntry),
    /// Never empty.
    Groups(Vec<GroupEntry>),
    Host(HostEntry),
    /// The kinds of the job's namespaces, as `CLONE_` flags; never empty. Each ends in one byte that
    /// carries its descriptor.
    Namespaces(Vec<u32>),
    /// No such entry, or no namespace to join.
    NotHere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepState {
    /// A stock slurmd takes the step for gone.
    NotRunning,
    Starting,
    Running,
    /// Told to end. Before 23.11 such a step passes for `Running`.
    Cancelled,
    Ending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    pub local_id: u32,
    pub global_id: u32,
    pub pid: u32,
    pub exited: bool,
    /// A wait status; -1 until the task has exited.
    pub status: i32,
}

impl Response {
    pub fn encode(&self, request: &Request, version: Version) -> Result<Vec<u8>, FormatError> {
        let blank = Self::blank(request);
        let absent = *self == Self::NotHere && blank.may_be_absent();
        if !absent && discriminant(self) != discriminant(&blank) {
            return Err(FormatError::WrongResponse { code: request.code() });
        }
        Ok(Codec::write(version, |c| self.clone().layout(c, request)))
    }

    /// The answer to `request` at the start of `bytes`.
    pub fn decode(bytes: &[u8], request: &Request, version: Version) -> Decoded<Self> {
        let mut response = Self::blank(request);
        if response.may_be_absent()
            && bytes.first_chunk().is_some_and(|&found| i32::from_ne_bytes(found) <= 0)
        {
            response = Self::NotHere;
        }
        native::read_start(version, bytes, |c| response.layout(c, request).map(|()| response))
    }

    fn may_be_absent(&self) -> bool {
        matches!(self, Self::Passwd(_) | Self::Groups(_) | Self::Host(_) | Self::Namespaces(_))
    }

    fn blank(request: &Request) -> Self {
        match request {
            Request::State => Self::State(StepState::NotRunning),
            Request::DaemonPid => Self::DaemonPid(0),
            Request::HasPid(_) => Self::HasPid(false),
            Request::Pids => Self::Pids(Vec::new()),
            Request::Tasks => Self::Tasks(Vec::new()),
            Request::MemoryLimits => Self::MemoryLimits { job: 0, step: 0 },
            Request::Uid => Self::Uid(0),
            Request::NodeId => Self::NodeId(0),
            Request::Sluid => Self::Sluid(0),
            Request::Stat => Self::Stat { accounting: None, task_count: 0 },
            Request::X11Display => Self::X11Display { display: 0, xauthority: None },
            Request::Signal(_)
            | Request::Terminate
            | Request::Suspend
            | Request::Resume
            | Request::Notify(_)
            | Request::Reconfigure(_)
            | Request::Completion(_)
            | Request::Adopt(_)
            | Request::LimitMemory(_) => Self::Done(ReturnCode::SUCCESS),
            Request::Attach(_) => Self::Attached(ReturnCode::SUCCESS, Vec::new()),
            Request::JobUsage => Self::JobUsage(None),
            Request::Passwd(_) => Self::Passwd(PasswdEntry::default()),
            Request::Group(_) => Self::Groups(Vec::new()),
            Request::Host { .. } => Self::Host(HostEntry::blank()),
            Request::MountNamespace => Self::Namespaces(vec![MOUNT_NAMESPACE]),
            Request::Namespaces => Self::Namespaces(Vec::new()),
        }
    }

    fn layout(&mut self, c: &mut Codec, request: &Request) -> Result<()> {
        match self {
            Self::Done(code) => match request {
                Request::Notify(_) | Request::Adopt(_) | Request::LimitMemory(_) => {
                    number(c, &mut code.0)
                }
                _ => failure_and_errno(c, code),
            },
            Self::State(state) => c.field("state", state, StepState::layout),
            Self::DaemonPid(value) | Self::Uid(value) | Self::NodeId(value) => number(c, value),
            Self::HasPid(found) => c.value(found),
            Self::Pids(pids) => c.named("pids", |c| list(c, pids, size_of::<u32>(), number)),
            Self::Tasks(tasks) => c.named("tasks", |c| list(c, tasks, Task::SIZE, Task::layout)),
            Self::MemoryLimits { job, step } => {
                number(c, job)?;
                if c.version < Version::V26_05 { number(c, step) } else { Ok(()) }
            }
            Self::Sluid(sluid) => number(c, sluid),
            Self::Stat { accounting, task_count } => {
                usage(c, accounting)?;
                number(c, task_count)
            }
            Self::X11Display { display, xauthority } => {
                number(c, display)?;
                c.field("xauthority", xauthority, c_text)
            }
            Self::Attached(code, tasks) => super::attach::outcome(c, code, tasks),
            Self::JobUsage(accounting) => usage(c, accounting),
            Self::Passwd(entry) => present(c).and_then(|()| entry.layout(c)),
            Self::Groups(entries) => list(c, entries, GroupEntry::SMALLEST, GroupEntry::layout),
            Self::Host(entry) => present(c).and_then(|()| entry.layout(c)),
            Self::Namespaces(_) if *request == Request::MountNamespace => {
                present(c).and_then(|()| c.fixed(&mut [0]))
            }
            Self::Namespaces(kinds) => list(c, kinds, size_of::<u32>() + 1, |c, kind| {
                number(c, kind).and_then(|()| c.fixed(&mut [0]))
            }),
            Self::NotHere => number(c, &mut 0_i32),
        }
    }
}

/// Any number above zero.
fn present(c: &mut Codec) -> Result<()> {
    number(c, &mut 1_i32)
}

fn usage(c: &mut Codec, accounting: &mut Option<Box<JobAccounting>>) -> Result<()> {
    let mut unboxed = accounting.take().map(|boxed| *boxed);
    c.field("accounting", &mut unboxed, packed_option)?;
    *accounting = unboxed.map(Box::new);
    Ok(())
}

/// As from a system call: 0 or -1, then a reason that counts only after -1.
fn failure_and_errno(c: &mut Codec, code: &mut ReturnCode) -> Result<()> {
    let failed = native::pass(c, if *code == ReturnCode::SUCCESS { 0_i32 } else { -1 })? != 0;
    *code = match (failed, native::pass(c, code.0)?) {
        (false, _) => ReturnCode::SUCCESS,
        (true, 0) => ReturnCode::ERROR,
        (true, errno) => ReturnCode(errno),
    };
    Ok(())
}

impl StepState {
    fn number(self, version: Version) -> u32 {
        let has_cancelled = u32::from(version >= Version::V23_11);
        match self {
            Self::NotRunning => 0,
            Self::Starting => 1,
            Self::Running => 2,
            Self::Cancelled => 2 + has_cancelled,
            Self::Ending => 3 + has_cancelled,
        }
    }

    fn layout(c: &mut Codec, state: &mut Self) -> Result<()> {
        let version = c.version;
        let number = native::pass(c, state.number(version))?;
        *state = [Self::NotRunning, Self::Starting, Self::Running, Self::Cancelled, Self::Ending]
            .into_iter()
            .find(|state| state.number(version) == number)
            .ok_or_else(|| c.error(Problem::Unsupported(number.into())))?;
        Ok(())
    }
}

impl Task {
    const SIZE: usize = 4 * size_of::<u32>() + size_of::<bool>();

    fn layout(c: &mut Codec, task: &mut Self) -> Result<()> {
        fields!(c, task;
            local_id => number, global_id => number, pid => number, exited, status => number,
        );
        Ok(())
    }
}

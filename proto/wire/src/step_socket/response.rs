//! What a stepd answers. Only the request tells how to read the answer.

use std::mem::discriminant;

use super::native::{self, c_text, list, number, packed_option};
use super::{Decoded, FormatError, Request};
use crate::codec::{Codec, fields};
use crate::{JobAccounting, Problem, Result, ReturnCode, Text, Version};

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
        if discriminant(self) != discriminant(&Self::blank(request)) {
            return Err(FormatError::WrongResponse { code: request.code() });
        }
        Ok(Codec::write(version, |c| self.clone().layout(c, request)))
    }

    /// The answer to `request` at the start of `bytes`.
    pub fn decode(bytes: &[u8], request: &Request, version: Version) -> Decoded<Self> {
        let mut response = Self::blank(request);
        native::read_start(version, bytes, |c| response.layout(c, request).map(|()| response))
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
            | Request::Completion(_) => Self::Done(ReturnCode::SUCCESS),
            Request::Passwd(_)
            | Request::Group(_)
            | Request::Host { .. }
            | Request::MountNamespace
            | Request::Namespaces => Self::NotHere,
        }
    }

    fn layout(&mut self, c: &mut Codec, request: &Request) -> Result<()> {
        match self {
            Self::Done(code) if matches!(request, Request::Notify(_)) => number(c, &mut code.0),
            Self::Done(code) => failure_and_errno(c, code),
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
                let mut unboxed = accounting.take().map(|boxed| *boxed);
                c.field("accounting", &mut unboxed, packed_option)?;
                *accounting = unboxed.map(Box::new);
                number(c, task_count)
            }
            Self::X11Display { display, xauthority } => {
                number(c, display)?;
                c.field("xauthority", xauthority, c_text)
            }
            Self::NotHere => c.named("found", |c| match native::pass(c, 0_u32)? {
                0 => Ok(()),
                found => Err(c.error(Problem::Unsupported(found.into()))),
            }),
        }
    }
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

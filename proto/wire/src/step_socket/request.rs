//! What a stepd can be asked.

use super::native::{self, bare_text, c_text, number, packed, packed_option, widened};
use super::{Attach, Decoded, FormatError};
use crate::codec::{Codec, fields, layout};
use crate::{KillFlags, NO_VAL16, Result, StepComplete, Text, Version};

/// Each is answered by the [`Response`](super::Response) of the same name, unless it says
/// otherwise. A command is answered by `Done`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    State,
    DaemonPid,
    /// Does this process belong to the step?
    HasPid(u32),
    /// Every process of the step on this node.
    Pids,
    Tasks,
    MemoryLimits,
    Uid,
    /// The node's rank in the step.
    NodeId,
    /// From 25.11.
    Sluid,
    /// Never ask a stock stepd that runs without JobAcctGatherType: its answer is cut short.
    Stat,
    X11Display,
    /// From 26.05, to the extern step: what the whole job uses on this node.
    JobUsage,
    /// Answered by `Attached`.
    Attach(Box<Attach>),

    /// A command.
    Signal(Signal),
    /// A command: SIGKILL for everything, even if suspended.
    Terminate,
    /// A command, answered once the step has stopped.
    Suspend,
    /// A command.
    Resume,
    /// A command: a line for the job's output.
    Notify(Option<Text>),
    /// A command: reopen the log. From 23.11 it may also say where the controllers are.
    Reconfigure(Option<Controllers>),
    /// A command: nodes further down the completion tree have finished. Of the step's id only the
    /// step number travels, and only from 24.05.
    Completion(Box<StepComplete>),
    /// A command from pam_slurm_adopt: make this process part of the extern step.
    Adopt(u32),
    /// A command, from 26.05: the job's new limit on this node in MiB, which also caps the step's.
    LimitMemory(u64),

    /// From nss_slurm; may be answered by `NotHere`, like all below.
    Passwd(Lookup),
    /// From nss_slurm; answered by `Groups`.
    Group(Lookup),
    /// From nss_slurm.
    Host {
        mode: u32,
        name: Text,
    },
    /// From pam_slurm_adopt; answered by `Namespaces`.
    MountNamespace,
    /// From pam_slurm_adopt, from 25.11.
    Namespaces,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signal {
    /// A real signal, or one of [`signal`](crate::signal).
    pub signal: u16,
    pub flags: KillFlags,
    /// A reason for the job's output; may be empty.
    pub details: Text,
    /// Who asked slurmd. Only the caller vouches for it.
    pub requester: u32,
}

/// Where a stepd is to report from now on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Controllers {
    /// The address of each SlurmctldHost, the primary first.
    pub addresses: Vec<String>,
    /// SlurmctldAddr; empty if not set.
    pub shared_address: String,
    pub first_port: u32,
    pub port_count: u16,
}
layout!(Controllers: addresses, shared_address, first_port, port_count);

/// A user or a group, by number or by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    pub mode: u32,
    pub id: u32,
    pub name: Text,
}

impl Request {
    pub fn encode(&self, version: Version) -> Result<Vec<u8>, FormatError> {
        let code = self.code();
        if !self.exists_in(version) {
            return Err(FormatError::UnknownRequest { code, version });
        }
        Ok(Codec::write(version, |c| self.clone().layout(c)))
    }

    /// The request at the start of `bytes`.
    pub fn decode(bytes: &[u8], version: Version) -> Decoded<Self> {
        let Some(&code) = bytes.first_chunk() else { return Ok(None) };
        let code = i32::from_ne_bytes(code);
        let mut request = Self::blanks()
            .into_iter()
            .find(|blank| blank.code() == code && blank.exists_in(version))
            .ok_or(FormatError::UnknownRequest { code, version })?;
        native::read_start(version, bytes, |c| request.layout(c).map(|()| request))
    }

    pub(super) fn code(&self) -> i32 {
        match self {
            Self::Sluid => 1,
            Self::Signal(_) => 4,
            Self::State => 5,
            Self::Attach(_) => 7,
            Self::HasPid(_) => 8,
            Self::DaemonPid => 9,
            Self::Suspend => 10,
            Self::Resume => 11,
            Self::Terminate => 12,
            Self::Tasks => 14,
            Self::Pids => 15,
            Self::Reconfigure(_) => 16,
            Self::Stat => 17,
            Self::Completion(_) => 18,
            Self::MemoryLimits => 19,
            Self::Uid => 20,
            Self::NodeId => 21,
            Self::Adopt(_) => 22,
            Self::X11Display => 23,
            Self::Passwd(_) => 24,
            Self::Group(_) => 25,
            Self::MountNamespace => 26,
            Self::Host { .. } => 27,
            Self::Namespaces => 28,
            Self::LimitMemory(_) => 30,
            Self::JobUsage => 31,
            Self::Notify(_) => 4022,
        }
    }

    fn exists_in(&self, version: Version) -> bool {
        match self {
            Self::Sluid | Self::Namespaces => version >= Version::V25_11,
            Self::LimitMemory(_) | Self::JobUsage => version >= Version::V26_05,
            _ => true,
        }
    }

    /// One of each kind, for decoding to fill in.
    pub fn blanks() -> [Self; 27] {
        [
            Self::State,
            Self::DaemonPid,
            Self::HasPid(0),
            Self::Pids,
            Self::Tasks,
            Self::MemoryLimits,
            Self::Uid,
            Self::NodeId,
            Self::Sluid,
            Self::Stat,
            Self::X11Display,
            Self::Attach(Box::default()),
            Self::Signal(Signal::default()),
            Self::Terminate,
            Self::Suspend,
            Self::Resume,
            Self::Notify(None),
            Self::Reconfigure(None),
            Self::Completion(Box::default()),
            Self::Passwd(Lookup::default()),
            Self::Group(Lookup::default()),
            Self::Host { mode: 0, name: Text::default() },
            Self::MountNamespace,
            Self::Namespaces,
            Self::Adopt(0),
            Self::LimitMemory(0),
            Self::JobUsage,
        ]
    }

    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        native::pass(c, self.code())?;
        match self {
            Self::HasPid(pid) | Self::Adopt(pid) => c.field("pid", pid, number)?,
            Self::Attach(attach) => attach.layout(c)?,
            Self::LimitMemory(limit) => c.field("limit", limit, number)?,
            Self::Signal(signal) => {
                fields!(c, signal;
                    signal => widened, flags => kill_flags, details => bare_text,
                    requester => number,
                );
            }
            // Once the job's count of specialised cores, which mattered only on Cray systems.
            Self::Suspend | Self::Resume if c.version < Version::V23_11 => {
                native::pass(c, NO_VAL16)?;
            }
            Self::Notify(message) => c.field("message", message, c_text)?,
            Self::Reconfigure(controllers) if c.version >= Version::V23_11 => {
                c.field("controllers", controllers, packed)?;
            }
            Self::Completion(done) => {
                fields!(c, done;
                    first_rank => number, last_rank => number, status => number,
                    step_id since V24_05 => |c, id| number(c, &mut id.step),
                    send_to_stepmgr since V24_05, accounting => packed_option,
                );
            }
            Self::Passwd(lookup) | Self::Group(lookup) => {
                fields!(c, lookup; mode => number, id => number, name => bare_text);
            }
            Self::Host { mode, name } => {
                c.field("mode", mode, number)?;
                c.field("name", name, bare_text)?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn kill_flags(c: &mut Codec, flags: &mut KillFlags) -> Result<()> {
    let mut bits = flags.bits();
    widened(c, &mut bits)?;
    *flags = KillFlags::from_bits_retain(bits);
    Ok(())
}

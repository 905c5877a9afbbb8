//! Messages about a running step, and its end.

use crate::codec::{Codec, Layout, fields, layout};
use crate::{JobAccounting, KillFlags, Result, ReturnCode, SignedCredential, StepId, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SignalTasks {
    pub step_id: StepId,
    pub flags: KillFlags,
    /// A real signal, or one of [`signal`](crate::signal).
    pub signal: u16,
}
layout!(SignalTasks: step_id, flags, signal);

/// Tells srun of tasks that ended in the same way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskExit {
    pub step_id: StepId,
    /// A wait status.
    pub status: u32,
    pub task_ids: Vec<u32>,
}
layout!(TaskExit: status, task_ids => Codec::recounted, step_id);

/// The step has ended on the nodes from `first_rank` to `last_rank` of its host list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepComplete {
    pub step_id: StepId,
    pub first_rank: u32,
    pub last_rank: u32,
    /// The highest wait status.
    pub status: u32,
    pub accounting: Option<JobAccounting>,
    pub send_to_stepmgr: bool,
}
layout!(StepComplete:
    step_id, first_rank, last_rank, status, accounting, send_to_stepmgr since V24_05,
);

/// One node's answer to sstat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepStat {
    pub return_code: ReturnCode,
    pub task_count: u32,
    pub accounting: Option<JobAccounting>,
    pub pids: StepPids,
}
layout!(StepStat: return_code, task_count, accounting, pids);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepPids {
    pub node_name: String,
    pub pids: Vec<u32>,
}
layout!(StepPids: node_name, pids);

/// Bytes for a local socket, to be delivered as the sender.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ForwardData {
    /// The socket's path, which may hold `%n` and `%h`.
    pub address: Option<Text>,
    pub data: Vec<u8>,
}
layout!(ForwardData:
    address, data => |c, data| c.measured(size_of::<u32>(), |c| c.blob(data)),
);

/// Asks salloc or srun to make this connection a tunnel to the user's X11 display.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetForward {
    pub job_id: StepId,
    pub flags: u32,
    /// 0 if `target` is a socket's path, not a host.
    pub port: u16,
    pub target: Option<Text>,
}
layout!(NetForward: job_id => Codec::job_id, flags, port, target);

/// sattach asks for a step's standard I/O.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reattach {
    pub step_id: StepId,
    pub response_ports: Vec<u16>,
    pub io_ports: Vec<u16>,
    pub tls_certificate: Option<Text>,
    /// From 23.11, and stock sattach may send just a NUL. Use [`io_key`](Self::io_key).
    pub key: Vec<u8>,
    /// Up to 23.02. sattach makes it up, only to carry the key as its signature.
    pub key_credential: Option<SignedCredential>,
}
layout!(Reattach:
    tls_certificate since V25_05, step_id, key since V23_11 => Codec::blob,
    response_ports => Codec::short_array, io_ports => Codec::short_array,
    key_credential until V23_02 => |c, credential| c.value(credential.get_or_insert_default()),
);

impl Reattach {
    /// The key for [`IoInit`](crate::stdio::IoInit).
    pub fn io_key(&self) -> &[u8] {
        self.key_credential.as_ref().map_or(&self.key, |credential| &credential.signature)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReattachResponse {
    pub node_name: String,
    pub return_code: ReturnCode,
    pub task_ids: Vec<u32>,
    /// One for each of `task_ids`, as are `executables`.
    pub pids: Vec<u32>,
    pub executables: Vec<Text>,
}

impl Layout for ReattachResponse {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self;
            node_name, return_code,
            task_ids => Codec::recounted,
            pids => |c, pids| c.array_of(pids, self.task_ids.len()),
            executables => |c, names| c.items(names, self.task_ids.len()),
        );
        Ok(())
    }
}

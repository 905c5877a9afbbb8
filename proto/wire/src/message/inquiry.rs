//! What a node asks the controller about a job or about itself. The answers are long records made
//! for `squeue` and `sinfo`, and only their beginnings are read.

use crate::codec::{Codec, Layout, fields, layout};
use crate::shape::{self, Shape};
use crate::{Bitmap, Result, Runs, StepId, Text, Version, job_state};

/// Before 25.11, only the job's number is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllocationRequest {
    pub job_id: StepId,
    pub cluster: Option<Text>,
}

layout!(AllocationRequest: job_id => Codec::job_id, cluster);

/// Where a job runs now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// Before 25.11, only the job's number is sent.
    pub job_id: StepId,
    /// The user's four are from 23.02.
    pub uid: u32,
    pub gid: u32,
    pub user_name: Option<Text>,
    pub group_name: Option<Text>,
    pub account: Option<Text>,
    pub partition: Option<Text>,
    pub qos: Option<Text>,
    pub reservation: Option<Text>,
    /// Variables that the controller's plugins add to the job's.
    pub env: Vec<Text>,
    pub error_code: u32,
    pub submit_message: Option<Text>,
    /// A host list.
    pub nodes: String,
    pub node_count: u32,
    pub alias_list: Option<Text>,
    pub batch_host: Option<Text>,
    pub cpus_per_node: Runs<u16>,
    /// As in [`StepCreate`](crate::StepCreate); 0 unless the job asked for it.
    pub memory: u64,
    pub tasks_per_board: u16,
    pub tasks_per_core: u16,
    pub tasks_per_socket: u16,
    pub tasks_per_tres: u16,
    /// From 23.02.
    pub tres_per_node: Option<Text>,
    /// From 25.05.
    pub tres_per_task: Option<Text>,
    /// From 25.11, as is `version`.
    pub segment_size: u16,
    pub version: Option<Version>,
    /// Up to 22.05.
    pub select_plugin_id: u32,
}

// The two bytes say that no addresses and no cluster follow. Those are for a client of another cluster.
layout!(Allocation:
    account, alias_list until V24_11, batch_host, env, error_code, gid since V23_02,
    group_name since V23_02, submit_message, job_id until V25_05 => Codec::job_id, node_count,
    "1" until V24_11, nodes, tasks_per_board, tasks_per_core, tasks_per_tres, tasks_per_socket,
    cpus_per_node => Codec::counted_runs, partition, memory, qos, reservation,
    select_plugin_id until V22_05, segment_size since V25_11, version since V25_11,
    job_id since V25_11, tres_per_node since V23_02, tres_per_task since V25_05, uid since V23_02,
    user_name since V23_02, "1",
);

/// One for each component of a heterogeneous job, or else the job's only one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HetAllocation {
    pub components: Vec<Allocation>,
}

layout!(HetAllocation: components => Codec::short_array);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeInfoRequest {
    pub node_name: String,
    pub show_flags: u16,
}

layout!(NodeInfoRequest: node_name, show_flags);

/// The answer for one node. It has a count of 0 if there is no such node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeInfo {
    pub count: u32,
    pub time: i64,
    pub hidden: Option<Bitmap>,
    pub name: Option<Text>,
    pub hostname: Option<Text>,
    pub address: Option<Text>,
    pub broadcast_address: Option<Text>,
    pub certificate_flags: u16,
    pub port: u16,
    pub next_state: u32,
    /// See [`node_state`](crate::node_state).
    pub state: u32,
    /// The fields between the state and the reason, as they came.
    pub skipped: Vec<u8>,
    /// Why the node is drained or down.
    pub reason: Option<Text>,
    pub rest: Vec<u8>,
}

const NODE_STATE_TO_REASON: &Shape = {
    use Version as V;
    &[
        (V::V22_05, V::NEWEST_SERVED, "s2222284"),
        (V::V24_05, V::NEWEST_SERVED, "s"),
        (V::V22_05, V::NEWEST_SERVED, "s4248s2 484"),
        (V::V24_05, V::NEWEST_SERVED, "2"),
        (V::V22_05, V::NEWEST_SERVED, "4"),
        (V::V26_05, V::NEWEST_SERVED, "4"),
        (V::V22_05, V::NEWEST_SERVED, "8888"),
        (V::V23_02, V::NEWEST_SERVED, "8"),
        (V::V22_05, V::V24_11, "428s8"),
        (V::V25_05, V::NEWEST_SERVED, "828s"),
        (V::V22_05, V::NEWEST_SERVED, "sss sss sss"),
        (V::V23_11, V::NEWEST_SERVED, "ss"),
        (V::V25_11, V::NEWEST_SERVED, "s"),
    ]
};

impl Layout for NodeInfo {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; count, time, hidden since V24_11);
        if self.count > 0 {
            fields!(c, self;
                name, hostname, address, broadcast_address, certificate_flags since V25_05, port,
                next_state, state,
            );
            c.named("skipped", |c| c.skip(NODE_STATE_TO_REASON, &mut self.skipped))?;
            fields!(c, self; reason, rest => Codec::rest);
        }
        Ok(())
    }
}

/// Before 25.11, only the job's number is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobInfoRequest {
    pub job_id: StepId,
    pub show_flags: u16,
}

layout!(JobInfoRequest: job_id => Codec::job_id, show_flags);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobInfo {
    pub count: u32,
    pub time: i64,
    pub last_backfill: i64,
    pub records: Vec<u8>,
}

layout!(JobInfo: count, time, last_backfill, records => Codec::rest);

/// How a job came to run, and how it stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobSummary {
    pub uid: u32,
    pub is_batch: bool,
    /// 0 if the controller has dropped the details of a finished job.
    pub submitted: i64,
    /// 0 while it is pending.
    pub started: i64,
    /// The scheduler has seen it waiting.
    pub accrued: bool,
    /// See [`job_state`].
    pub state: u32,
    /// A wait status, as is `derived_exit_code`.
    pub exit_code: u32,
    pub derived_exit_code: u32,
    /// It rises at the requeue, before the run that is given up has ended.
    pub restarts: u16,
}

/// `J`ob, `U`ser, `B`atch flag, state (`Q`), `R`estarts, `E`xit code, `D`erived exit code, and the
/// times of `S`ubmission, `A`ccrual and s`T`art.
const JOB_RECORD: &Shape = {
    use Version as V;
    &[
        (V::V22_05, V::V22_05, "44s44s4 JU44s44 QB211R"),
        (V::V23_02, V::V24_05, "44s44ss4s JU44s44 QB411R"),
        (V::V22_05, V::V24_05, "284 444S8AT 888888 4"),
        (V::V24_05, V::V24_05, "as"),
        (V::V22_05, V::V24_05, "8 ssssss4ss"),
        (V::V23_02, V::V24_05, "s"),
        (V::V22_05, V::V24_05, "ssssss s8 sss"),
        (V::V24_05, V::V24_05, "s"),
        (V::V22_05, V::V24_05, "sED"),
        (V::V25_11, V::NEWEST_SERVED, "8J44"),
        (V::V24_11, V::NEWEST_SERVED, "sss4444sBs8ss8sss"),
        (V::V26_05, V::NEWEST_SERVED, "s"),
        (V::V24_11, V::NEWEST_SERVED, "s84DEssfs44s4"),
        (V::V24_11, V::V25_05, "J"),
        (V::V24_11, V::NEWEST_SERVED, "Q8s"),
        (V::V25_05, V::NEWEST_SERVED, "s"),
        (V::V24_11, V::NEWEST_SERVED, "2sssss8844148Rsss42s48s4ssssssssUs4s"),
        (V::V24_11, V::NEWEST_SERVED, "s44T8as ssss s8 44m"),
        (V::V24_11, V::NEWEST_SERVED, "? A8s444sm4222"),
        (V::V25_05, V::NEWEST_SERVED, "2"),
        (V::V24_11, V::NEWEST_SERVED, "S"),
    ]
};

impl JobInfo {
    /// Of `job`, which was asked for without details. Its own record leads those of its array or
    /// its heterogeneous job. `None` if that is another job's, or has another shape.
    pub fn summary(&self, version: Version, job: u32) -> Option<JobSummary> {
        let (mut id, mut found) = (None, JobSummary::default());
        shape::walk(JOB_RECORD, version, &self.records, |field, bytes| {
            match field {
                'J' => id = Some(shape::take(bytes).map(u32::from_be_bytes)?),
                'U' => found.uid = u32::from_be_bytes(shape::take(bytes)?),
                'B' => found.is_batch = shape::take(bytes)? != [0; 2],
                'Q' => found.state = u32::from_be_bytes(shape::take(bytes)?),
                'R' => found.restarts = u16::from_be_bytes(shape::take(bytes)?),
                'E' => found.exit_code = u32::from_be_bytes(shape::take(bytes)?),
                'D' => found.derived_exit_code = u32::from_be_bytes(shape::take(bytes)?),
                'S' => found.submitted = i64::from_be_bytes(shape::take(bytes)?),
                'A' => found.accrued = shape::take(bytes)? != [0; 8],
                'T' => found.started = i64::from_be_bytes(shape::take(bytes)?),
                _ => return None,
            }
            Some(())
        })?;
        let base = found.state & job_state::BASE_MASK;
        if base == job_state::PENDING {
            // It was the scheduler's forecast.
            found.started = 0;
        }
        (id == Some(job) && base <= job_state::OUT_OF_MEMORY).then_some(found)
    }
}

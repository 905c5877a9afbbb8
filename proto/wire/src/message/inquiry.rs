//! What a node asks the controller about a job or about itself. The answers are long records made
//! for `squeue` and `sinfo`, and only their beginnings are read.

use crate::codec::{Codec, Layout, fields, layout};
use crate::{Bitmap, NO_VAL, Result, StepId, Text, Version};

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
    pub account: Option<Text>,
    pub alias_list: Option<Text>,
    pub batch_host: Option<Text>,
    pub env: Vec<Text>,
    pub error_code: u32,
    pub gid: u32,
    pub group_name: Option<Text>,
    pub submit_message: Option<Text>,
    pub job: u32,
    pub node_count: u32,
    /// Only for a request that names another cluster.
    pub has_addresses: bool,
    /// A host list.
    pub nodes: String,
    pub rest: Vec<u8>,
}

layout!(Allocation:
    account, alias_list until V24_11, batch_host, env, error_code, gid since V23_02,
    group_name since V23_02, submit_message, job until V25_05, node_count,
    has_addresses until V24_11, nodes, rest => Codec::rest,
);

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
    pub rest: Vec<u8>,
}

impl Layout for NodeInfo {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; count, time, hidden since V24_11);
        if self.count > 0 {
            fields!(c, self;
                name, hostname, address, broadcast_address, certificate_flags since V25_05, port,
                next_state, state, rest => Codec::rest,
            );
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

/// How a job came to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobOrigin {
    pub uid: u32,
    pub is_batch: bool,
    pub submitted: i64,
    pub started: i64,
    /// The scheduler has seen it waiting.
    pub accrued: bool,
}

/// The five wanted fields lie among some ninety, which are only stepped over. So the record is
/// given by shape: a digit is a number of that many bytes, `s` a string, `a` an array of 32-bit
/// numbers, `m` a bitmap, `f` the federation part, and `U`, `B`, `S`, `A` and `T` are the user, the
/// batch flag and the times of submission, accrual and start. Each run is there from the first
/// version to the last.
const JOB_RECORD: [(Version, Version, &str); 14] = {
    use Version as V;
    [
        (V::V22_05, V::V22_05, "44s44s4 4U44s44 4B2112 284 444S8AT"),
        (V::V23_02, V::V24_05, "44s44ss4s 4U44s44 4B4112 284 444S8AT"),
        (V::V25_11, V::NEWEST, "8444"),
        (V::V24_11, V::NEWEST, "sss4444sBs8ss8sss"),
        (V::V26_05, V::NEWEST, "s"),
        (V::V24_11, V::NEWEST, "s8444ssfs44s4"),
        (V::V24_11, V::V25_05, "4"),
        (V::V24_11, V::NEWEST, "48s"),
        (V::V25_05, V::NEWEST, "s"),
        (V::V24_11, V::NEWEST, "2sssss88441482sss42s48s4ssssssssUs4s"),
        (V::V24_11, V::NEWEST, "s44T8as ssss s8 44m"),
        (V::V24_11, V::NEWEST, "1 A8s444sm4222"),
        (V::V25_05, V::NEWEST, "2"),
        (V::V24_11, V::NEWEST, "S"),
    ]
};

impl JobInfo {
    /// Of the first record, which was asked for without details. `None` if it has another shape.
    pub fn origin(&self, version: Version) -> Option<JobOrigin> {
        let mut runs =
            JOB_RECORD.iter().filter(|(first, last, _)| (*first..=*last).contains(&version));
        let (mut bytes, mut origin) = (self.records.as_slice(), JobOrigin::default());
        runs.try_for_each(|(.., shape)| step_over(&mut bytes, shape, &mut origin))?;
        (0 < origin.submitted && origin.submitted <= origin.started).then_some(origin)
    }
}

fn step_over(bytes: &mut &[u8], shape: &str, origin: &mut JobOrigin) -> Option<()> {
    fn number(bytes: &mut &[u8], width: usize) -> Option<u64> {
        Some(bytes.split_off(..width)?.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }
    for field in shape.chars() {
        match field {
            'U' => origin.uid = number(bytes, 4)?.try_into().ok()?,
            'B' => origin.is_batch = number(bytes, 2)? != 0,
            'S' => origin.submitted = number(bytes, 8)?.cast_signed(),
            'A' => origin.accrued = number(bytes, 8)? != 0,
            'T' => origin.started = number(bytes, 8)?.cast_signed(),
            's' | 'a' => {
                let length = number(bytes, 4)? * if field == 'a' { 4 } else { 1 };
                bytes.split_off(..usize::try_from(length).ok()?)?;
            }
            'm' if number(bytes, 4)? != u64::from(NO_VAL) => step_over(bytes, "s", origin)?,
            'f' if number(bytes, 1)? != 0 => step_over(bytes, "s8s8s", origin)?,
            _ => {
                bytes.split_off(..field.to_digit(10).unwrap_or(0) as usize)?;
            }
        }
    }
    Some(())
}

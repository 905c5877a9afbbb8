//! The controller's records of a job, its nodes and its partition, as a step manager gets them.
//!
//! They are in the layout of the controller's state files, from 24.05. Only the fields that bear
//! on steps are kept, so writing a record does not give back the bytes that were read.

mod details;
mod job;
mod node;
mod resources;
mod step;

pub use details::*;
pub use job::*;
pub use node::*;
pub use resources::*;
pub use step::*;

use crate::Text;
use crate::codec::{Codec, layout};

/// The tail of a prolog's launch. Read it through [`Wire`](crate::Wire), in the message's version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepmgrRecords {
    pub job: JobRecord,
    /// The job's nodes, in the order of the controller's node table.
    pub nodes: Vec<NodeRecord>,
    pub partition: PartitionRecord,
}
layout!(StepmgrRecords: job, nodes => Codec::list, partition);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionRecord {
    pub name: Option<Text>,
    /// The partition's `CpuBind`, as [`CpuBindFlags`](crate::CpuBindFlags).
    pub cpu_bind: u32,
    /// In minutes, or `INFINITE`.
    pub max_time: u32,
    /// Slurm's `PART_FLAG_*` bits.
    pub flags: u32,
    /// `OverSubscribe`: a count, with the top bit for `FORCE`; 0 is `EXCLUSIVE`.
    pub max_share: u16,
    /// In minutes, or `INFINITE16`.
    pub over_time_limit: Option<u16>,
    /// The partition's `SelectTypeParameters`, as Slurm's `CR_*` bits.
    pub select_flags: u16,
    /// The name of its QOS.
    pub qos: Option<Text>,
}
layout!(PartitionRecord:
    cpu_bind, name, "4", max_time, "44444", flags, max_share, over_time_limit, "2222",
    select_flags, "sss", qos, "sssss", "s" since V25_05,
);

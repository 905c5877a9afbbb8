//! Replies that any request may get.

use crate::codec::{Codec, Layout, fields, layout};
use crate::{Problem, Result, ReturnCode, Text, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReturnCodeWithText {
    pub code: ReturnCode,
    pub text: Option<Text>,
}
layout!(ReturnCodeWithText: code, text);

/// Send the request again, to another cluster of the federation or to a job's step manager.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reroute {
    pub cluster: Option<ClusterRecord>,
    /// The step manager's node, if there is no `cluster`.
    pub stepmgr: String,
}

impl Layout for Reroute {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; cluster => Codec::optional);
        if self.cluster.is_none() {
            fields!(c, self; stepmgr since V24_05);
        }
        Ok(())
    }
}

/// The head of a cluster's accounting record, which is all that is needed to reach it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterRecord {
    pub classification: u16,
    pub control_host: String,
    pub control_port: u32,
    /// The remainder of the message.
    pub rest: Vec<u8>,
}

impl Layout for ClusterRecord {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        if c.version >= Version::V24_11 && !c.pass(true)? {
            return Err(c.error(Problem::Invalid("the record is empty")));
        }
        if c.pass(None::<u32>)?.is_some_and(|usage_records| usage_records > 0) {
            return Err(c.error(Problem::Invalid("the record has a usage history")));
        }
        fields!(c, self; classification, control_host, control_port, rest => Codec::rest);
        Ok(())
    }
}

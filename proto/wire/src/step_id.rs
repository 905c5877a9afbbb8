//! The name of a step, or of a whole job.

use std::fmt;

use crate::codec::{Codec, fields, layout};
use crate::{NO_VAL, Result, Version};

/// Messages of older versions leave `sluid` at 0, so two ids of one step can differ.
/// Compare with [`same_step`](Self::same_step), and key maps by
/// [`without_sluid`](Self::without_sluid).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId {
    pub job: u32,
    /// A step's number, or one of this type's constants.
    pub step: u32,
    pub het_component: Option<u32>,
    /// Tells apart the runs of a requeued job; 0 if unknown. Send back the one received.
    pub sluid: u64,
}

impl StepId {
    /// In place of a step: the job as a whole.
    pub const WHOLE_JOB: u32 = NO_VAL;
    pub const PENDING: u32 = 0xffff_fffd;
    pub const EXTERN: u32 = 0xffff_fffc;
    pub const BATCH: u32 = 0xffff_fffb;
    pub const INTERACTIVE: u32 = 0xffff_fffa;

    pub const fn new(job: u32, step: u32) -> Self {
        Self { job, step, het_component: None, sluid: 0 }
    }

    pub const fn whole_job(job: u32) -> Self {
        Self::new(job, Self::WHOLE_JOB)
    }

    /// Another step of the same run of this job.
    pub const fn with_step(self, step: u32) -> Self {
        Self { step, het_component: None, ..self }
    }

    pub const fn without_sluid(self) -> Self {
        Self { sluid: 0, ..self }
    }

    pub const fn is_whole_job(self) -> bool {
        self.step == Self::WHOLE_JOB
    }

    pub const fn is_batch(self) -> bool {
        self.step == Self::BATCH
    }

    pub const fn is_interactive(self) -> bool {
        self.step == Self::INTERACTIVE
    }

    /// Compares by `sluid` where both have one, and by job number otherwise.
    pub const fn same_job(self, other: Self) -> bool {
        if self.sluid != 0 && other.sluid != 0 {
            self.sluid == other.sluid
        } else {
            self.job == other.job
        }
    }

    pub fn same_step(self, other: Self) -> bool {
        self.same_job(other) && (self.step, self.het_component) == (other.step, other.het_component)
    }
}

impl Default for StepId {
    fn default() -> Self {
        Self::whole_job(0)
    }
}

/// As stock prints it after `StepId=`: `7`, `7.0`, `7.batch` or `7.0+1`.
impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.job)?;
        match self.step {
            Self::WHOLE_JOB => return Ok(()),
            Self::PENDING => f.write_str(".TBD"),
            Self::EXTERN => f.write_str(".extern"),
            Self::BATCH => f.write_str(".batch"),
            Self::INTERACTIVE => f.write_str(".interactive"),
            step => write!(f, ".{step}"),
        }?;
        self.het_component.map_or(Ok(()), |component| write!(f, "+{component}"))
    }
}

layout!(StepId: sluid since V24_11, job, step, het_component);

impl Codec<'_> {
    /// Where a bare job number grew into a whole step id.
    pub(crate) fn job_id(&mut self, id: &mut StepId) -> Result<()> {
        if self.version >= Version::V25_11 {
            return self.value(id);
        }
        fields!(self, id; job);
        Ok(())
    }
}

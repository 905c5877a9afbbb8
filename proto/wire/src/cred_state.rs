//! `<spool>/cred_state`, where a stock slurmd remembers jobs and used credentials over a restart.
//!
//! | Written by | Format | Also read by |
//! |---|---|---|
//! | 22.05 to 24.05 | No version; the same in all four | Each of the four, and 24.11 to 25.11 |
//! | 24.11, 25.05 | The version first; sluids for credentials | Each of the two, and later ones |
//! | 25.11 | Sluids for jobs | 26.05 |
//! | 26.05 | `reject_before` | |

use std::ops::Range;

use crate::codec::{Codec, Layout, layout};
use crate::{Result, StepId, Version};

/// Every stock release stops reading after the second list, and writes the file anew.
const OUR_MARK: &[u8] = b"slurmd-rs\n";

const PREFIXES: Range<u16> = Version::V24_11.to_wire()..u16::MAX;

/// Stock's time for what has not been set: the last second of a 32-bit clock.
const NEVER: i64 = i32::MAX as i64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CredState {
    pub jobs: Vec<JobRecord>,
    pub used: Vec<UsedCredential>,
}
layout!(CredState: jobs => records, used => records);

/// To stock, a record's presence means that the job's prolog has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobRecord {
    /// The whole job, with its sluid from 25.11.
    pub job: StepId,
    /// Credentials made up to this time are void.
    pub revoked: Option<i64>,
    /// When the node first heard of the job.
    pub created: i64,
    /// When a revoked job may be forgotten. Stock sets it once the job's steps are gone, just
    /// before the epilog. Where it reads a revoked job without one, it allows ten minutes.
    pub expires: Option<i64>,
    /// From 26.05. Credentials made up to this time are void, though the job lives on.
    pub reject_before: Option<i64>,
}
layout!(JobRecord:
    job => whole_job,
    revoked => |c, time| time_or(c, time, 0),
    created,
    expires => |c, time| time_or(c, time, NEVER),
    reject_before since V26_05 => |c, time| time_or(c, time, NEVER),
);

/// A step credential that must not be accepted again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UsedCredential {
    pub step_id: StepId,
    /// The time in the credential.
    pub created: i64,
    pub expires: i64,
}
layout!(UsedCredential: step_id, created, expires);

/// A file as it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateFile {
    pub state: CredState,
    /// Writes the same format again. It is 22.05 for every release up to 24.05.
    pub format: Version,
    /// False if a stock slurmd wrote the file last.
    pub written_by_us: bool,
}

impl CredState {
    /// The file for a stock slurmd of `release`, marked as written by us.
    pub fn encode(&self, release: Version) -> Vec<u8> {
        let mut bytes = Codec::write(release, |c| {
            version_prefix(c)?;
            self.clone().layout(c)
        });
        bytes.extend_from_slice(OUR_MARK);
        bytes
    }
}

impl StateFile {
    /// Reads the file of any release. Like stock, it overlooks what follows the records.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        // Without a version the file opens with a count of jobs: a small one, or `NO_VAL`.
        let format = match bytes.first_chunk().copied().map(u16::from_be_bytes) {
            Some(first) if PREFIXES.contains(&first) => Version::from_wire(first)?,
            _ => Version::V22_05,
        };
        Codec::read(format, bytes, |c| {
            version_prefix(c)?;
            let state = c.pass(CredState::default())?;
            let mut trailer = Vec::new();
            c.rest(&mut trailer)?;
            Ok(Self { state, format, written_by_us: trailer == OUR_MARK })
        })
    }
}

fn version_prefix(c: &mut Codec) -> Result<()> {
    if c.version >= Version::V24_11 {
        c.pass(c.version)?;
    }
    Ok(())
}

/// A slurmd stopped early in its start may write `NO_VAL` for no records, which 22.05 misreads.
fn records<T: Layout + Default>(c: &mut Codec, items: &mut Vec<T>) -> Result<()> {
    if c.is_reading() { c.list(items) } else { c.value(items) }
}

/// Stock keeps whichever step it saw first, and never looks at it again.
fn whole_job(c: &mut Codec, job: &mut StepId) -> Result<()> {
    c.job_id(job)?;
    *job = job.with_step(StepId::WHOLE_JOB);
    Ok(())
}

fn time_or(c: &mut Codec, time: &mut Option<i64>, unset: i64) -> Result<()> {
    *time = Some(c.pass(time.unwrap_or(unset))?).filter(|&time| time != unset);
    Ok(())
}

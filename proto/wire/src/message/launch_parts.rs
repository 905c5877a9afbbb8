//! Parts that the launches of tasks, batch scripts and prologs have in common.

use crate::codec::{Codec, Layout, fields, layout};
use crate::{Credential, Identity, Result, Text, Version, X11Flags};

/// The user that a launch names beside its credential, up to 23.02. Nothing vouches for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimedUser {
    pub uid: u32,
    pub gid: u32,
    pub name: Option<Text>,
}

/// How existing output files are opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OpenMode {
    /// As `JobFileAppend` says.
    #[default]
    Unset = 0,
    Append = 1,
    Truncate = 2,
}

impl Layout for OpenMode {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        *self = match c.pass(*self as u8)? {
            1 => Self::Append,
            2 => Self::Truncate,
            _ => Self::Unset,
        };
        Ok(())
    }
}

/// `--cpu-freq`: kHz, or one of Slurm's symbolic values, which have the top bit set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuFrequency {
    pub min: Option<u32>,
    pub max: Option<u32>,
    pub governor: Option<u32>,
}
layout!(CpuFrequency: min, max, governor);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct X11Forwarding {
    /// Empty when nothing is forwarded.
    pub flags: X11Flags,
    /// Where salloc or srun listens.
    pub alloc_host: Option<Text>,
    pub alloc_port: u16,
    pub magic_cookie: Option<Text>,
    /// The display's host or socket.
    pub target: Option<Text>,
    pub target_port: u16,
}
layout!(X11Forwarding: flags, alloc_host, alloc_port, magic_cookie, target, target_port);

impl Codec<'_> {
    /// A launch without a claim of its own is written with the credential's user.
    pub(crate) fn claimed_user(
        &mut self,
        claim: &mut Option<ClaimedUser>,
        signed: &Identity,
    ) -> Result<()> {
        let claim = claim.get_or_insert_with(|| ClaimedUser {
            uid: signed.uid,
            gid: signed.gid,
            name: signed.user_name.clone(),
        });
        fields!(self, claim; uid, gid, name);
        Ok(())
    }

    /// Up to 25.05 a message repeats its credential's job number, ahead of the credential.
    pub(crate) fn repeated_job(&mut self, credential: &Credential) -> Result<Option<u32>> {
        if self.version > Version::V25_05 {
            return Ok(None);
        }
        self.named("job_id", |c| c.pass(credential.step_id.job)).map(Some)
    }

    pub(crate) fn check_repeated_job(
        &mut self,
        job: Option<u32>,
        credential: &Credential,
    ) -> Result<()> {
        let signed = credential.step_id.job;
        self.named("job_id", |c| c.expect(signed.into(), job.unwrap_or(signed).into()))
    }

    /// The controller's records for a step manager, which have no length but come last.
    pub(crate) fn stepmgr_records(&mut self, records: &mut Option<Vec<u8>>) -> Result<()> {
        self.optional_with(records, Self::rest)
    }

    /// The records state no length, so the string that ends the message is found from its end.
    pub(crate) fn stepmgr_records_before_text(
        &mut self,
        records: &mut Option<Vec<u8>>,
    ) -> Result<()> {
        self.optional_with(records, |c, records| {
            let counts_the_rest = |(after, word): (usize, &[u8])| {
                u32::try_from(after).is_ok_and(|after| word == after.to_be_bytes())
            };
            let text = c.left().windows(4).rev().enumerate().position(counts_the_rest);
            c.raw(records, c.left().len() - text.map_or(0, |length| 4 + length))
        })
    }
}

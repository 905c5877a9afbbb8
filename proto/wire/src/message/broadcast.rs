//! A file on its way from sbcast or `srun --bcast`, one block a message.

use crate::codec::{Codec, Layout, fields, layout};
use crate::text::before_nul;
use crate::token::{Claims, Token};
use crate::{Bitmap, BroadcastFlags, Identity, Problem, Result, StepId, Text, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileBroadcast {
    pub block: FileBlock,
    /// The same in every block of a file, and of its libraries.
    pub credential: SignedBroadcastCredential,
}
layout!(FileBroadcast: block, credential);

/// All of it is the sender's word.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileBlock {
    /// From 1.
    pub number: u32,
    /// One of this type's constants.
    pub compression: u16,
    pub flags: BroadcastFlags,
    pub mode: u16,
    /// These three describe the original, and say nothing of who may write the copy.
    pub source_uid: u32,
    pub source_user: Option<Text>,
    pub source_gid: u32,
    /// Both 0 without `--preserve`.
    pub accessed: i64,
    pub modified: i64,
    /// A path, or a library's bare name.
    pub destination: Option<Text>,
    /// For a library, its executable's destination; from 24.05.
    pub executable: Option<Text>,
    /// The length of `data` without compression.
    pub plain_length: u32,
    pub offset: u64,
    pub file_size: u64,
    pub data: Vec<u8>,
}

impl FileBlock {
    pub const UNCOMPRESSED: u16 = 0;
    /// One raw block, with no frame around it.
    pub const LZ4: u16 = 2;
}

impl Layout for FileBlock {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self;
            number, compression, flags, mode, source_uid, source_user, source_gid, accessed,
            modified, destination, executable since V24_05,
        );
        const UNCOUNTED: usize = 2 * size_of::<u32>() + 2 * size_of::<u64>();
        c.measured(UNCOUNTED, |c| {
            fields!(c, self; plain_length, offset, file_size, data => Codec::blob);
            Ok(())
        })
    }
}

/// The controller's word on who may write files on which nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BroadcastCredential {
    /// The step that the file is for, or else the job's next one. `sbcast --no-allocation` has no job.
    pub step_id: StepId,
    /// 0 unless the job is part of a heterogeneous one.
    pub het_job_id: u32,
    pub identity: Identity,
    pub created: i64,
    pub expires: i64,
    /// A host list.
    pub nodes: String,
}

impl BroadcastCredential {
    fn from_claims(claims: Claims) -> Result<Self, Problem> {
        let grant = claims.broadcast.ok_or(Problem::Invalid("the token is not for sbcast"))?;
        let account = claims.account.unwrap_or_default();
        let identity = Identity {
            uid: claims.uid,
            gid: claims.gid,
            user_name: account.name.map(Into::into),
            gids: account.groups.into_values().chain(account.gids).collect(),
            ..Identity::default()
        };
        Ok(Self {
            step_id: StepId { sluid: grant.sluid, ..StepId::new(grant.job_id, grant.step_id) },
            het_job_id: grant.het_job_id,
            identity,
            created: claims.issued.cast_signed(),
            expires: claims.expires.cast_signed(),
            nodes: grant.nodes,
        })
    }
}

impl Layout for BroadcastCredential {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; step_id since V25_11, identity since V23_11, created, expires);
        fields!(c, self.step_id; job until V25_05);
        fields!(c, self; het_job_id);
        fields!(c, self.step_id; step until V25_05);
        if c.version < Version::V23_11 {
            fields!(c, self.identity; uid, gid, user_name, gids);
        }
        fields!(c, self; nodes);
        Ok(())
    }
}

/// A credential as it travels, in its message's version. Decoding checks nothing about the signature.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SignedBroadcastCredential {
    pub content: BroadcastCredential,
    /// `content` as it was received. Empty under cred/slurm, whose token has it as claims.
    pub signed_bytes: Vec<u8>,
    /// That of `signed_bytes`.
    pub version: Version,
    /// As on the wire, with its NUL.
    pub signature: Vec<u8>,
}

impl SignedBroadcastCredential {
    /// The signature without its NUL: a token whose payload must equal `signed_bytes`.
    pub fn token(&self) -> &[u8] {
        before_nul(&self.signature)
    }
}

impl Layout for SignedBroadcastCredential {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        if let Some(token) = Token::leading(c.left()) {
            let content = token.claims().and_then(BroadcastCredential::from_claims);
            self.content = content.map_err(|problem| c.error(problem))?;
        } else if !c.is_reading() && !self.signed_bytes.is_empty() && self.version == c.version {
            c.rest(&mut self.signed_bytes)?;
        } else if Token::split(self.token()).is_none() {
            let start = c.done().len();
            c.value(&mut self.content)?;
            (self.signed_bytes, self.version) = (c.done()[start..].to_vec(), c.version);
        }
        fields!(c, self; signature => Codec::blob);
        Ok(())
    }
}

/// sbcast asks the controller, or the job's step manager, for a credential.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BroadcastCredentialRequest {
    /// A step, or the whole job.
    pub step_id: StepId,
    pub array_task_id: Option<u32>,
    pub het_offset: Option<u32>,
    /// From 24.11.
    pub array_tasks: Option<Bitmap>,
}
layout!(BroadcastCredentialRequest: step_id, array_task_id, het_offset, array_tasks since V24_11);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BroadcastGrant {
    /// Up to 25.05.
    pub job: u32,
    /// A host list.
    pub nodes: String,
    pub credential: SignedBroadcastCredential,
}
layout!(BroadcastGrant: job until V25_05, nodes, "4" until V25_05, credential);

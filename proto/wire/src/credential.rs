//! The job credential: the controller's word on who may run what, and where.

use std::net::SocketAddr;
use std::ops::Deref;

use crate::codec::{Codec, Layout, fields, layout};
use crate::text::before_nul;
use crate::token::Token;
use crate::{
    Bitmap, JobGres, Problem, Result, Runs, StepGres, StepId, SwitchData, Text, Version, Wire,
    X11Flags,
};

/// A credential as it travels. Decoding checks nothing about the signature.
///
/// cred/munge sends the content and then a signature. cred/slurm sends only a token, which has the
/// content as its payload. The shape tells which it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SignedCredential {
    pub content: Credential,
    /// The credential's own version, which may differ from its message's.
    pub version: Version,
    /// `content` as it was received. Encoding sends these bytes, unless they are empty or the
    /// message needs another version.
    pub signed_bytes: Vec<u8>,
    /// As on the wire, with its NUL. These exact bytes are also the key of srun's stdio
    /// connections. Under cred/munge, only a step's credential has a real signature.
    pub signature: Vec<u8>,
}

impl SignedCredential {
    /// A credential that still lacks its signature.
    pub fn new(version: Version, content: Credential) -> Self {
        Self { signed_bytes: content.to_bytes(version), content, version, signature: Vec::new() }
    }

    /// The signature without its NUL: a token whose payload must equal `signed_bytes`.
    pub fn token(&self) -> &[u8] {
        before_nul(&self.signature)
    }
}

impl Deref for SignedCredential {
    type Target = Credential;

    fn deref(&self) -> &Credential {
        &self.content
    }
}

impl Layout for SignedCredential {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        if let Some(token) = Token::leading(c.left()) {
            let claims = token.claims().map_err(|problem| c.error(problem))?;
            self.content = Credential::from_bytes(c.version, &claims.payload)?;
            // Stock goes by the token's time, which may be a second later.
            self.content.created = claims.issued.cast_signed();
            (self.signed_bytes, self.version) = (claims.payload, c.version);
        } else if Token::split(self.token()).is_some() {
            // The signature says it all.
        } else if !c.is_reading() && !self.signed_bytes.is_empty() && self.version == c.version {
            c.rest(&mut self.signed_bytes)?;
        } else {
            let start = c.done().len();
            c.value(&mut self.content)?;
            self.signed_bytes = c.done()[start..].to_vec();
            self.version = c.version;
        }
        fields!(c, self; signature => Codec::blob);
        Ok(())
    }
}

impl Codec<'_> {
    /// A credential after its own version number, which `actual` overrides.
    pub(crate) fn versioned_credential(
        &mut self,
        credential: &mut SignedCredential,
        actual: Option<Version>,
    ) -> Result<()> {
        let stated = self.pass(credential.version)?;
        let version = actual.unwrap_or(stated);
        if self.is_reading() && version < Version::OLDEST {
            return Err(self.error(Problem::Invalid("its version is older than Slurm 22.05")));
        }
        self.at_version(version, |c| c.value(credential))
    }
}

/// The job's user. All but the two numbers may be absent, and is then for the node to look up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub user_name: Option<Text>,
    pub gecos: Option<Text>,
    pub home: Option<Text>,
    pub shell: Option<Text>,
    pub gids: Vec<u32>,
    /// Empty, or one for each of `gids`.
    pub group_names: Vec<Text>,
}
layout!(Identity: uid, gid, user_name, gecos, home, shell, gids, group_names);

/// A node's part of the core bitmaps is `sockets` times `cores_per_socket` bits long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeShape {
    pub sockets: u16,
    pub cores_per_socket: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credential {
    pub step_id: StepId,
    pub identity: Identity,
    pub created: i64,

    /// A host list. Whatever is "per job node" follows its order.
    pub job_nodes: String,
    pub job_node_count: u32,
    /// Empty, or per job node; from 23.11.
    pub job_node_addresses: Vec<Option<SocketAddr>>,
    /// `name:[address]:hostname` for nodes that slurm.conf has no address for.
    pub alias_list: Option<Text>,
    pub job_task_count: u32,
    /// A host list.
    pub step_nodes: String,

    /// Per job node.
    pub node_shapes: Runs<NodeShape>,
    /// The number of bits in the core bitmaps.
    pub total_cores: u32,
    /// The abstract cores of all job nodes, one node after the other.
    pub job_cores: Option<Bitmap>,
    /// Laid out as `job_cores`.
    pub step_cores: Option<Bitmap>,
    /// Per job node.
    pub job_cpus: Runs<u16>,
    /// Cores kept for the system, or threads with `CORE_SPEC_THREAD`. None may also come as 0.
    pub core_spec: Option<u16>,
    /// Per job node, in MiB; 0 is no limit. In a batch launch it has only the batch node.
    pub job_memory: Runs<u64>,
    /// Per *step* node, in MiB.
    pub step_memory: Runs<u64>,
    pub job_gres: Vec<JobGres>,
    pub step_gres: Vec<StepGres>,
    pub switch: Option<SwitchData>,

    pub account: Option<Text>,
    pub comment: Option<Text>,
    pub constraints: Option<Text>,
    /// From 23.02.
    pub extra: Option<Text>,
    /// From 23.02.
    pub licenses: Option<Text>,
    pub partition: Option<Text>,
    /// From 26.05.
    pub qos: Option<Text>,
    pub reservation: Option<Text>,
    pub selinux_context: Option<Text>,
    /// From 23.02.
    pub start_time: i64,
    /// From 23.02.
    pub end_time: i64,
    /// From 26.05.
    pub exclusive: u16,
    /// From 23.02.
    pub oversubscribe: u16,
    pub restart_count: u16,
    pub stdin: Option<Text>,
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
    pub x11: X11Flags,
}

impl Layout for Credential {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self;
            step_id, identity,
            job_gres => Codec::short_array,
            step_gres => Codec::short_array,
            core_spec, account, job_node_addresses since V23_11, alias_list, comment, constraints,
            end_time since V23_02, extra since V23_02, exclusive since V26_05,
            oversubscribe since V23_02,
            partition until V24_05 => |c, name| c.partition_with_switch(name, &mut self.switch),
            partition since V24_11,
            qos since V26_05, reservation, restart_count, start_time since V23_02,
            stderr, stdin, stdout, step_nodes, x11, created, total_cores, job_cores, step_cores,
            node_shapes => Codec::node_shapes,
            job_cpus => Codec::counted_runs,
            job_node_count, job_task_count, job_nodes, licenses since V23_02,
            job_memory => Codec::counted_runs,
            step_memory => Codec::counted_runs,
            selinux_context,
            switch since V24_11 => Codec::sized_switch,
        );
        Ok(())
    }
}

impl Codec<'_> {
    fn node_shapes(&mut self, shapes: &mut Runs<NodeShape>) -> Result<()> {
        let count = self.count16(shapes.0.len())?;
        if count == 0 {
            return Ok(());
        }
        let mut cores = shapes.0.iter().map(|(shape, _)| shape.cores_per_socket).collect();
        let mut sockets = shapes.0.iter().map(|(shape, _)| shape.sockets).collect();
        let mut repeats = shapes.0.iter().map(|&(_, repeats)| repeats).collect();
        self.array_of(&mut cores, count)?;
        self.array_of(&mut sockets, count)?;
        self.array_of(&mut repeats, count)?;
        shapes.0 = (sockets.into_iter().zip(cores))
            .map(|(sockets, cores_per_socket)| NodeShape { sockets, cores_per_socket })
            .zip(repeats)
            .collect();
        Ok(())
    }
}

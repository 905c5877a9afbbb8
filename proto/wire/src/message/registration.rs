//! A node joins the cluster: its configuration and its registration.

use crate::codec::{Codec, Layout, layout};
use crate::{
    ConfigRequestFlags, Energy, GresConfig, Problem, RegistrationFlags, Result, ReturnCode, StepId,
    Text, Tres, Version,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub timestamp: i64,
    pub slurmd_start_time: i64,
    /// A prolog or environment failure here drains the node.
    pub status: ReturnCode,
    pub flags: RegistrationFlags,
    pub node_name: String,
    pub hostname: Option<Text>,
    /// The daemon's release, such as "24.11.5".
    pub version: Option<Text>,
    pub architecture: Option<Text>,
    pub operating_system: Option<Text>,
    pub active_features: Option<Text>,
    pub available_features: Option<Text>,
    pub extra: Option<Text>,
    pub instance_id: Option<Text>,
    pub instance_type: Option<Text>,
    pub parameters: Option<Text>,

    pub cpus: u16,
    pub boards: u16,
    /// On all boards together.
    pub sockets: u16,
    pub cores_per_socket: u16,
    pub threads_per_core: u16,
    /// In MiB, as are the next three.
    pub real_memory: u64,
    pub free_memory: u64,
    pub tmp_disk: u32,
    pub memory_spec_limit: u64,
    pub cpu_spec_list: Option<Text>,
    pub gres: Vec<GresConfig>,

    /// Seconds since the machine booted.
    pub uptime: u32,
    /// `None` turns the controller's comparison off.
    pub config_hash: Option<u32>,
    /// The load average times 100.
    pub cpu_load: u32,
    pub energy: Energy,
    /// Every step on the node.
    pub steps: Vec<StepId>,

    pub dynamic_kind: DynamicKind,
    pub dynamic_conf: Option<Text>,
    pub dynamic_feature: Option<Text>,
}
layout!(Registration:
    timestamp, slurmd_start_time, status, extra since V23_11, active_features, available_features,
    hostname, instance_id since V23_11, instance_type since V23_11, node_name, architecture,
    cpu_spec_list, memory_spec_limit since V25_05, operating_system, parameters since V25_11,
    cpus, boards, sockets, cores_per_socket, threads_per_core, real_memory, tmp_disk, uptime,
    config_hash, cpu_load, free_memory, steps, flags, gres => Codec::gres_config, energy, version,
    dynamic_kind, dynamic_conf, dynamic_feature,
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DynamicKind {
    /// The node is in slurm.conf.
    #[default]
    Static = 0,
    /// `slurmd -F`: the controller picks a FUTURE node that fits.
    Future = 1,
    /// `slurmd -Z`: the controller creates the node.
    Normal = 2,
}

impl Layout for DynamicKind {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        *self = match c.pass(*self as u8)? {
            0 => Self::Static,
            1 => Self::Future,
            2 => Self::Normal,
            other => return Err(c.error(Problem::Unsupported(other.into()))),
        };
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RegistrationResponse {
    pub tres: Vec<Tres>,
    /// The name that a dynamic node was given; otherwise it may be empty.
    pub node_name: String,
}
layout!(RegistrationResponse: tres => Codec::list, node_name);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigRequest {
    pub flags: ConfigRequestFlags,
    /// Where a sackd listens for changes; 0 from a node.
    pub port: u16,
}
layout!(ConfigRequest: flags, port since V25_05);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigFiles {
    pub files: Vec<ConfigFile>,
    pub spool_dir: Option<Text>,
}
layout!(ConfigFiles: files => Codec::list, spool_dir);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigFile {
    /// If not, a cached copy must be deleted.
    pub exists: bool,
    pub executable: bool,
    pub name: Option<Text>,
    pub content: Option<Text>,
}
layout!(ConfigFile: exists, executable since V23_11, name, content);

/// Asks for the controller's configuration, if it has loaded one since.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BuildInfoRequest {
    pub since: i64,
}

layout!(BuildInfoRequest: since);

/// The controller's configuration, of whose hundreds of fields a node needs two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BuildInfo {
    pub loaded: i64,
    pub rest: Vec<u8>,
}

layout!(BuildInfo: loaded, rest => Codec::rest);

impl BuildInfo {
    /// The whole version number among its strings, such as "24.11.5".
    pub fn release(&self) -> Option<String> {
        let is_version = |text: &&[u8]| match **text {
            [b'2'..=b'9', b'0'..=b'9', b'.', b'0' | b'1', b'0'..=b'9', b'.', ref last @ ..] => {
                !last.is_empty() && !last.contains(&b'.')
            }
            _ => false,
        };
        let mut strings = (0..self.rest.len()).rev().filter_map(|at| self.string_at(at));
        strings.find(is_version).map(|text| String::from_utf8_lossy(text).into())
    }

    /// `SlurmUser`'s uid, which follows slurm.conf's path and precedes that user's name, and then
    /// `SlurmdUser`'s uid and name.
    pub fn slurm_uid(&self) -> Option<u32> {
        let after = |at: usize| Some(at + 4 + self.string_at(at)?.len() + 1);
        let paths = (0..self.rest.len())
            .filter(|at| self.string_at(*at).is_some_and(|text| text.ends_with(b".conf")));
        let uid = paths
            .rev()
            .filter_map(after)
            .find(|uid| after(uid + 4).and_then(|next| after(next + 4)).is_some())?;
        self.number_at(uid)
    }

    /// True only if the controller's slurm.conf surely has another hash.
    pub fn lacks_hash(&self, hash: u32) -> bool {
        !self.rest.is_empty() && (0..self.rest.len()).all(|at| self.number_at(at) != Some(hash))
    }

    fn number_at(&self, at: usize) -> Option<u32> {
        self.rest.get(at..)?.first_chunk().map(|bytes| u32::from_be_bytes(*bytes))
    }

    /// What reads as a short string of printable characters at this offset.
    fn string_at(&self, at: usize) -> Option<&[u8]> {
        let length = self.number_at(at).filter(|length| (2..4096).contains(length))?;
        let text = self.rest.get(at + 4..)?.get(..length as usize)?.strip_suffix(&[0])?;
        text.iter().all(|byte| !byte.is_ascii_control()).then_some(text)
    }

    /// Whether one of its strings is a version number of this release, such as "24.11.5".
    pub fn is_from(&self, release: Version) -> bool {
        let start = format!("{release}.");
        self.rest.windows(4 + start.len()).any(|window| match window {
            [0, 0, 0, _length, text @ ..] => text == start.as_bytes(),
            _ => false,
        })
    }
}

//! One or more like devices, or an amount without devices: the unit that a node registers.

use slurmd_conf::{GresFiles, GresLinks, Location, Warning};
use slurmd_wire::{GresConfig, GresConfigFlags as Flags, Text, Version, gres_id};

use crate::{Cpus, Error};

pub(crate) const GPU: &str = "gpu";
pub(crate) const MPS: &str = "mps";
pub(crate) const SHARD: &str = "shard";

pub(crate) const VENDOR_VARIABLES: Flags =
    Flags::ENV_NVML.union(Flags::ENV_RSMI).union(Flags::ENV_ONEAPI).union(Flags::ENV_OPENCL);
/// Jobs are told the device's UUID, which no cgroup renumbers. From 23.11.
pub(crate) const BY_UUID: Flags = Flags::from_bits_retain(1 << 14);
/// From 24.11.
pub(crate) const DETECTED: Flags = Flags::from_bits_retain(1 << 15);
/// From 25.11.
pub(crate) const MIG: Flags = Flags::from_bits_retain(1 << 17);

const NULL: &str = "(null)";

/// Whether the resource is a part of a GPU.
pub(crate) fn is_shared(name: &str) -> bool {
    name == MPS || name == SHARD
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub name: String,
    pub type_name: Option<String>,
    pub count: u64,
    pub files: Option<GresFiles>,
    /// The abstract cores nearby, as ranges.
    pub cores: Option<String>,
    /// The CPUs of those cores.
    pub cpus: Option<Cpus>,
    pub links: Option<GresLinks>,
    pub unique_id: Option<String>,
    /// Without those that follow from `type_name` and `files`.
    pub flags: Flags,
    pub location: Location,
}

impl Record {
    pub fn new(name: &str, count: u64, location: &Location) -> Self {
        Self {
            name: name.to_owned(),
            type_name: None,
            count,
            files: None,
            cores: None,
            cpus: None,
            links: None,
            unique_id: None,
            flags: Flags::empty(),
            location: location.clone(),
        }
    }

    pub fn paths(&self) -> &[String] {
        self.files.as_ref().map_or(&[], |files| &files.paths)
    }

    /// The paths of each device.
    pub fn devices(&self) -> impl Iterator<Item = &[String]> {
        let together = self.files.as_ref().filter(|files| files.one_device);
        self.paths().chunks(together.map_or(1, |files| files.paths.len().max(1)))
    }

    /// A record for each device, with an equal part of the count.
    pub fn split(&self) -> Vec<Self> {
        match self.devices().count() {
            0 | 1 => vec![self.clone()],
            devices => (self.devices())
                .map(|paths| Self {
                    count: self.count / devices as u64,
                    files: Some(files_of_one_device(paths.to_vec())),
                    ..self.clone()
                })
                .collect(),
        }
    }

    /// Such as `gpu:a100`.
    pub fn title(&self) -> String {
        let parts = [Some(self.name.as_str()), self.type_name.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(":")
    }

    pub fn error(&self, message: String) -> Error {
        self.location.error(message).into()
    }

    pub fn warning(&self, message: String) -> Warning {
        Warning { location: self.location.clone(), message }
    }

    fn all_flags(&self) -> Flags {
        let mut flags = self.flags;
        flags.set(Flags::HAS_TYPE, self.type_name.is_some());
        flags.set(Flags::HAS_FILE, self.files.is_some());
        flags.set(Flags::HAS_MULTIPLE_FILES, self.files.as_ref().is_some_and(|f| f.one_device));
        flags
    }

    pub fn to_wire(&self, cpu_count: u32) -> GresConfig {
        GresConfig {
            count: self.count,
            cpu_count,
            flags: self.all_flags(),
            id: gres_id(&self.name),
            cores: self.cores.as_deref().map(Text::from),
            links: self.links.as_ref().map(|links| links.text.as_str().into()),
            name: self.name.clone(),
            type_name: self.type_name.as_deref().map(Text::from),
            unique_id: self.unique_id.as_deref().map(Text::from),
        }
    }

    /// A line of `slurmd -G`.
    pub fn describe(&self, cpu_count: u32, release: Version) -> String {
        let Self { name, count, .. } = self;
        let (type_name, id) = (self.type_name.as_deref().unwrap_or(NULL), gres_id(name));
        let place = self.files.as_ref().map_or(format!("ID={id}"), |GresFiles { text, .. }| {
            let index = final_number(text).unwrap_or(0);
            let cores = self.cores.as_ref().map(|c| format!(" Cores={c} CoreCnt={cpu_count}"));
            format!("Index={index} ID={id} File={text}{}", cores.unwrap_or_default())
        });
        let links = self.links.as_ref().map(|links| links.text.as_str());
        let rest = if release >= Version::V23_02 {
            format!("Links={} Flags={}", links.unwrap_or(NULL), self.flag_names(release))
        } else {
            links.map_or(NULL.to_owned(), |links| format!("Links={links}"))
        };
        format!("Gres Name={name} Type={type_name} Count={count} {place} {rest}")
    }

    fn flag_names(&self, release: Version) -> String {
        let mut flags = self.all_flags();
        if release < Version::V26_05 {
            flags.remove(BY_UUID);
        }
        let names = [
            (Flags::COUNT_ONLY, "CountOnly"),
            (Flags::EXPLICIT, "Explicit"),
            (Flags::HAS_FILE, "HAS_FILE"),
            (Flags::HAS_TYPE, "HAS_TYPE"),
            (Flags::ENV_NVML, "ENV_NVML"),
            (BY_UUID, "UUID"),
            (Flags::ENV_RSMI, "ENV_RSMI"),
            (Flags::ENV_ONEAPI, "ENV_ONEAPI"),
            (Flags::ENV_OPENCL, "ENV_OPENCL"),
            (Flags::ENV_DEFAULT, "ENV_DEFAULT"),
            (Flags::SHARED, "SHARED"),
            (Flags::ONE_SHARING, "ONE_SHARING"),
            (MIG, "MIG"),
        ];
        let set = names.into_iter().filter(|&(flag, _)| flags.contains(flag));
        set.map(|(_, name)| name).collect::<Vec<_>>().join(",")
    }
}

pub(crate) fn files_of_one_device(paths: Vec<String>) -> GresFiles {
    GresFiles { text: paths.join(","), one_device: paths.len() > 1, paths }
}

/// The number that a path ends in.
pub(crate) fn final_number(path: &str) -> Option<usize> {
    path.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

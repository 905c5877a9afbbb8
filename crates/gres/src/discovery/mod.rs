//! Looks at the machine: device files, and the GPUs that a driver reports.

mod nvidia;
mod nvml;
mod nvml_library;

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use slurmd_conf::{Config, Located, Node, Warning};

use crate::declared::{Declared, declare};
use crate::detected::{self, Detection};
use crate::inventory::{Device, DeviceKind, Inventory, Role};
use crate::record::GPU;
use crate::{Error, Machine};

#[derive(Clone, Debug)]
pub struct Found {
    pub inventory: Inventory,
    pub warnings: Vec<Warning>,
}

/// Finds the generic resources of `node`, which is this machine. It never waits for a file, but
/// a GPU driver can take seconds to answer.
pub fn discover(config: &Config, node: &Node, machine: &Machine) -> Result<Found, Error> {
    let system = System { root: "/".into(), nvml: "libnvidia-ml.so.1".into() };
    system.discover(config, node, machine)
}

/// Where to look.
pub(crate) struct System {
    pub root: PathBuf,
    pub nvml: PathBuf,
}

impl System {
    pub fn discover(
        &self,
        config: &Config,
        node: &Node,
        machine: &Machine,
    ) -> Result<Found, Error> {
        let mut gres = config.gres_of(node)?;
        let mut warnings = std::mem::take(&mut gres.warnings);
        let mut declared =
            declare(&config.gres_types, &gres, &node.location, machine, &mut warnings)?;
        // One AutoDetect line often covers the nodes without GPUs too.
        let has_gpus = declared.roles.iter().any(|(_, role)| *role == Role::Gpu)
            && declared.records.iter().any(|record| record.name == GPU);
        if let Some(method) = gres.autodetect.filter(|_| has_gpus) {
            self.detect(method, &mut declared, machine, &mut warnings)?;
        }
        let examine = |path: &str| self.examine(path);
        let inventory = Inventory::new(&node.name, declared, machine, &examine, &mut warnings)?;
        Ok(Found { inventory, warnings })
    }

    fn detect(
        &self,
        Located { value: method, location }: Located<String>,
        declared: &mut Declared,
        machine: &Machine,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        let mut problems = Vec::new();
        let gpus = match method.as_str() {
            "nvidia" => nvidia::gpus(&self.root, &mut problems),
            "nvml" => nvml::gpus(&self.nvml, &self.root, machine.release, &mut problems),
            _ => {
                let message = format!(
                    "AutoDetect={method} is not supported: use nvml or nvidia, or set it off and \
                     name each GPU's File"
                );
                return Err(slurmd_conf::Error { location, message }.into());
            }
        };
        let all_named = declared.records.iter().all(|r| r.name != GPU || r.files.is_some());
        match gpus {
            Ok(gpus) => {
                let detection =
                    Detection { gpus, strict: method == "nvml", location: location.clone() };
                let records = std::mem::take(&mut declared.records);
                declared.records = detected::merge(records, &detection, machine, warnings);
            }
            Err(cause) if all_named => problems.push(format!("using gres.conf alone: {cause}")),
            Err(cause) => {
                let awaited =
                    format!("the NVIDIA driver ({location}: AutoDetect={method}): {cause}");
                return Err(Error::Waiting(awaited));
            }
        }
        warnings.extend(problems.into_iter().map(|problem| Warning {
            location: location.clone(),
            message: format!("AutoDetect={method}: {problem}"),
        }));
        Ok(())
    }

    fn examine(&self, path: &str) -> io::Result<Option<Device>> {
        let status = fs::metadata(self.root.join(path.trim_start_matches('/')))?;
        let kind = match status.file_type() {
            sort if sort.is_char_device() => DeviceKind::Character,
            sort if sort.is_block_device() => DeviceKind::Block,
            _ => return Ok(None),
        };
        let (major, minor) = (rustix::fs::major(status.rdev()), rustix::fs::minor(status.rdev()));
        Ok(Some(Device { kind, major, minor }))
    }
}

/// A product's name as a `Type`.
fn model(name: &str) -> String {
    name.to_ascii_lowercase().replace(' ', "_")
}

fn read(path: &Path) -> Result<String, String> {
    let bytes = fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

//! Looks at the machine: device files, and the GPUs that a driver reports.

mod locality;
mod nvidia;
mod nvml;
mod nvml_library;
mod survey;

use std::fs;
use std::path::{Path, PathBuf};

use slurmd_conf::{Config, Located, Node, Warning};
use slurmd_release::Release;

pub use self::survey::{Sighting, survey};
use crate::declared::{Declared, declare};
use crate::detected::{self, Detection, Gpu};
use crate::inventory::{Inventory, Role};
use crate::record::GPU;
use crate::{Error, Machine};

#[derive(Clone, Debug)]
pub struct Found {
    pub inventory: Inventory,
    pub warnings: Vec<Warning>,
    /// The `Gres` of a dynamic node, where it has added the GPUs that it found.
    pub completed_gres: Option<String>,
}

/// Finds the generic resources of `node`, which is this machine. It never waits for a file, but
/// a GPU driver can take seconds to answer.
pub fn discover(config: &Config, node: &Node, machine: &Machine) -> Result<Found, Error> {
    System::real().discover(config, node, machine)
}

/// Where to look.
pub struct System {
    pub root: PathBuf,
    pub nvml: PathBuf,
}

impl System {
    fn real() -> Self {
        Self { root: "/".into(), nvml: "libnvidia-ml.so.1".into() }
    }

    pub fn discover(
        &self,
        config: &Config,
        node: &Node,
        machine: &Machine,
    ) -> Result<Found, Error> {
        let mut gres = config.gres_of(node)?;
        let completed_gres = self.complete(config, node, &mut gres, machine.release)?;
        let mut warnings = std::mem::take(&mut gres.warnings);
        let mut declared =
            declare(&config.gres_types, &gres, &node.location, machine, &mut warnings)?;
        // One AutoDetect line often covers the nodes without GPUs too.
        let has_gpus = declared.roles.iter().any(|(_, role)| *role == Role::Gpu)
            && declared.records.iter().any(|record| record.name == GPU);
        if let Some(method) = gres.autodetect.filter(|_| has_gpus) {
            self.detect(method, &mut declared, machine, &mut warnings)?;
        }
        let inventory = Inventory::new(&node.name, declared, machine, &self.root, &mut warnings)?;
        Ok(Found { inventory, warnings, completed_gres })
    }

    fn detect(
        &self,
        Located { value: method, location }: Located<String>,
        declared: &mut Declared,
        machine: &Machine,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        let mut problems = Vec::new();
        let method = match method.as_str() {
            survey::ANY_METHOD => {
                self.survey(None, machine.release).map_or("nvml", |seen| seen.method)
            }
            named => named,
        };
        let Some(gpus) = self.gpus(method, machine.release, &mut problems) else {
            let message = format!(
                "AutoDetect={method} is not supported: use nvml or nvidia, or set it off and \
                 name each GPU's File"
            );
            return Err(location.error(message).into());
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

    /// `None` for a method that we lack.
    fn gpus(
        &self,
        method: &str,
        release: Release,
        problems: &mut Vec<String>,
    ) -> Option<Result<Vec<Gpu>, String>> {
        match method {
            "nvidia" => Some(nvidia::gpus(&self.root, problems)),
            "nvml" => Some(nvml::gpus(&self.nvml, &self.root, release, problems)),
            _ => None,
        }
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

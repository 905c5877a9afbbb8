//! Where slurmctld is.

use std::ops::RangeInclusive;

use crate::diagnostic::{Error, Location, Warning};
use crate::settings::Settings;
use crate::syntax::Setting;

const OLD_KEYS: [(&str, &str); 2] =
    [("ControlMachine", "ControlAddr"), ("BackupController", "BackupAddr")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controllers {
    /// The primary, then the backups in order. Never empty.
    pub hosts: Vec<Controller>,
    /// `SlurmctldAddr`: an address that follows whichever controller is in charge.
    pub floating_address: Option<String>,
    /// Every controller listens on all of these. Never empty.
    pub ports: RangeInclusive<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controller {
    pub hostname: String,
    /// The name or IP address to connect to.
    pub address: String,
}

impl Controllers {
    pub(super) fn read(
        settings: &Settings,
        file: &Location,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Error> {
        let listed = settings.all("SlurmctldHost").map(Controller::parse);
        let mut hosts = listed.collect::<Result<Vec<_>, _>>()?.concat();
        if !hosts.is_empty() {
            let old = OLD_KEYS.iter().flat_map(|&(host, address)| [host, address]);
            let old = old.filter_map(|key| settings.get(key));
            warnings.extend(old.map(|old| old.warning("ignored, because SlurmctldHost is set")));
        } else if settings.get("ControlMachine").is_some() {
            hosts = from_old_keys(settings)?;
        } else {
            return Err(file.error("SlurmctldHost is not set"));
        }
        Ok(Self {
            hosts,
            floating_address: settings.text("SlurmctldAddr"),
            ports: settings.get("SlurmctldPort").map_or(Ok(6817..=6817), ports)?,
        })
    }
}

fn from_old_keys(settings: &Settings) -> Result<Vec<Controller>, Error> {
    let mut hosts = Vec::new();
    for (host_key, address_key) in OLD_KEYS {
        match (settings.get(host_key), settings.get(address_key)) {
            (Some(host), address) => {
                let address = address.unwrap_or(host);
                hosts.push(Controller::new(&host.value, &address.value, address)?);
            }
            (None, Some(address)) => return Err(address.error(format!("needs {host_key}"))),
            (None, None) => {}
        }
    }
    Ok(hosts)
}

impl Controller {
    /// A line may name the hosts of a failover pair, which `SlurmctldAddr` then usually stands for.
    fn parse(setting: &Setting) -> Result<Vec<Self>, Error> {
        let text = setting.value.as_str();
        let parts = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let (hostname, address) = parts.unwrap_or((text, text));
        if [hostname, address].iter().any(|part| part.is_empty() || part.contains(['(', ')'])) {
            return Err(setting.error("expected HOST or HOST(ADDRESS)"));
        }
        let one = |address: &str| {
            Self::new(if parts.is_some() { hostname } else { address }, address, setting)
        };
        address.split(',').map(one).collect()
    }

    fn new(hostname: &str, address: &str, source: &Setting) -> Result<Self, Error> {
        // Several names may share one address, under an outside failover manager.
        if address.is_empty() || address.contains(',') {
            return Err(source.error("a controller needs exactly one address"));
        }
        Ok(Self { hostname: hostname.to_owned(), address: address.to_owned() })
    }
}

/// Slurm passes over anything but two ports that rise.
pub(super) fn srun_ports(
    settings: &Settings,
    warnings: &mut Vec<Warning>,
) -> Option<RangeInclusive<u16>> {
    let setting = settings.get("SrunPortRange")?;
    let range = ports(setting).ok().filter(|range| range.start() < range.end());
    if range.is_none() {
        warnings.push(setting.warning("ignored: expected a rising range, as in 60001-63000"));
    }
    range
}

fn ports(setting: &Setting) -> Result<RangeInclusive<u16>, Error> {
    let text = setting.value.as_str();
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let ports = setting.port(first)?..=setting.port(last)?;
    if ports.is_empty() {
        return Err(setting.error("the range must rise"));
    }
    Ok(ports)
}

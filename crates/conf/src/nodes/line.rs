//! Reads `NodeName` lines.

use std::sync::Arc;

use super::{Hardware, Node, NodeKind, NodeTable, Specialization};
use crate::config::SlurmdParameters;
use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::hostlist::HostList;
use crate::syntax::{Setting, next_pair};

const READ: &str = "BcastAddr Boards CoresPerSocket CoreSpecCount CPUs CpuSpecList Feature Features Gres \
    GresConf MemSpecLimit NodeAddr NodeHostname Parameters Port Procs RealMemory Sockets \
    SocketsPerBoard State ThreadsPerCore TmpDisk";
const FOREIGN: &str =
    "CpuBind Reason RestrictedCoresPerGPU SuspendTime Topology TRESWeights Weight";

/// The `NodeName` lines so far.
#[derive(Default)]
pub(crate) struct NodeLines {
    defaults: Vec<Setting>,
    lines: Vec<NodeLine>,
    count: usize,
}

/// The keys of one line, backed by those of the `DEFAULT` lines before it.
pub(super) struct Keys<'a> {
    pub name: &'a Setting,
    own: &'a [Setting],
    defaults: &'a [Setting],
}

#[derive(Clone, Debug)]
pub(super) struct NodeLine {
    /// The index in the table of the line's first node.
    pub first: usize,
    pub names: HostList,
    /// Each of these four has one entry for every node, or one for all, or none.
    hostnames: HostList,
    addresses: HostList,
    broadcast_addresses: HostList,
    ports: Box<[u16]>,
    shared: Arc<Shared>,
    location: Location,
}

/// What all nodes of a line have in common, and often those of the next line too.
#[derive(Debug, PartialEq)]
struct Shared {
    hardware: Hardware,
    specialization: Specialization,
    gres: Option<String>,
    gres_conf: Option<String>,
    features: Option<String>,
    parameters: SlurmdParameters,
    own_parameters: Option<String>,
    kind: NodeKind,
}

impl NodeLines {
    pub(super) fn after(defaults: Vec<Setting>) -> Self {
        Self { defaults, ..Self::default() }
    }

    pub fn add(
        &mut self,
        name: Setting,
        rest: &str,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        let own = read_keys(rest, &name.at, warnings)?;
        if name.value.eq_ignore_ascii_case("DEFAULT") {
            return self.add_defaults(own);
        }
        if name.value.eq_ignore_ascii_case("ALL") {
            return Err(name.error("the name is reserved"));
        }
        if name.value.contains('=') {
            warnings.push(name.warning("the name is missing, or its quotes enclose other keys"));
        }
        let names = name.hosts()?;
        if names.is_empty() {
            return Err(name.error("names no node"));
        }
        let first = self.count;
        self.count += names.len();
        if self.count > HostList::MAX_LEN {
            return Err(name.error(format!("more than {} nodes in all", HostList::MAX_LEN)));
        }

        let keys = Keys { name: &name, own: &own, defaults: &self.defaults };
        let shared = Shared::read(&keys, warnings)?;
        let previous = self.lines.last().map(|line| &line.shared).filter(|last| ***last == shared);
        let hosts = |key| match keys.get(key) {
            Some(setting) => per_node(setting, setting.hosts()?, names.len()),
            None => Ok(HostList::default()),
        };
        let line = NodeLine {
            first,
            hostnames: hosts("NodeHostname")?,
            addresses: hosts("NodeAddr")?,
            broadcast_addresses: hosts("BcastAddr")?,
            ports: keys.get("Port").map_or(Ok(Box::default()), |key| ports(key, names.len()))?,
            shared: previous.cloned().unwrap_or_else(|| Arc::new(shared)),
            location: name.at.clone(),
            names,
        };
        self.lines.push(line);
        Ok(())
    }

    fn add_defaults(&mut self, settings: Vec<Setting>) -> Result<(), Error> {
        for setting in settings {
            if matches!(setting.key, "NodeHostname" | "NodeAddr") {
                return Err(setting.error("not allowed with NodeName=DEFAULT"));
            }
            self.defaults.retain(|earlier| earlier.key != setting.key);
            self.defaults.push(setting);
        }
        Ok(())
    }

    pub fn into_table(
        mut self,
        default_port: u16,
        parameters: SlurmdParameters,
    ) -> Result<NodeTable, Error> {
        self.lines.shrink_to_fit();
        NodeTable::new(self.lines, self.defaults, default_port, parameters)
    }
}

fn read_keys(
    mut rest: &str,
    at: &Location,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Setting>, Error> {
    let mut settings: Vec<Setting> = Vec::new();
    while let Some((written, value)) = next_pair(&mut rest, at)? {
        let among = |keys: &'static str| keys.split(' ').find(|k| k.eq_ignore_ascii_case(written));
        if let Some(key) = among(READ) {
            // Features are the controller's to read, in whatever encoding.
            let setting = match key {
                "Feature" | "Features" => Setting { key, value: value.into(), at: at.clone() },
                _ => Setting::new(key, value, at)?,
            };
            warnings.extend(setting.open_quote());
            if let Some(earlier) = settings.iter().position(|earlier| earlier.key == key) {
                warnings.push(setting.warning("replaces an earlier value on the line"));
                settings.remove(earlier);
            }
            settings.push(setting);
        } else if crate::keys::find(written).is_some() && among(FOREIGN).is_none() {
            // Most likely a stray backslash has joined two lines.
            return Err(at.error(format!("{written} does not belong on a NodeName line")));
        } else if among(FOREIGN).is_none() {
            warnings.push(at.warning(format!("unknown node key {} is ignored", excerpt(written))));
        }
    }
    Ok(settings)
}

impl Keys<'_> {
    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.first_of(&[key])
    }

    fn first_of(&self, keys: &[&str]) -> Option<&Setting> {
        self.written(keys).filter(|setting| !setting.value.is_empty())
    }

    /// Any of several spellings, with the line's own keys ahead of the defaults. It may be `""`.
    pub fn written(&self, keys: &[&str]) -> Option<&Setting> {
        let mut found = [self.own, self.defaults].into_iter().flat_map(|settings| {
            keys.iter().filter_map(|key| settings.iter().find(|setting| setting.key == *key))
        });
        found.next()
    }
}

fn per_node(setting: &Setting, list: HostList, nodes: usize) -> Result<HostList, Error> {
    match list.len() {
        len if len == 1 || len == nodes => Ok(list),
        len => Err(setting.error(format!("{len} values for {nodes} nodes; give one, or one each"))),
    }
}

fn ports(setting: &Setting, nodes: usize) -> Result<Box<[u16]>, Error> {
    let list = if setting.value.contains('[') || !setting.value.contains(['-', ',']) {
        setting.hosts()?
    } else {
        HostList::parse(&format!("[{}]", setting.value)).map_err(|why| setting.error(why))?
    };
    per_node(setting, list, nodes)?.iter().map(|port| setting.port(&port)).collect()
}

impl Shared {
    fn read(keys: &Keys, warnings: &mut Vec<Warning>) -> Result<Self, Error> {
        let text = |names: &[&str]| keys.first_of(names).map(|setting| setting.value.clone());
        let hardware = Hardware::read(keys, warnings)?;
        let parameters = keys.get("Parameters").map(|own| SlurmdParameters::parse(own, warnings));
        Ok(Self {
            parameters: parameters.transpose()?.unwrap_or_default(),
            own_parameters: text(&["Parameters"]),
            kind: match keys.get("State") {
                Some(state) if state.has("CLOUD") => NodeKind::Cloud,
                Some(state) if state.has("FUTURE") => NodeKind::Future,
                _ => NodeKind::Fixed,
            },
            hardware,
            specialization: Specialization::read(keys, &hardware, warnings)?,
            gres: text(&["Gres"]),
            gres_conf: text(&["GresConf"]),
            features: text(&["Feature", "Features"]),
        })
    }
}

impl NodeLine {
    pub fn hostnames(&self) -> &HostList {
        if self.hostnames.is_empty() { &self.names } else { &self.hostnames }
    }

    pub fn addresses(&self) -> &HostList {
        if self.addresses.is_empty() { self.hostnames() } else { &self.addresses }
    }

    pub fn node(&self, nth: usize, default_port: u16, common: &SlurmdParameters) -> Option<Node> {
        let own_or_only = |list: &HostList| list.get(nth).or_else(|| list.get(0));
        Some(Node {
            name: self.names.get(nth)?,
            hostname: own_or_only(self.hostnames())?,
            address: own_or_only(self.addresses())?,
            broadcast_address: own_or_only(&self.broadcast_addresses),
            port: self.ports.get(nth).or(self.ports.first()).copied().unwrap_or(default_port),
            hardware: self.shared.hardware,
            specialization: self.shared.specialization.clone(),
            gres: self.shared.gres.clone(),
            gres_conf: self.shared.gres_conf.clone(),
            features: self.shared.features.clone(),
            parameters: common.with(&self.shared.parameters),
            own_parameters: self.shared.own_parameters.clone(),
            kind: self.shared.kind,
            location: self.location.clone(),
        })
    }
}

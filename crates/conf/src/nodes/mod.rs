//! The nodes of the cluster. A line stays one record, however many nodes it names.

mod flags;
mod hardware;
mod line;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use hardware::{Hardware, Specialization};
use line::NodeLine;
pub(crate) use line::NodeLines;

use crate::config::SlurmdParameters;
use crate::diagnostic::{Error, Location};
use crate::syntax::Setting;

/// One node, with `NodeName=DEFAULT` and Slurm's rules applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    /// `NodeHostname`, else the name.
    pub hostname: String,
    /// `NodeAddr`, else the host name. A name or an IP address.
    pub address: String,
    /// `BcastAddr`: where files from sbcast are relayed to instead.
    pub broadcast_address: Option<String>,
    /// `Port`, else `SlurmdPort`.
    pub port: u16,
    pub hardware: Hardware,
    pub specialization: Specialization,
    pub gres: Option<String>,
    /// `GresConf`: gres.conf's settings, written on the node's line.
    pub gres_conf: Option<String>,
    pub features: Option<String>,
    /// `SlurmdParameters` together with the line's own `Parameters`.
    pub parameters: SlurmdParameters,
    /// `Parameters`, as written.
    pub own_parameters: Option<String>,
    pub kind: NodeKind,
    /// The `NodeName` line.
    pub location: Location,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    Fixed,
    /// `State=CLOUD`: it may have another address each time that it is powered up.
    Cloud,
    /// `State=FUTURE`: any machine that runs `slurmd -F` may become it.
    Future,
    /// It is in no file, but described by `slurmd -Z`.
    Dynamic,
}

#[derive(Clone, Debug)]
pub struct NodeTable {
    lines: Vec<NodeLine>,
    /// As the last `NodeName=DEFAULT` left them.
    defaults: Vec<Setting>,
    /// The hash of each name with the node's index, sorted. Names themselves are not stored.
    index: Vec<(u64, usize)>,
    default_port: u16,
    parameters: SlurmdParameters,
}

impl NodeTable {
    fn new(
        lines: Vec<NodeLine>,
        defaults: Vec<Setting>,
        default_port: u16,
        parameters: SlurmdParameters,
    ) -> Result<Self, Error> {
        let names = lines.iter().flat_map(|line| line.names.iter());
        let mut index: Vec<_> = names.map(|name| name_hash(&name)).zip(0..).collect();
        index.sort_unstable();
        index.shrink_to_fit();
        let table = Self { lines, defaults, index, default_port, parameters };
        table.reject_duplicates()?;
        Ok(table)
    }

    fn reject_duplicates(&self) -> Result<(), Error> {
        let suspects = self.index.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        for pair in suspects {
            if let (Some(first), Some(second)) = (self.get(pair[0].1), self.get(pair[1].1))
                && first.name == second.name
            {
                let message = format!("node {} is also defined at {}", first.name, first.location);
                return Err(second.location.error(message));
            }
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// In the order of the file.
    pub fn iter(&self) -> impl Iterator<Item = Node> + '_ {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    pub fn by_name(&self, name: &str) -> Option<Node> {
        let hash = name_hash(name);
        let start = self.index.partition_point(|&(other, _)| other < hash);
        let candidates = self.index.iter().skip(start).take_while(|&&(other, _)| other == hash);
        candidates.filter_map(|&(_, index)| self.get(index)).find(|node| node.name == name)
    }

    /// The node that a slurmd without `-N` is, given its host's names: the short one, the full
    /// one, then any aliases. The first that is a `NodeHostname` decides; failing that a node on
    /// `localhost`, and last a `NodeAddr` among the names.
    pub fn by_host(&self, host_names: &[impl AsRef<str>]) -> Option<Node> {
        let names = || host_names.iter().map(AsRef::as_ref);
        let find = |list: fn(&NodeLine) -> &crate::HostList, name: &str| {
            self.lines.iter().find_map(|line| Some(line.first + list(line).position(name)?))
        };
        let index = names().chain(["localhost"]).find_map(|name| find(NodeLine::hostnames, name));
        self.get(index.or_else(|| names().find_map(|name| find(NodeLine::addresses, name)))?)
    }

    fn get(&self, index: usize) -> Option<Node> {
        let after = self.lines.partition_point(|line| line.first <= index);
        let line = self.lines.get(after.checked_sub(1)?)?;
        line.node(index - line.first, self.default_port, &self.parameters)
    }
}

fn name_hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

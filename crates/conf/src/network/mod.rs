//! The shape of the cluster's network, from topology.conf or topology.yaml. A node needs it for its
//! own address in that network, and to forward messages along the switches.

mod conf_file;
mod switches;
mod yaml;

use std::path::Path;

use self::switches::Switches;
pub use self::switches::{Branch, SwitchRoute};
use crate::diagnostic::{Error, Warning};
use crate::hostlist::HostList;
use crate::reader::is_absent;
use crate::settings::Settings;

/// Both files' descriptions, since the release decides which of them counts.
#[derive(Clone, Debug, Default)]
pub struct Networks {
    from_conf: Network,
    /// The cluster's default among those of topology.yaml.
    from_yaml: Option<Network>,
}

#[derive(Clone, Debug, Default)]
pub struct Network(Shape);

#[derive(Clone, Debug, Default)]
enum Shape {
    #[default]
    Flat,
    Tree(Switches),
    Groups(Vec<Group>),
}

/// A block, a ring, or a region of a torus.
#[derive(Clone, Debug)]
struct Group {
    name: String,
    nodes: HostList,
    kind: GroupKind,
}

#[derive(Clone, Copy, Debug)]
enum GroupKind {
    Block,
    Ring,
    /// Nodes fill `size` from `anchor`, first along x. No size is zero.
    Torus {
        anchor: [usize; 3],
        size: [usize; 3],
    },
}

/// `SLURM_TOPOLOGY_ADDR` and `SLURM_TOPOLOGY_ADDR_PATTERN`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkAddress {
    pub address: String,
    pub pattern: String,
}

impl Networks {
    pub(crate) fn read(
        settings: &Settings,
        slurm_conf: &Path,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Error> {
        let routes = settings.has("TopologyParam", "RouteTree")
            || ["topology", "tree"].iter().any(|name| settings.has("RoutePlugin", name));
        let present = |name| Some(slurm_conf.with_file_name(name)).filter(|path| !is_absent(path));
        let ignored = |error: Error| error.into_warning("the file is ignored");
        let mut networks = Self::default();
        match present("topology.yaml").map(|path| yaml::read(&path, routes, warnings)) {
            Some(Ok(shape)) => networks.from_yaml = Some(Network(shape)),
            Some(Err(error)) if error.is_unreadable() => return Err(error),
            // A controller that reads the file would not run with it, so this cluster's is older.
            Some(Err(error)) => warnings.push(ignored(error)),
            None => {}
        }
        let Some(plugin) = settings.get("TopologyPlugin") else { return Ok(networks) };
        // The other plugins only steer the controller's choice of nodes.
        let Some(record) = conf_file::Record::of(plugin) else { return Ok(networks) };
        match present("topology.conf") {
            Some(path) => match conf_file::read(&path, record, routes, settings, warnings) {
                Ok(shape) => networks.from_conf.0 = shape,
                // It is left over from before topology.yaml, or the controller would refuse it.
                Err(error) if networks.from_yaml.is_some() && !error.is_unreadable() => {
                    warnings.push(ignored(error))
                }
                Err(error) => return Err(error),
            },
            None if networks.from_yaml.is_some() => {}
            None => warnings
                .push(plugin.warning("there is no topology.conf; taking the network as flat")),
        }
        Ok(networks)
    }

    pub fn in_force(&self, yaml_counts: bool) -> &Network {
        self.from_yaml.as_ref().filter(|_| yaml_counts).unwrap_or(&self.from_conf)
    }
}

impl Network {
    pub fn address(&self, node: &str) -> NetworkAddress {
        let above = match &self.0 {
            Shape::Flat => Vec::new(),
            Shape::Tree(switches) => switches.above(node).map(|names| (names, "switch")).collect(),
            Shape::Groups(groups) => {
                groups.iter().find_map(|group| group.place(node)).into_iter().collect()
            }
        };
        let (mut names, mut kinds): (Vec<_>, Vec<_>) = above.into_iter().unzip();
        names.push(node.to_owned());
        kinds.push("node");
        NetworkAddress { address: names.join("."), pattern: kinds.join(".") }
    }

    /// `None` where `TreeWidth` alone divides the nodes.
    pub fn route(&self, nodes: &[String]) -> Option<SwitchRoute<'_>> {
        match &self.0 {
            Shape::Tree(switches) => switches.route(nodes),
            _ => None,
        }
    }
}

impl Group {
    fn place(&self, node: &str) -> Option<(String, &'static str)> {
        let (name, index) = (&self.name, self.nodes.position(node)?);
        Some(match self.kind {
            GroupKind::Block => (name.clone(), "block"),
            GroupKind::Ring => (format!("{name}:{index}"), "ring:position"),
            GroupKind::Torus { anchor: [x, y, z], size: [width, height, _] } => {
                let row = index / width;
                let (x, y, z) = (x + index % width, y + row % height, z + row / height);
                (format!("{name}:{x}:{y}:{z}"), "torus:x:y:z")
            }
        })
    }
}

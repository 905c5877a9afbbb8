//! Which CPU figures a node registers and uses, given its hardware and its `NodeName` line.

use std::fmt;

use slurmd_conf::{Config, Node, NodeKind, SelectType, SlurmdParameters};
use slurmd_release::Release;

use crate::Topology;

/// A node's CPUs as Slurm counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub cpus: u16,
    pub boards: u16,
    /// Over all boards.
    pub sockets: u16,
    pub cores_per_socket: u16,
    pub threads_per_core: u16,
}

impl Geometry {
    /// What the node's `NodeName` line says.
    pub(crate) fn configured(node: &Node) -> Self {
        let line = node.hardware;
        Self {
            cpus: line.cpus,
            boards: line.boards,
            sockets: line.sockets,
            cores_per_socket: line.cores_per_socket,
            threads_per_core: line.threads_per_core,
        }
    }

    pub fn sockets_per_board(&self) -> u16 {
        self.sockets / self.boards.max(1)
    }

    fn cores(&self) -> u32 {
        u32::from(self.sockets) * u32::from(self.cores_per_socket)
    }

    /// The shape that a `NodeName` line gets when it gives only `CPUs`.
    pub(crate) fn is_flat(&self) -> bool {
        self.sockets == self.cpus && self.cores_per_socket == 1 && self.threads_per_core == 1
    }
}

impl Topology {
    /// What `scontrol show slurmd` calls actual. A line that gives only the right `CPUs` replaces it.
    pub fn actual(&self, release: Release) -> Geometry {
        let Self { detected, registered, .. } = *self;
        let is_flattened = registered.is_flat() && registered.cpus == detected.cpus;
        if release.keeps_flat_geometry && is_flattened {
            Geometry { boards: detected.boards, ..registered }
        } else {
            detected
        }
    }
}

/// The part of the machine that is counted as one socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SocketKind {
    #[default]
    Package,
    L3Cache,
    NumaNode,
}

/// How to count the hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counting {
    pub socket: SocketKind,
    /// Whether the efficiency cores of a hybrid processor count.
    pub efficiency_cores: bool,
}

impl Counting {
    pub fn new(parameters: &SlurmdParameters, release: Release) -> Self {
        let socket = if parameters.l3cache_as_socket {
            SocketKind::L3Cache
        } else if parameters.numa_node_as_socket {
            SocketKind::NumaNode
        } else {
            SocketKind::Package
        };
        Self {
            socket,
            efficiency_cores: parameters.allow_ecores || !release.hides_efficiency_cores,
        }
    }
}

/// Why the figures in use are not those of both the hardware and the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GeometryWarning {
    /// The controller will mark the node invalid.
    TooFewCpus { configured: u16, detected: u16 },
    /// The same cores, divided otherwise. The hardware's division is used.
    SocketBoundaries { configured: Geometry, detected: Geometry },
    /// The configured figures are used all the same; `intended` under `config_overrides`.
    Differs { used: Geometry, detected: Geometry, intended: bool },
    /// Follows one of the others, where the line counts sockets in this way.
    OtherSockets(SocketKind),
}

impl GeometryWarning {
    /// Whether an administrator should act on it; the others are for information.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::TooFewCpus { .. } | Self::Differs { intended: false, .. })
    }
}

impl fmt::Display for GeometryWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFewCpus { configured, detected } => write!(
                f,
                "The NodeName line has CPUs={configured} but the hardware has {detected}, so the controller \
                 will refuse this node; `slurmd -C` prints the right line"
            ),
            Self::SocketBoundaries { configured, detected } => write!(
                f,
                "Node reconfigured socket/core boundaries SocketsPerBoard={}:{}(hw) CoresPerSocket={}:{}(hw)",
                configured.sockets_per_board(),
                detected.sockets_per_board(),
                configured.cores_per_socket,
                detected.cores_per_socket
            ),
            Self::OtherSockets(kind) => {
                f.write_str("The NodeName line's sockets would match ")?;
                f.write_str(match kind {
                    SocketKind::Package => "without l3cache_as_socket and numa_node_as_socket",
                    SocketKind::L3Cache => "with SlurmdParameters=l3cache_as_socket",
                    SocketKind::NumaNode => "with SlurmdParameters=numa_node_as_socket",
                })
            }
            Self::Differs { used, detected, .. } => {
                f.write_str("Node configuration differs from hardware:")?;
                [
                    ("CPUs", used.cpus, detected.cpus),
                    ("Boards", used.boards, detected.boards),
                    ("SocketsPerBoard", used.sockets_per_board(), detected.sockets_per_board()),
                    ("CoresPerSocket", used.cores_per_socket, detected.cores_per_socket),
                    ("ThreadsPerCore", used.threads_per_core, detected.threads_per_core),
                ]
                .iter()
                .try_for_each(|(name, used, detected)| write!(f, " {name}={used}:{detected}(hw)"))
            }
        }
    }
}

/// The figures to register and use. Memory and disk have no such rule: the detected ones are registered.
pub fn choose_geometry(
    detected: Geometry,
    node: &Node,
    config: &Config,
    release: Release,
) -> (Geometry, Vec<GeometryWarning>) {
    let configured = Geometry::configured(node);
    let overrides = node.parameters.config_overrides
        || release.trusts_dynamic_line && node.kind == NodeKind::Dynamic;
    if release.keeps_flat_geometry && configured.is_flat() && configured.cpus == detected.cpus {
        return (configured, Vec::new());
    }
    if !overrides && detected.cpus < configured.cpus {
        let warning =
            GeometryWarning::TooFewCpus { configured: configured.cpus, detected: detected.cpus };
        return (detected, vec![warning]);
    }
    let mut used = configured;
    let mut warnings = Vec::new();
    if release.follows_socket_boundaries
        && (release.select_type(config) != SelectType::Linear || config.gang_scheduling)
        && !overrides
        && detected.sockets != configured.sockets
        && detected.cores() == configured.cores()
    {
        used.sockets = detected.sockets;
        used.cores_per_socket = detected.cores_per_socket;
        warnings.push(GeometryWarning::SocketBoundaries { configured, detected });
    }
    // CPUs may count cores or sockets in place of threads.
    let cpus_fit = [detected.cpus.into(), detected.cores(), detected.sockets.into()]
        .contains(&u32::from(used.cpus));
    if !cpus_fit || (Geometry { cpus: detected.cpus, boards: detected.boards, ..used }) != detected
    {
        warnings.push(GeometryWarning::Differs { used, detected, intended: overrides });
    }
    (used, warnings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, release};

    const HARDWARE: Geometry = shape(32, 2, 8, 2);

    const fn shape(cpus: u16, sockets: u16, cores: u16, threads: u16) -> Geometry {
        Geometry { cpus, boards: 1, sockets, cores_per_socket: cores, threads_per_core: threads }
    }

    fn choose(line: Geometry, setting: &str, name: &str) -> (Geometry, Vec<GeometryWarning>) {
        let config = config(&format!(
            "{setting}\nNodeName=x CPUs={} Sockets={} CoresPerSocket={} ThreadsPerCore={}",
            line.cpus, line.sockets, line.cores_per_socket, line.threads_per_core
        ));
        choose_geometry(HARDWARE, &config.nodes.by_name("x").unwrap(), &config, release(name))
    }

    #[test]
    fn a_line_that_counts_threads_or_cores_is_used_in_silence() {
        for line in [HARDWARE, shape(16, 2, 8, 2)] {
            assert_eq!(choose(line, "", "24.11"), (line, vec![]));
        }
    }

    #[test]
    fn missing_cpus_are_reported_unless_overridden() {
        let line = shape(64, 2, 16, 2);
        let warning = GeometryWarning::TooFewCpus { configured: 64, detected: 32 };
        assert_eq!(choose(line, "", "24.11"), (HARDWARE, vec![warning]));
        assert!(warning.is_fault());

        let (used, warnings) = choose(line, "SlurmdParameters=config_overrides", "24.11");
        assert_eq!(used, line);
        assert!(!warnings[0].is_fault());
        assert_eq!(
            warnings[0].to_string(),
            "Node configuration differs from hardware: CPUs=64:32(hw) Boards=1:1(hw) \
             SocketsPerBoard=2:2(hw) CoresPerSocket=16:8(hw) ThreadsPerCore=2:2(hw)"
        );
    }

    #[test]
    fn socket_boundaries_follow_the_hardware_until_25_05() {
        let line = shape(32, 4, 4, 2);
        let note = GeometryWarning::SocketBoundaries { configured: line, detected: HARDWARE };
        assert_eq!(choose(line, "", "25.05"), (HARDWARE, vec![note]));
        assert_eq!(choose(line, "", "25.11").0, line);
        assert_eq!(choose(line, "SelectType=select/linear", "25.05").0, line);
        let gang = "SelectType=select/linear\nPreemptMode=SUSPEND,GANG";
        assert_eq!(choose(line, gang, "25.05").0, HARDWARE);
    }

    #[test]
    fn a_line_with_only_cpus_is_no_fault_from_23_11() {
        let line = shape(32, 32, 1, 1);
        assert_eq!(choose(line, "", "23.11"), (line, vec![]));
        assert!(choose(line, "", "23.02").1[0].is_fault());
    }

    #[test]
    fn parameters_choose_the_counting() {
        let counting = |parameters: &str, name| {
            let config = config(&format!("SlurmdParameters={parameters}"));
            Counting::new(&config.slurmd_parameters, release(name))
        };
        let by_cache = Counting { socket: SocketKind::L3Cache, efficiency_cores: false };
        assert_eq!(counting("l3cache_as_socket", "24.11"), by_cache);
        assert!(counting("allow_ecores", "24.11").efficiency_cores);
        assert!(counting("numa_node_as_socket", "22.05").efficiency_cores);
    }
}

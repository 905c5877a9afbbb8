//! Which node this slurmd is: one of slurm.conf, or one that its command line describes.

pub mod future;

use std::path::{Path, PathBuf};

use slurmd_conf::{Config, Node, NodeKind, Warning};
use slurmd_placement::Counting;
use slurmd_release::Release;
use slurmd_wire::{DynamicKind, Registration, Version};

use crate::base::cli::Cli;
use crate::base::{Fatal, OrFatal};
use crate::config::Setup;
use crate::config::hardware::{self, Vitals};

/// Any of these in `--conf` replaces all that was detected of the CPUs.
const CPU_KEYS: [&str; 7] =
    ["CPUs", "Procs", "Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore"];

pub struct OwnNode {
    pub node: Node,
    /// Under `-Z`, its `NodeName` line without the name.
    pub keys: Option<String>,
    pub spool_dir: PathBuf,
}

impl OwnNode {
    /// Blocks, on files. `listed` finds a node that is not dynamic.
    pub fn find(
        cli: &Cli,
        config: &Config,
        directory: &Path,
        warnings: &mut Vec<Warning>,
        listed: impl FnOnce() -> Result<Node, Fatal>,
    ) -> Result<Self, Fatal> {
        let (mut keys, mut spool_dir) = (None, None);
        let mut node = if cli.dynamic {
            let keys = keys.insert(completed_keys(cli, config)?);
            on_this_host(config.nodes.dynamic(&given_name(cli), keys, warnings)?)
        } else if cli.future.is_some() {
            spool_dir = future::stock_spool(cli, config, directory);
            on_this_host(future::node(cli, config, directory)?)
        } else {
            listed()?
        };
        if let Some(list) = &cli.parameters {
            node.add_parameters(list, warnings)?;
        }
        let is_heeded = |word| node.kind == NodeKind::Cloud && is_key(word, "Topology");
        if !cli.dynamic && cli.conf.iter().any(|keys| !keys.split_whitespace().all(is_heeded)) {
            let message = "without -Z, only a cloud node's Topology counts in --conf".into();
            warnings.push(Warning { location: node.location.clone(), message });
        }
        let spool_dir = spool_dir
            .unwrap_or_else(|| directory.join(config.spool_dir.expand(&node.name, &node.hostname)));
        Ok(Self { node, keys, spool_dir })
    }
}

/// The name that a dynamic node comes with.
pub fn given_name(cli: &Cli) -> String {
    let full_hostname = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into();
    cli.node.clone().unwrap_or_else(full_hostname)
}

fn on_this_host(mut node: Node) -> Node {
    let hostname = hardware::short_hostname();
    if node.address == node.name {
        node.address.clone_from(&hostname);
    }
    Node { hostname, ..node }
}

fn is_key(word: &str, key: &str) -> bool {
    word.split_once('=').is_some_and(|(written, _)| written.eq_ignore_ascii_case(key))
}

/// `--conf`, after the hardware that it leaves out.
fn completed_keys(cli: &Cli, config: &Config) -> Result<String, Fatal> {
    let given = cli.conf.as_deref().filter(|_| cli.dynamic).unwrap_or_default();
    let has = |key| given.split_whitespace().any(|word| is_key(word, key));
    let mut keys = Vec::new();
    if !CPU_KEYS.into_iter().any(has) {
        // The line's own `Parameters` may change how CPUs are counted.
        let mut draft = config.nodes.dynamic(&given_name(cli), given, &mut Vec::new())?;
        if let Some(list) = &cli.parameters {
            draft.add_parameters(list, &mut Vec::new())?;
        }
        let counting = Counting::new(&draft.parameters, Release::new(Version::NEWEST));
        let cpus =
            hardware::geometry(Path::new("/"), counting).or_fatal("cannot count the CPUs")?;
        keys.push(hardware::cpu_keys(cpus));
    }
    if !has("RealMemory") {
        keys.push(format!("RealMemory={}", Vitals::now().real_memory_mb));
    }
    keys.push(given.to_owned());
    Ok(keys.join(" "))
}

/// Adds what makes the controller create a `-Z` node. `gres` replaces the line's.
pub fn introduce(setup: &Setup, gres: Option<&str>, plain: Registration) -> Registration {
    let Some(keys) = &setup.dynamic_keys else { return plain };
    let mut words: Vec<_> = keys.split(' ').map(String::from).collect();
    if let Some(gres) = gres {
        words.retain(|word| !is_key(word, "Gres"));
        // At the end it would become the value of a key that has none.
        words.insert(0, format!("Gres={gres}"));
    }
    let line = format!("NodeName={} {}", setup.node.name, words.join(" "));
    Registration { dynamic_kind: DynamicKind::Normal, dynamic_conf: Some(line.into()), ..plain }
}

/// Why the controller will not find this dynamic node where it listens.
pub fn unreachable(setup: &Setup, release: Release) -> Option<String> {
    let (port, expected) = (setup.node.port, setup.config.slurmd_port);
    (setup.dynamic_keys.is_some() && !release.dynamic_nodes_have_ports && port != expected).then(|| {
        format!(
            "Slurm {} calls a dynamic node on SlurmdPort={expected}, so Port={port} cannot work",
            release.version
        )
    })
}

//! One reading of the configuration, checked and resolved for this node. A reconfigure makes a new
//! one and swaps it in whole.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};
use slurmd_auth::Suite;
use slurmd_conf::{CgroupConf, Config, HashPlugin, Helpers, JobContainer, Loaded, Severity};
use slurmd_launch::Host;
use slurmd_link::{AuthSettings, ControllerSettings, Settings};
use slurmd_placement::Topology;
use slurmd_release::Release;
use slurmd_rpc::ServerSettings;
use slurmd_wire::Version;
use tracing::{error, warn};

use crate::authentication::Authentication;
use crate::cli::Cli;
use crate::dynamic::OwnNode;
use crate::logging::Debugging;
use crate::resources::Resources;
use crate::{Fatal, OrFatal, hardware, logging};

/// Well above a launch with Slurm's largest usual script, environment and host lists.
const LONGEST_REQUEST: u32 = 128 << 20;

pub struct Setup {
    pub config: Config,
    pub node: slurmd_conf::Node,
    pub authentication: Authentication,
    pub helpers: Helpers,
    pub cgroup_conf: CgroupConf,
    pub mpi_conf: slurmd_conf::MpiConf,
    pub container: Option<JobContainer>,
    pub hostname: String,
    /// Under `-Z`, the node's line without its name.
    pub dynamic_keys: Option<String>,
    pub debugging: Debugging,
    pub spool_dir: PathBuf,
    pub pid_file: PathBuf,
    pub log_file: Option<PathBuf>,
    pub pinned: Option<Version>,
    pub warnings: Vec<String>,
    pub slurm_uid: u32,
    pub slurmd_uid: u32,
    pub resources: Resources,
}

impl Setup {
    /// Blocks, on files and on name services. Relative paths start from `folder`.
    pub fn load(cli: &Cli, folder: &Path, path: &Path) -> Result<Self, Fatal> {
        let Loaded { config, mut warnings } = Config::load(path)?;
        let hostname = hardware::short_hostname();
        let listed = || find_node(&config, cli.node.as_deref(), &hostname);
        let OwnNode { mut node, keys: dynamic_keys, spool_dir } =
            OwnNode::find(cli, &config, folder, &mut warnings, listed)?;

        let (refusals, lacking): (Vec<_>, Vec<_>) = config
            .unsupported()
            .into_iter()
            .partition(|finding| finding.severity == Severity::Refuse);
        // A check names them itself, and goes on.
        if !refusals.is_empty() && !cli.check {
            return Err(Fatal(
                refusals.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
            ));
        }
        let pinned = node
            .parameters
            .protocol
            .as_ref()
            .map(|pin| pin.value.parse().or_fatal(&pin.location))
            .transpose()?;
        let slurmd_uid = user_id(&config, "SlurmdUser", &config.slurmd_user)?;
        if Uid::effective().as_raw() != slurmd_uid && !cli.check {
            let (place, user) = (config.location("SlurmdUser"), &config.slurmd_user);
            return Err(Fatal(format!(
                "{place}: SlurmdUser is {user}, but slurmd runs as uid {}",
                Uid::effective()
            )));
        }
        let slurm_uid = user_id(&config, "SlurmUser", &config.slurm_user)?;
        let authentication =
            Authentication::load(&config).map_err(|cause| Fatal(cause.to_string()))?;
        let (cgroup_conf, more) = CgroupConf::load(&config)?;
        warnings.extend(more);
        let (mpi_conf, more) = slurmd_conf::MpiConf::load(&config)?;
        warnings.extend(more);
        let container = JobContainer::load(&config, &node.name, &node.hostname, &mut warnings)?;
        let helpers = Helpers::load(&config, &node.name, &mut warnings)?;
        let resources = Resources::load(&config, &mut node, &cgroup_conf)?;
        let place = |pattern: &slurmd_conf::PathPattern| {
            folder.join(pattern.expand(&node.name, &node.hostname))
        };
        Ok(Self {
            spool_dir,
            dynamic_keys,
            debugging: Debugging::new(&config),
            pid_file: place(&config.pid_file),
            log_file: cli
                .log_file
                .as_ref()
                .map(|path| folder.join(path))
                .or(config.log_file.as_ref().map(place)),
            slurm_uid,
            warnings: warnings
                .iter()
                .map(ToString::to_string)
                .chain(lacking.iter().map(ToString::to_string))
                .chain(authentication.doubts(slurm_uid))
                .collect(),
            authentication,
            resources,
            cgroup_conf,
            mpi_conf,
            container,
            helpers,
            config,
            node,
            hostname,
            pinned,
            slurmd_uid,
        })
    }

    pub fn log_warnings(&self) {
        self.warnings.iter().for_each(|warning| warn!("{warning}"));
    }

    pub fn topology(&self, release: Release) -> &Topology {
        self.resources.topology(release)
    }

    /// Blocks until it has succeeded once for the release.
    pub fn gres(&self, release: Release) -> Result<&slurmd_gres::Found, slurmd_gres::Error> {
        self.resources.gres(&self.config, &self.node, release)
    }

    pub fn tmp_disk_mb(&self) -> u32 {
        let folder = self.config.tmp_disk_path(&self.node);
        hardware::tmp_disk_mb(&folder).inspect_err(|cause| error!("{cause}")).unwrap_or_default()
    }

    pub fn host(&self, release: Release) -> Host<'_> {
        Host {
            config: &self.config,
            release,
            node: &self.node.name,
            hostname: &self.hostname,
            cpus: self.topology(release).registered.cpus,
            pack_nodes: self
                .config
                .select_parameters
                .as_ref()
                .is_some_and(|parameters| parameters.pack_nodes),
        }
    }

    /// The controllers' addresses and protocol are for the caller to fill in.
    pub fn stepd_settings(&self, cli: &Cli) -> Settings {
        let config = &self.config;
        let suite = if config.hash_plugin == HashPlugin::Sha3 { Suite::Sha3 } else { Suite::K12 };
        Settings {
            node: self.node.name.clone(),
            hostname: self.hostname.clone(),
            spool_dir: self.spool_dir.clone().into(),
            controller: ControllerSettings {
                hosts: Vec::new(),
                ports: config.controllers.ports.clone().into_inner(),
                protocol: self.pinned.map(Version::to_wire),
                pinned: self.pinned.is_some(),
                message_timeout: config.message_timeout,
                connect_timeout: config.tcp_timeout,
            },
            auth: AuthSettings {
                slurm_uid: self.slurm_uid,
                slurmd_uid: self.slurmd_uid,
                hash_suite: suite.id(),
                munge_socket: crate::authentication::munge_socket(&config.auth_info).into(),
                token_ttl: config.auth_info.ttl,
                sack_sockets: self.authentication.sack_sockets(config),
            },
            log: logging::for_stepds(cli, self),
            format_stderr: config.format_stderr.then_some(()),
        }
    }

    pub fn auth_settings(&self, cli: &Cli) -> slurmd_auth::Settings {
        slurmd_auth::Settings {
            backend: self.authentication.messages.clone(),
            credential_backend: Some(self.authentication.credentials.clone()),
            block_zero_hash: self.config.communication.block_zero_hash,
            cred_expire: self.config.auth_info.cred_expire,
            shared_host: cli.node.is_some(),
            ..slurmd_bridge::auth_settings(&self.stepd_settings(cli))
        }
    }

    pub fn server_settings(&self, release: Release) -> ServerSettings {
        let timeouts = slurmd_rpc::Timeouts {
            connect: self.config.tcp_timeout,
            message: self.config.message_timeout,
        };
        ServerSettings {
            timeouts,
            tree_width: release.tree_width(&self.config),
            max_frame_len: LONGEST_REQUEST,
        }
    }

    /// Blocks on the name service under `NoInAddrAny`.
    pub fn listen_address(&self) -> Result<SocketAddr, Fatal> {
        let communication = &self.config.communication;
        let ip = if communication.no_in_addr_any {
            let found = (self.node.address.as_str(), 0).to_socket_addrs().into_iter().flatten();
            let own = self.usable(found).into_iter().next();
            own.ok_or_else(|| {
                Fatal(format!("NoInAddrAny is set, but {} has no address", self.node.address))
            })?
        } else if communication.ipv6 {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        Ok(SocketAddr::new(ip, self.node.port))
    }

    pub fn controller_names(&self) -> Vec<&String> {
        let controllers = &self.config.controllers;
        match &controllers.floating_address {
            Some(shared) => vec![shared],
            None => controllers.hosts.iter().map(|host| &host.address).collect(),
        }
    }

    /// The addresses of a host, in the families that the cluster uses.
    pub async fn look_up(&self, host: &str) -> Vec<IpAddr> {
        let found =
            tokio::time::timeout(self.config.message_timeout, tokio::net::lookup_host((host, 0)))
                .await;
        self.usable(found.into_iter().flatten().flatten())
    }

    fn usable(&self, found: impl Iterator<Item = SocketAddr>) -> Vec<IpAddr> {
        let communication = &self.config.communication;
        found
            .map(|address| address.ip())
            .filter(|ip| if ip.is_ipv4() { communication.ipv4 } else { communication.ipv6 })
            .collect()
    }
}

pub fn find_node(
    config: &Config,
    name: Option<&str>,
    hostname: &str,
) -> Result<slurmd_conf::Node, Fatal> {
    let path = config.path.display();
    match name {
        Some(name) => config
            .nodes
            .by_name(name)
            .ok_or_else(|| Fatal(format!("{path} has no NodeName={name}"))),
        None => {
            let full_name = nix::unistd::gethostname().unwrap_or_default();
            let node = config.nodes.by_host(&[hostname, &full_name.to_string_lossy()]);
            node.ok_or_else(|| {
                Fatal(format!("{path} has no node for the host {hostname}; name one with -N"))
            })
        }
    }
}

fn user_id(config: &Config, key: &str, user: &str) -> Result<u32, Fatal> {
    let named = User::from_name(user).ok().flatten().map(|entry| entry.uid.as_raw());
    named
        .or(user.parse().ok())
        .ok_or_else(|| Fatal(format!("{}: {key}={user}: no such user", config.location(key))))
}

//! Where the configuration comes from: a file, or the controller.

#![expect(clippy::disallowed_methods, reason = "these paths are looked at only at the start")]

pub mod cache;
mod server;
mod servers;
mod srv;

use std::cell::RefCell;
use std::env;
use std::path::{Path, PathBuf};

use slurmd_conf::{AuthInfo, Config};
use slurmd_rpc::ControllerAddress;

pub use self::cache::FOLDER_NAME as CACHE_FOLDER;
use self::server::Server;
pub use self::servers::Servers;
use crate::base::cli::Cli;
use crate::base::handover::CONF_CACHE;
use crate::base::{Fatal, OrFatal};

/// Where Debian and the RPMs keep it, then SchedMD's default for a build from source.
pub const DEFAULT_CONFIGS: [&str; 2] = ["/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf"];

pub enum Source {
    File(PathBuf),
    Controller {
        servers: Servers,
        /// From `--authinfo`.
        auth: AuthInfo,
        /// Those that the configuration in use came from.
        fetched_from: RefCell<Vec<ControllerAddress>>,
    },
}

impl Source {
    pub fn choose(cli: &Cli, folder: &Path) -> Result<Self, Fatal> {
        let named = cli.config.clone().or_else(|| env::var_os("SLURM_CONF").map(Into::into));
        let local = named
            .or_else(|| DEFAULT_CONFIGS.into_iter().map(PathBuf::from).find(|path| path.exists()));
        if let Some(path) =
            local.filter(|_| cli.conf_server.is_none() && env::var_os(CONF_CACHE).is_none())
        {
            return Ok(Self::File(folder.join(path)));
        }
        let servers = match env::var("SLURM_CONF_SERVER").ok().or(cli.conf_server.clone()) {
            Some(list) => Servers::Listed(Server::parse_list(&list).map_err(Fatal::new)?),
            None => Servers::Published,
        };
        let text =
            cli.authinfo.as_ref().map(|options| format!("AuthInfo={options}")).unwrap_or_default();
        let loaded =
            Config::parse(format!("ClusterName=none\nSlurmctldHost=none\n{text}"), "/--authinfo");
        let auth = loaded.or_fatal("bad value")?.config.auth_info;
        Ok(Self::Controller { servers, auth, fetched_from: RefCell::default() })
    }

    pub fn is_controller(&self) -> bool {
        matches!(self, Self::Controller { .. })
    }

    /// The slurm.conf that can be had without asking anyone.
    pub fn at_hand(&self) -> Option<PathBuf> {
        match self {
            Self::File(path) => Some(path.clone()),
            Self::Controller { .. } => cache::existing(env::var_os(CONF_CACHE).map(Into::into)),
        }
    }
}

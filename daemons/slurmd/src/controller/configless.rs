//! Getting the configuration from the controller, and following the controller when it moves.

mod cache;
mod server;
mod servers;
mod srv;

use std::cell::RefCell;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slurmd_auth::Authenticator;
use slurmd_conf::{AuthInfo, Config};
use slurmd_rpc::{Answer, Backoff, Controller, ControllerAddress, Timeouts, VersionChoice};
use slurmd_wire::{ConfigFiles, ConfigRequest, ConfigRequestFlags, Message};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

pub use self::cache::FOLDER_NAME as CACHE_FOLDER;
use self::server::Server;
use self::servers::Servers;
use crate::cli::Cli;
use crate::controller::diagnosis;
use crate::node::Node;
use crate::startup::CONF_CACHE;
use crate::status::{Awaited, waits};
use crate::{Fatal, OrFatal, authentication, hardware};

/// Where Debian and the RPMs keep it, then SchedMD's default for a build from source.
pub const DEFAULT_CONFIGS: [&str; 2] = ["/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf"];
/// How long a start waits for a fresh configuration when there is an old one to run on.
const PATIENCE_WITH_CACHE: Duration = Duration::from_secs(3);
const RETRIES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(8));

/// Where the configuration comes from.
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
            Some(list) => Servers::Listed(Server::parse_list(&list).map_err(Fatal)?),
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

/// Returns the path of slurm.conf. If there is none, it calls `waiting` and waits until there is.
pub async fn first_config(source: &Source, cli: &Cli, waiting: impl FnOnce()) -> PathBuf {
    let at_hand = source.at_hand();
    let Source::Controller { servers, auth, fetched_from } = source else {
        return at_hand.unwrap_or_default();
    };
    let attempt = async || -> Result<PathBuf, String> {
        let (addresses, _) = servers.find().await?;
        let files = fetch(auth, &addresses).await?;
        let hostname = hardware::short_hostname();
        let folder = cache::folder(&files, cli.node.as_deref().unwrap_or(&hostname), &hostname)?;
        let path = cache::fill(&folder, &files)?;
        fetched_from.replace(addresses);
        Ok(path)
    };
    if let Some(cached) = at_hand {
        return timeout(PATIENCE_WITH_CACHE, attempt())
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or(cached);
    }
    let (mut waiting, mut pauses, mut last_cause) =
        (Some(waiting), Backoff::new(RETRIES.0, RETRIES.1), String::new());
    loop {
        let outcome = attempt().await;
        if let Some(waiting) = waiting.take_if(|_| outcome.is_err()) {
            waiting();
        }
        match outcome {
            Ok(path) => {
                waits::end(Awaited::Configuration);
                return path;
            }
            Err(cause) if cause == last_cause => {}
            Err(cause) => {
                error!(
                    "no {}, so waiting for a configuration from the controller: {cause}",
                    DEFAULT_CONFIGS[0]
                );
                waits::begin(Awaited::Configuration, format!("a configuration: {cause}"));
                last_cause = cause;
            }
        }
        sleep(pauses.next_delay()).await;
    }
}

/// Puts the controller's files in `folder` and nowhere else. Returns the path of slurm.conf.
pub async fn copy_to(source: &Source, folder: &Path) -> Result<PathBuf, String> {
    match source {
        Source::File(path) => Ok(path.clone()),
        Source::Controller { servers, auth, .. } => {
            cache::write(folder, &fetch(auth, &servers.find().await?.0).await?)
        }
    }
}

/// Only the configuration says which `AuthType` the controller wants, so each that may be is tried.
async fn fetch(info: &AuthInfo, addresses: &[ControllerAddress]) -> Result<ConfigFiles, String> {
    let mut causes = Vec::new();
    for backend in authentication::without_config(info) {
        let outcome = match backend {
            Ok(backend) => {
                let settings = slurmd_auth::Settings { backend, ..Default::default() };
                fetch_with(settings, addresses).await
            }
            Err(cause) => Err(cause.to_string()),
        };
        match outcome {
            Ok(files) => return Ok(files),
            Err(cause) => causes.push(cause),
        }
    }
    causes.dedup();
    Err(causes.join("; "))
}

async fn fetch_with(
    settings: slurmd_auth::Settings,
    addresses: &[ControllerAddress],
) -> Result<ConfigFiles, String> {
    let auth = Authenticator::new(settings.clone());
    let controller =
        Controller::new(auth, addresses.to_vec(), Timeouts::default(), VersionChoice::Unknown);
    let request =
        Message::ConfigRequest(ConfigRequest { flags: ConfigRequestFlags::SLURMD, port: 0 });
    match controller.call(&request).await {
        Ok(Answer::Reply(Message::ConfigResponse(files))) => Ok(files),
        Ok(Answer::Reply(Message::ReturnCode(code))) => Err(code.to_string()),
        Ok(other) => Err(format!("the controller answered {other:?}")),
        Err(cause) => Err(diagnosis::explain(&cause, settings, addresses.to_vec()).await),
    }
}

/// Looks again when the answer expires or the controller is missing, and reconfigures if it has changed.
pub async fn follow_controller(node: &'static Node) {
    let Source::Controller { servers, auth, fetched_from } = &node.source else { return };
    let mut pauses = Backoff::new(RETRIES.0, RETRIES.1);
    loop {
        let looked = async {
            let (addresses, life) = servers.find().await?;
            if !same_servers(&addresses, &fetched_from.borrow()) {
                let files = fetch(auth, &addresses).await?;
                let names: Vec<_> = addresses.iter().map(|server| server.name.as_str()).collect();
                info!("fetched the configuration from {}", names.join(","));
                take(node, &files)?;
                fetched_from.replace(addresses);
            }
            Ok::<_, String>(life)
        };
        let pause = match looked.await {
            Ok(life) => {
                pauses.reset();
                life
            }
            Err(cause) => {
                node.complaints.error(format_args!("keeping the configuration in use: {cause}"));
                pauses.next_delay()
            }
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = node.uplink.missing.notified() => {}
        }
    }
}

/// Weights shuffle the order from one answer to the next.
fn same_servers(found: &[ControllerAddress], known: &[ControllerAddress]) -> bool {
    found.len() == known.len() && found.iter().all(|server| known.contains(server))
}

/// A node with a file of its own only reads that again.
pub fn take_pushed(node: &Node, files: &ConfigFiles) {
    if !node.source.is_controller() {
        node.reconfigure_asked.notify_one();
    } else if let Err(cause) = take(node, files) {
        error!("the controller's new configuration is not taken up: {cause}");
    }
}

fn take(node: &Node, files: &ConfigFiles) -> Result<(), String> {
    cache::fill(&node.setup().config.path.with_file_name(""), files)?;
    node.reconfigure_asked.notify_one();
    Ok(())
}

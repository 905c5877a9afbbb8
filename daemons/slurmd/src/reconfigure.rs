//! Taking up a new configuration, and a new binary. Whatever fails, the old one stays in force.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{env, io};

use nix::fcntl::{FcntlArg::F_SETFD, FdFlag, fcntl};
use slurmd_wire::Version;
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use crate::facilities::Facilities;
use crate::node::Node;
use crate::programs::{Stamp, output};
use crate::setup::Setup;
use crate::startup::{
    self, BOOT_TIME, CONF_CACHE, HANDED_OVER, HANDOVER_VARIABLES, LISTENER, TRIAL, TRIAL_PASSED,
};
use crate::status::{Awaited, waits};
use crate::{Fatal, OrFatal, controller, logging, resources};

/// Where this slurmd came from, and what was there then.
#[derive(Clone)]
pub struct OwnBinary {
    pub path: PathBuf,
    running: Stamp,
}

pub struct Prepared {
    next: Result<Next, Fatal>,
    /// Another slurmd of ours has passed its trial, with the configuration as it is now.
    successor: bool,
}

struct Next {
    setup: Arc<Setup>,
    address: SocketAddr,
    facilities: Facilities,
}

impl OwnBinary {
    pub fn find() -> io::Result<Self> {
        let called_as = env::args_os()
            .next()
            .map(PathBuf::from)
            .filter(|path| path.is_absolute() && path.exists());
        let path = called_as.map_or_else(env::current_exe, Ok)?;
        Ok(Self { path, running: Stamp::of(Path::new("/proc/self/exe"))? })
    }

    /// Whether the file is still the one that runs.
    pub fn is_current(&self) -> bool {
        Stamp::of(&self.path).is_ok_and(|stamp| stamp == self.running)
    }

    fn command(&self, node: &Node) -> Command {
        let mut command = Command::new(&self.path);
        command.args(env::args_os().skip(1));
        if node.start_folder.is_dir() {
            command.current_dir(&node.start_folder);
        }
        for name in HANDOVER_VARIABLES {
            command.env_remove(name);
        }
        if node.source.is_controller() {
            command.env(CONF_CACHE, node.setup().config.path.with_file_name(""));
        }
        command
    }

    async fn has_fit_successor(&self, node: &Node) -> io::Result<bool> {
        let stamp = Stamp::of(&self.path)?;
        if stamp == self.running {
            return Ok(false);
        }
        // Any other slurmd would take the real arguments for a real start.
        let version = output(Command::new(&self.path).arg("-V").stderr(Stdio::null())).await?;
        if !version.starts_with("slurmd-rs ") {
            return Err(io::Error::other(
                "it is not slurmd-rs; stop this slurmd to start that one",
            ));
        }
        let verdict = output(self.command(node).env(TRIAL, "1")).await?;
        if verdict != TRIAL_PASSED || Stamp::of(&self.path)? != stamp {
            return Err(io::Error::other(format!("its trial start failed: {verdict}")));
        }
        info!("moving to {version}");
        Ok(true)
    }

    /// Becomes the new slurmd, with the same pid and listening socket. Returns only if that fails.
    pub fn execute(&self, node: &Node, listener: &TcpListener) -> io::Error {
        let mut command = self.command(node);
        command.env(HANDED_OVER, "1").env(LISTENER, listener.as_raw_fd().to_string());
        command.envs(
            node.rebooted
                .get()
                .filter(|_| node.cli.rebooted)
                .map(|time| (BOOT_TIME, time.to_string())),
        );
        node.sack.hand_over(&mut command);
        // Until it has its handlers, a second reload would kill it.
        let mask = nix::sys::signal::SigSet::from_iter([
            nix::sys::signal::SIGHUP,
            nix::sys::signal::SIGUSR1,
            nix::sys::signal::SIGUSR2,
        ]);
        let _ = (mask.thread_block(), fcntl(listener, F_SETFD(FdFlag::empty())));
        slurmd_log::flush();
        let error = command.exec();
        let _ = (mask.thread_unblock(), fcntl(listener, F_SETFD(FdFlag::FD_CLOEXEC)));
        error
    }
}

/// The slow half, which changes nothing and runs while requests are served.
pub async fn prepare(node: &'static Node, binary: OwnBinary) -> Prepared {
    let (cli, folder, path) =
        (node.cli.clone(), node.start_folder.clone(), node.setup().config.path.clone());
    let loading = spawn_blocking(move || {
        let setup = Setup::load(&cli, &folder, &path)?;
        setup.listen_address().map(|address| (setup, address))
    });
    let setup = loading.await.or_fatal("cannot read the configuration").and_then(|loaded| loaded);
    let next = match setup {
        // A successor may understand the file, but would fail at the rest just the same.
        Err(unread) => Err(unread),
        // Under its new name, the node starts over.
        Ok((setup, _)) if node.cli.future.is_some() && setup.node.name != node.name() => {
            return Prepared { next: Err(Fatal("the node was renamed".into())), successor: true };
        }
        Ok((setup, address)) => match furnish(node, Arc::new(setup), address).await {
            Ok(next) => Ok(next),
            unfit => return Prepared { next: unfit, successor: false },
        },
    };
    let successor = binary.has_fit_successor(node).await.unwrap_or_else(|cause| {
        warn!("not moving to the new {}: {cause}", binary.path.display());
        false
    });
    Prepared { next, successor }
}

async fn furnish(node: &Node, setup: Arc<Setup>, address: SocketAddr) -> Result<Next, Fatal> {
    stays_put(&node.setup(), &setup)?;
    resources::discover(&setup, node.release(Version::NEWEST)).await?;
    Ok(Next { facilities: Facilities::prepare(&setup, &node.stepd).await?, setup, address })
}

/// Running steps are found by these two.
fn stays_put(old: &Setup, new: &Setup) -> Result<(), Fatal> {
    if (&old.node.name, &old.spool_dir) == (&new.node.name, &new.spool_dir) {
        return Ok(());
    }
    Err(Fatal(format!(
        "{}: the node's name and SlurmdSpoolDir change only with a restart",
        new.config.path.display()
    )))
}

/// Swaps the configuration in, or says that the successor should be executed.
pub fn apply(node: &'static Node, prepared: Prepared, listener: &mut TcpListener) -> bool {
    if !prepared.successor
        && let Err(cause) = prepared.next.and_then(|next| swap(node, next, listener))
    {
        error!("the new configuration is refused, and the old one stays in force: {cause}");
        waits::begin(
            Awaited::Configuration,
            format!("a sound configuration; the old one stays: {cause}"),
        );
    }
    prepared.successor
}

fn swap(node: &'static Node, next: Next, listener: &mut TcpListener) -> Result<(), Fatal> {
    let Next { setup, address, facilities } = next;
    facilities.confine_slurmd(&setup, node.release(Version::NEWEST), Some(&node.setup()));
    node.sack.open(node, &setup, None)?;
    if listener.local_addr().is_ok_and(|bound| bound.port() != address.port()) {
        *listener = startup::listen(None, address)?;
    }
    logging::configure(&node.cli, &setup, false).unwrap_or_else(|cause| error!("{cause}"));
    setup.log_warnings();
    node.sack.close_unwanted(&setup);
    node.auth.reconfigure(setup.auth_settings(&node.cli));
    let mut settings = setup.stepd_settings(&node.cli);
    let old_pin = node.setup.replace(setup).pinned;
    node.facilities.replace(facilities.into()).plugins.retire();
    node.settings.send_modify(|old| {
        settings.controller.hosts = std::mem::take(&mut old.controller.hosts);
        settings.controller.protocol = settings.controller.protocol.or(old.controller.protocol);
        *old = settings;
    });
    controller::reconfigured(node, old_pin);
    waits::end(Awaited::Configuration);
    info!("reconfigured");
    Ok(())
}

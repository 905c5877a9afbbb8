//! From a command line to a node that is ready to serve.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, process};

use slurmd_auth::Authenticator;
use slurmd_link::Spool;
use slurmd_rpc::Client;
use slurmd_sys::pid_file::PidFile;
use slurmd_sys::{daemon, limits, processes, unix_time};
use slurmd_wire::Version;
use tokio::net::TcpSocket;
use tokio::sync::{Notify, watch};
use tokio::task::LocalSet;
use tracing::{info, warn};

use crate::cli::Cli;
use crate::configless::{self, Source};
use crate::controller::Uplink;
use crate::dynamic::future;
use crate::facilities::{self, Facilities};
use crate::lifetime::{self, Signals};
use crate::node::Node;
use crate::programs::Program;
use crate::reconfigure::OwnBinary;
use crate::resources;
use crate::sack::Sack;
use crate::setup::Setup;
use crate::{Fatal, OrFatal, logging, recovery, systemd};

// Stock slurmd hands over to the next through these, and so do we.
pub const HANDED_OVER: &str = "SLURMD_RECONF";
pub const LISTENER: &str = "SLURMD_RECONF_LISTEN_FD";
pub const SACK: &str = "SACK_RECONFIG_FD";
pub const BOOT_TIME: &str = "SLURMD_BOOT_TIME";
const PREDECESSOR: &str = "SLURMD_RECONF_PARENT_FD";
pub const CONF_CACHE: &str = "SLURMD_RECONF_CONF_CACHE";
pub const HANDOVER_VARIABLES: [&str; 6] =
    [HANDED_OVER, LISTENER, SACK, BOOT_TIME, CONF_CACHE, PREDECESSOR];

/// Set for a trial start, which disturbs nothing and prints [`TRIAL_PASSED`] or what is wrong.
pub const TRIAL: &str = "SLURMD_RS_TRIAL";
pub const TRIAL_PASSED: &str = "fit to take over";

/// The connections that the kernel holds until slurmd takes them.
pub const BACKLOG: u32 = 4096;

pub fn run(cli: Cli) -> Result<(), Fatal> {
    let start_folder = start_folder();
    let binary = OwnBinary::find().or_fatal("cannot find slurmd's own file")?;
    let stepd = cli.stepd_path(&start_folder, &binary.path);
    let source = Source::choose(&cli, &start_folder)?;
    if env::var_os(TRIAL).is_some() {
        let trial = block_on(async {
            Setup::load(&cli, &start_folder, &source.at_hand().unwrap_or_default())?;
            Program::open(stepd).await
        });
        println!("{}", trial.map_or_else(|error| error.0, |_| TRIAL_PASSED.into()));
        return Ok(());
    }
    if cli.print_gres {
        return block_on(async {
            let path = configless::first_config(&source, &cli, || {}).await;
            resources::describe(&Setup::load(&cli, &start_folder, &path)?)
        });
    }
    let handed_over = env::var_os(HANDED_OVER).is_some();
    let [listener, sack, predecessor] = {
        let mut inherited = daemon::inherited_descriptors();
        [LISTENER, SACK, PREDECESSOR].map(|variable| named_descriptor(&mut inherited, variable))
    };
    let mut starter = (cli.detaches() && !handed_over)
        .then(daemon::detach)
        .transpose()
        .or_fatal("cannot detach")?;

    block_on(async {
        tokio::task::spawn_local(systemd::feed_watchdog());
        let mut desk = crate::status::Desk::open(&cli, &binary).await;
        let mut waiting = || {
            // Neither a shell nor systemd is kept waiting for the outside world.
            let _ = starter.take().map(daemon::Starter::release);
            logging::without_config(&cli);
            systemd::ready();
        };
        let path = configless::first_config(&source, &cli, &mut waiting).await;
        let setup = Setup::load(&cli, &start_folder, &path)?;
        let setup = Arc::new(future::settle(&cli, &start_folder, setup, waiting).await?);
        let address = setup.listen_address()?;
        logging::configure(&cli, &setup, true).unwrap_or_else(|cause| tracing::error!("{cause}"));
        info!("slurmd-rs {} started as node {}", env!("CARGO_PKG_VERSION"), setup.node.name);
        setup.log_warnings();
        let spool = open_spool(&setup)
            .or_fatal(format_args!("cannot use SlurmdSpoolDir {}", setup.spool_dir.display()))?;
        tune_process(&cli, &setup, handed_over);
        let signals = Signals::listen().or_fatal("cannot listen for signals")?;
        let stepd = Program::open(stepd).await?;
        let facilities = Facilities::prepare(&setup, &stepd).await?;
        // A stock slurmd that hands over exits once it knows our pid, and carries on if we fail first.
        if let Some(pipe) = predecessor {
            File::from(pipe)
                .write_all(&process::id().to_ne_bytes())
                .or_fatal("cannot tell the old slurmd to go")?;
        }
        let pid_file = displace(&setup.pid_file, handed_over).inspect_err(|cause| {
            warn!("cannot use the pid file {}: {cause}", setup.pid_file.display())
        });
        let listener = listen(listener.map(TcpListener::from), address)?;
        let node = assemble(cli, start_folder, source, (setup, facilities), spool, stepd);
        node.sack.open(node, &node.setup(), sack)?;
        recovery::recover(node, !handed_over).await?;
        node.facilities().confine_slurmd(&node.setup(), node.release(Version::NEWEST), None);
        facilities::sweep(node).await;
        desk.serve(node).await;
        if let Ok(Err(cause)) = pid_file.as_ref().map(PidFile::write_own_pid) {
            warn!("cannot write the pid file: {cause}");
        }
        if let Some(starter) = starter {
            starter.release().or_fatal("cannot let go of the terminal")?;
        }
        let _ = logging::configure(&node.cli, &node.setup(), false);
        systemd::ready();
        let pid_path = node.setup().pid_file.clone();
        lifetime::serve(node, listener, signals, binary).await;
        drop(desk);
        let _ = fs::remove_file(pid_path);
        info!("Slurmd shutdown completing");
        // Dropping the runtime would wait for any name look-up that hangs.
        process::exit(0)
    })
}

/// Where relative paths start from.
pub fn start_folder() -> PathBuf {
    env::current_dir().unwrap_or_else(|_| "/".into())
}

pub fn block_on<T>(task: impl Future<Output = Result<T, Fatal>>) -> Result<T, Fatal> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(64).thread_keep_alive(Duration::from_secs(2));
    LocalSet::new().block_on(&builder.build().or_fatal("cannot start the runtime")?, task)
}

fn named_descriptor(inherited: &mut BTreeMap<RawFd, OwnedFd>, variable: &str) -> Option<OwnedFd> {
    inherited.remove(&env::var(variable).ok()?.parse().ok()?)
}

fn open_spool(setup: &Setup) -> io::Result<Spool> {
    fs::create_dir_all(&setup.spool_dir)?;
    let _ = fs::set_permissions(&setup.spool_dir, Permissions::from_mode(0o755));
    Spool::open(&setup.spool_dir, &setup.node.name)
}

/// Tasks and scripts inherit most of this.
fn tune_process(cli: &Cli, setup: &Setup, handed_over: bool) {
    let check = |what: &str, result: io::Result<()>| {
        result.unwrap_or_else(|cause| warn!("cannot {what}: {cause}"))
    };
    for name in ["CPU", "CORE", "NOFILE"] {
        check("raise a resource limit", limits::maximise(name));
    }
    if nix::unistd::Uid::effective().is_root() && !handed_over {
        check("drop supplementary groups", nix::unistd::setgroups(&[]).map_err(Into::into));
    }
    if let Some(nice) = cli.nice {
        check(
            "set the nice value",
            rustix::process::setpriority_process(None, nice).map_err(Into::into),
        );
    }
    if let Some(score) = env::var("SLURMD_OOM_ADJ").ok().and_then(|score| score.parse().ok()) {
        check("apply SLURMD_OOM_ADJ", slurmd_sys::child::set_oom_score(score));
    }
    if cli.lock_memory {
        check("lock slurmd's memory", daemon::lock_memory());
    }
    if cli.change_folder || !cli.foreground {
        let log_folder =
            setup.log_file.as_deref().and_then(Path::parent).unwrap_or(&setup.spool_dir);
        check(
            "change folder",
            env::set_current_dir(log_folder).or_else(|_| env::set_current_dir(&setup.spool_dir)),
        );
    }
}

/// The limit of which those who connect get their shares.
pub fn most_descriptors() -> usize {
    limits::get("NOFILE").map_or(1024, |limit| limit.soft.try_into().unwrap_or(usize::MAX))
}

/// Waits until no other slurmd holds the pid file, ending it unless it is already on its way out.
fn displace(path: &Path, handed_over: bool) -> io::Result<PidFile> {
    let file = PidFile::open(path)?;
    let Some(old) = file.holder()? else { return file.lock().map(|()| file) };
    if !handed_over {
        info!("killing old slurmd[{old}]");
        processes::signal(old, nix::libc::SIGTERM)?;
    }
    file.lock()?;
    // It removes the file as it goes.
    drop(file);
    displace(path, handed_over)
}

pub fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).map(|()| socket)
}

/// Keeps an inherited socket that has the right port, so that no connection is refused meanwhile.
pub fn listen(
    inherited: Option<TcpListener>,
    address: SocketAddr,
) -> Result<tokio::net::TcpListener, Fatal> {
    let kept = inherited
        .filter(|listener| listener.local_addr().is_ok_and(|bound| bound.port() == address.port()));
    let open = || match kept {
        Some(listener) => listener
            .set_nonblocking(true)
            .and_then(|()| tokio::net::TcpListener::from_std(listener)),
        None => bind(address)?.listen(BACKLOG),
    };
    open().or_fatal(format_args!("cannot listen on {address}"))
}

/// It lasts as long as the process.
fn assemble(
    cli: Cli,
    start_folder: PathBuf,
    source: Source,
    (setup, facilities): (Arc<Setup>, Facilities),
    spool: Spool,
    stepd: Program,
) -> &'static Node {
    let auth = Authenticator::new(setup.auth_settings(&cli));
    let settings = setup.stepd_settings(&cli);
    let inherited_boot = env::var(BOOT_TIME).ok().and_then(|time| time.parse().ok());
    Box::leak(Box::new(Node {
        start_folder,
        started: unix_time(),
        rebooted: Cell::new(cli.rebooted.then(|| inherited_boot.unwrap_or_else(unix_time))),
        source,
        features: RefCell::default(),
        setup: RefCell::new(setup),
        facilities: RefCell::new(facilities.into()),
        record: RefCell::default(),
        spool,
        sack: Sack::new(auth.clone()),
        client: Client::new(auth.clone()),
        uplink: Uplink::new(auth.clone(), &settings.controller),
        settings: watch::Sender::new(settings),
        auth,
        stepd,
        broadcasts: Default::default(),
        jobs: RefCell::default(),
        timelines: RefCell::default(),
        totals: Default::default(),
        job_news: watch::Sender::new(()),
        leaving: watch::Sender::new(false),
        reconfigure_asked: Notify::new(),
        reboot_asked: Notify::new(),
        shutdown_asked: Notify::new(),
        complaints: Default::default(),
        cli,
    }))
}

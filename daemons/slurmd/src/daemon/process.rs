//! slurmd as a process: its limits, its pid file and its port.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::{env, io};

use slurmd_sys::pid_file::PidFile;
use slurmd_sys::{daemon, limits, processes};
use tracing::{info, warn};

use crate::base::binary::SlurmdBinary;
use crate::base::blocking::{self, BRIEF, Subject};
use crate::base::cli::Cli;
use crate::base::{Fatal, OrFatal, runtime};
use crate::config::Setup;

/// The connections that the kernel holds until slurmd takes them.
pub const BACKLOG: u32 = 4096;

/// For before any file is read: the call waits for every thread, also one that a mount holds.
pub fn drop_groups() {
    if nix::unistd::Uid::effective().is_root()
        && let Err(cause) = nix::unistd::setgroups(&[])
    {
        warn!("cannot drop supplementary groups: {}", io::Error::from(cause));
    }
}

/// Tasks and scripts inherit most of this.
pub async fn tune(cli: &Cli, setup: &Setup) {
    let check = |what: &str, result: io::Result<()>| {
        result.unwrap_or_else(|cause| warn!("cannot {what}: {cause}"))
    };
    for name in ["CPU", "CORE", "NOFILE"] {
        check("raise a resource limit", limits::maximise(name));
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
    } else if SlurmdBinary::is_remote() {
        check("keep slurmd's code in memory", daemon::lock_code());
    }
    if cli.change_directory || !cli.foreground {
        let spool = setup.spool_dir.clone();
        let directory =
            setup.log_file.as_deref().and_then(Path::parent).unwrap_or(&spool).to_owned();
        let subject = Subject::Path(directory.clone());
        let change =
            move || env::set_current_dir(directory).or_else(|_| env::set_current_dir(spool));
        let changed = blocking::run(subject, BRIEF, change).await;
        check("change the directory", changed.unwrap_or_else(|hung| Err(hung.into())));
    }
}

/// Waits until no other slurmd holds the pid file, ending it unless it is already on its way out.
pub fn displace(path: &Path, handed_over: bool) -> io::Result<PidFile> {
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
        None => runtime::bind(address)?.listen(BACKLOG),
    };
    open().or_fatal(format_args!("cannot listen on {address}"))
}

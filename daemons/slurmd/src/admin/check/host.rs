//! What slurmd needs of its host: its slurmstepd, its port, its limits and its directories.

use std::fs::File;
use std::net::UdpSocket;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access};
use slurmd_sys::error_text;
use slurmd_sys::limits::{self, UNLIMITED};

use super::report::Report;
use super::report::Subject::{Daemon, Network, Spool};
use crate::base::binary::{StepdBinary, running_slurmd};
use crate::base::cli::Cli;
use crate::config::Setup;

/// Slurm lets one batch script have 4 MiB.
const LITTLE_ROOM_MIB: u64 = 64;

/// Returns the slurmstepd that steps would run under.
pub async fn daemons(
    cli: &Cli,
    directory: &Path,
    setup: &Setup,
    report: &mut Report,
) -> Option<StepdBinary> {
    let running = running_slurmd(&setup.pid_file, setup.node.port);
    match running {
        Some(pid) => {
            report.ok(Daemon, format!("a slurmd is running, as pid {pid}"));
            locked_memory(pid, report);
        }
        None => report.ok(Daemon, "no slurmd is running"),
    }
    network(setup, running.is_some(), report).await;
    let path = cli.stepd_path(directory, &std::env::current_exe().unwrap_or_default());
    let advice = "Install slurmd and slurmstepd together, or name the latter with -d.";
    StepdBinary::open(path, None)
        .await
        .map_err(|cause| report.problem(Daemon, cause).advise(advice))
        .ok()
}

/// Jobs can have no more than slurmd's hard limit.
fn locked_memory(slurmd: u32, report: &mut Report) {
    let Some(most) = limits::of(slurmd, "MEMLOCK").ok().map(|limit| limit.hard) else { return };
    if most == UNLIMITED {
        return;
    }
    let text = format!("that slurmd lets jobs lock at most {} KiB of memory", most >> 10);
    if Path::new("/dev/infiniband").exists() {
        let advice = "MPI over RDMA needs more. Start slurmd with LimitMEMLOCK=infinity.";
        report.warning(Daemon, text).advise(advice);
    } else {
        report.ok(Daemon, text);
    }
}

async fn network(setup: &Setup, is_running: bool, report: &mut Report) {
    let address = match setup.listen_address().await {
        Ok(address) => address,
        Err(cause) => return report.problem(Network, cause).advise("Correct NodeAddr, or DNS."),
    };
    // It never listens, so a slurmd that starts just now is not kept out.
    if !is_running && let Err(cause) = crate::base::runtime::bind(address) {
        let text = format!("slurmd cannot listen on {address}: {}", error_text(&cause));
        report.problem(Network, text).advise("End what has the port, or change SlurmdPort.");
    }
    let (name, port) = (&setup.node.address, address.port());
    let found = setup.look_up(name).await;
    let is_local = |ip: &&std::net::IpAddr| UdpSocket::bind((**ip, 0)).is_ok();
    let doubt = match (found.iter().find(is_local), found.first()) {
        (Some(_), _) => {
            return report
                .otherwise_ok(Network, format!("{name} is this machine; the port is {port}"));
        }
        (None, Some(ip)) => {
            format!("the node's address {name} is {ip}, which this machine does not have")
        }
        (None, None) => format!("the node's address {name} does not resolve here"),
    };
    report.warning(Network, doubt).advise("See that NodeAddr leads here from the other hosts.");
}

pub fn directories(setup: &Setup, report: &mut Report) {
    spool(setup, report);
    for (key, file) in
        [("SlurmdLogFile", setup.log_file.as_ref()), ("SlurmdPidFile", Some(&setup.pid_file))]
    {
        let Some(file) = file else { continue };
        let target = if file.exists() { file } else { file.parent().unwrap_or(file) };
        if let Err(cause) = access(target, AccessFlags::W_OK) {
            let text = format!(
                "{key} {} cannot be written: {}",
                file.display(),
                error_text(&cause.into())
            );
            report.warning(Daemon, text).advise("Make its directory, or change the path.");
        }
    }
    if let Some(mounts) = &setup.job_container {
        let base = &mounts.base_path;
        let fault = match mounts.auto_base_path || base.exists() {
            _ if base.is_relative() => Some("it is not an absolute path".into()),
            true => home_of(base).err(),
            false => Some("it does not exist".into()),
        };
        if let Some(fault) = fault {
            let text = format!("BasePath {} cannot be used: {fault}", base.display());
            report
                .problem(Spool, text)
                .advise("Make it on a writable file system, or set AutoBasePath=true.");
        }
        for relative in mounts.dirs.iter().filter(|dir| dir.is_relative()) {
            let text = format!("{} in Dirs is not an absolute path", relative.display());
            report.problem(Spool, text).advise("Correct it. The first job would drain the node.");
        }
    }
}

fn spool(setup: &Setup, report: &mut Report) {
    const MOVE: &str = "Change that, or put SlurmdSpoolDir elsewhere on a local file system.";
    let spool = &setup.spool_dir;
    let name = spool.display();
    let home = match home_of(spool) {
        Ok(home) => home,
        Err(fault) => {
            return report.problem(Spool, format!("{name} cannot be used: {fault}")).advise(MOVE);
        }
    };
    // Each user runs their batch script from here. slurmd sets the mode of the spool itself.
    let is_closed =
        |directory: &&Path| directory.metadata().is_ok_and(|found| found.mode() & 0o011 == 0);
    if let Some(closed) =
        spool.ancestors().skip(1).find(is_closed).filter(|_| setup.slurmd_uid == 0)
    {
        let text = format!("users cannot enter {}, so no batch script can run", closed.display());
        report.problem(Spool, text).advise(MOVE);
    }
    if File::open(home).is_ok_and(|directory| !slurmd_sys::mounts::is_local(&directory)) {
        let text =
            format!("{name} is on a network file system, so slurmd hangs whenever that does");
        report.warning(Spool, text).advise(MOVE);
    }
    let Ok(volume) = statvfs(home) else { return };
    if volume.flags().contains(FsFlags::ST_NOEXEC) {
        report
            .problem(Spool, format!("{name} is mounted noexec, so no batch script can run"))
            .advise(MOVE);
    }
    let room = volume.blocks_free().saturating_mul(volume.fragment_size()) >> 20;
    if volume.blocks() > 0 && volume.blocks_free() == 0
        || volume.files() > 0 && volume.files_free() == 0
    {
        report
            .problem(Spool, format!("{name} is full"))
            .advise("Make room. A launch would drain the node.");
    } else if volume.blocks() > 0 && room < LITTLE_ROOM_MIB {
        report.warning(Spool, format!("{name} has only {room} MiB free")).advise("Make room.");
    }
    let state = if home == spool { "is writable" } else { "can be made" };
    report.otherwise_ok(Spool, format!("{name} {state}, with {room} MiB free"));
    for record in slurmd_link::Spool::damaged_records(spool, &setup.node.name) {
        let text = format!("{} was found damaged, and set aside", record.display());
        report
            .warning(Spool, text)
            .advise("slurmd's log has the cause. Delete the file when you have looked.");
    }
}

/// The directory itself or, where slurmd would have to make it, the nearest above it that exists.
fn home_of(directory: &Path) -> Result<&Path, String> {
    let home =
        directory.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(directory);
    if !home.is_dir() {
        return Err(format!("{} is not a directory", home.display()));
    }
    access(home, AccessFlags::W_OK).map(|()| home).map_err(|cause| error_text(&cause.into()))
}

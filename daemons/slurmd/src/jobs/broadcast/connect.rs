//! Getting a process that writes one file: the job's user, inside the job's mounts.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use slurmd_broadcast::parent;
use slurmd_broadcast::protocol::{Assignment, GREETING, frame};
use slurmd_link::{Role, Serial, User};
use slurmd_wire::ReturnCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::{Failure, io_failure};
use crate::base::binary::StepdBinary;
use crate::base::programs;
use crate::jobs::Jobs;

/// A socket to a new writer, which has greeted. Without a `job`, it has the node's own mounts.
pub async fn connect(jobs: &Jobs, job: Option<u32>, user: &User) -> Result<UnixStream, Failure> {
    let namespace = job.and_then(|job| jobs.namespace(job, user));
    let assignment = Assignment {
        uid: user.uid,
        gid: user.gid,
        groups: user.groups.clone(),
        namespace: namespace.map(|namespace| (namespace.base, namespace.job)),
    };
    let greeted = async |mut socket: UnixStream| {
        let mut greeting = [0; GREETING.len()];
        socket.write_all(&frame(&assignment).ok()?).await.ok()?;
        socket.read_exact(&mut greeting).await.ok()?;
        (greeting == GREETING).then_some(socket)
    };
    for step in hosts(jobs, job) {
        if let Ok(socket) = UnixStream::connect(jobs.store.spool.broadcast_socket(step)).await
            && let Some(socket) = greeted(socket).await
        {
            return Ok(socket);
        }
    }
    jobs.stepd.refresh().await;
    // Before a downgrade's restart, the installed slurmstepd may be too old for this.
    for command in [StepdBinary::command, StepdBinary::first_command] {
        let socket = start(command(jobs.stepd), job.unwrap_or(0))
            .map_err(|cause| io_failure("cannot start a process to write it", &cause))?;
        if let Some(socket) = greeted(socket).await {
            return Ok(socket);
        }
    }
    let cause = "slurmstepd has started no writer; is it of the same release as slurmd?";
    Err(Failure::new(ReturnCode::NOT_SUPPORTED, cause))
}

/// The steps whose PAM session and plugins the writer should inherit, if they have any: the one that
/// usually runs sbcast, and else the one that stands for the job.
fn hosts(jobs: &Jobs, job: Option<u32>) -> Vec<Serial> {
    let jobs = jobs.table();
    let Some(job) = job.and_then(|job| jobs.get(job)) else { return Vec::new() };
    let batch = job.steps().filter(|(_, step)| step.role == Role::Batch).map(|(serial, _)| serial);
    batch.chain(job.extern_step()).collect()
}

fn start(mut slurmstepd: Command, job: u32) -> io::Result<UnixStream> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    slurmstepd.arg0(parent::title(job)).env_clear().current_dir("/").process_group(0);
    programs::start(slurmstepd.stdin(OwnedFd::from(theirs)).stderr(Stdio::null()))?;
    UnixStream::from_std(ours)
}

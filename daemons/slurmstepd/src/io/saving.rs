//! Saving the output that a stopped srun has not taken when its step is killed.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use slurmd_sys::child::Child;
use tokio::time::timeout;
use tracing::{error, warn};

use super::connection::runs;
use crate::lifecycle::LAST_CALL;
use crate::process::{Duty, Place, start_helper};
use crate::step::Step;
use crate::task::become_owner;
use crate::waiting::{self, Awaited};

/// For a working directory that hangs.
const PATIENCE: Duration = Duration::from_secs(10);
/// A requeued job, or an earlier one of the same number, may have left a file.
const MOST_NAMESAKES: u32 = 100;

pub async fn save_output(step: &'static Step) {
    let io = &step.io;
    // What is still in the pipes goes to the kernel, and so into the history.
    io.relay.srun.leave_to_kernel();
    let _ = timeout(LAST_CALL, io.drain_to_srun()).await;
    if io.clients.history.borrow().is_empty() {
        return;
    }
    if !io.relay.srun.has_hung_up() {
        let launch = step.launch_told_again();
        let is_slow = async { Some(runs(step, step.srun_peer()?, &launch?).await) };
        io.is_srun_slow.set(is_slow.await == Some(true));
    }
    if !io.has_srun_lost_output() && (io.is_srun_slow.get() || io.relay.srun.has_hung_up()) {
        return;
    }
    let _waiting = waiting::on(Awaited::Files, "the output that srun has not taken to be saved");
    match timeout(PATIENCE, save(step))
        .await
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
    {
        Ok(path) => {
            warn!("the output that srun has not taken is saved in {}", path.display());
            let _ = io.saved_in.set(path);
        }
        Err(cause) => {
            let directory = step.spec.program.directory.display();
            error!("the output that srun has not taken cannot be saved in {directory}: {cause}");
        }
    }
}

async fn save(step: &'static Step) -> io::Result<PathBuf> {
    let mut output = BufWriter::new(File::from(memfd_create("output", MFdFlags::MFD_CLOEXEC)?));
    step.io.clients.history.borrow().output().try_for_each(|piece| output.write_all(piece))?;
    output.rewind()?;
    let place = Place { cgroups: None, in_private_mounts: true };
    let writer = start_helper(step, (Duty::SaveOutput, place), &[output.get_ref().as_fd()]).await?;
    Ok(path(step, writer.result().await?.0))
}

fn path(step: &Step, namesakes: u32) -> PathBuf {
    let number = if namesakes == 0 { String::new() } else { format!(".{namesakes}") };
    Path::new(&step.spec.program.directory)
        .join(format!("slurm-{}-{}{number}.unread", step.id, step.stepd.node))
}

/// In the child. Returns how many names were taken. Only the user can read it, as with srun's terminal.
pub fn write_saved(child: &Child, step: &Step, output: BorrowedFd<'_>) -> io::Result<u32> {
    become_owner(child, &step.spec)?;
    for namesakes in 0..MOST_NAMESAKES {
        match File::options().write(true).create_new(true).mode(0o600).open(path(step, namesakes)) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
            file => {
                let mut file = file?;
                io::copy(&mut File::from(output.try_clone_to_owned()?), &mut file)?;
                return Ok(nix::unistd::close(file).map(|()| namesakes)?);
            }
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

//! slurmd's hold on the [`helper`] that writes one file. Its user can stop or kill it at any time.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;

use slurmd_link::{Namespace, User};
use slurmd_wire::{FileBlock, Identity, ReturnCode, Version, Wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::{Failure, helper};
use crate::programs;

const LONGEST_CAUSE: u64 = 1024;

pub struct Writer {
    socket: UnixStream,
    pid: u32,
    exit: oneshot::Receiver<u32>,
}

impl Writer {
    pub async fn start(user: &User, namespace: Option<Namespace>) -> Result<Self, Failure> {
        let start = async {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            let socket = UnixStream::from_std(ours)?;
            // This very build, whatever has been installed since.
            let mut command = programs::command("/proc/self/exe");
            command.arg0(helper::NAME).env_clear().current_dir("/").stdout(OwnedFd::from(theirs));
            if let Some(Namespace { base, job, .. }) = namespace {
                command.arg(base).arg(job.to_string());
            }
            let (child, exit) = programs::spawn(&mut command)?;
            let mut writer = Self { socket, pid: child.id(), exit };
            let (uid, gid, gids) = (user.uid, user.gid, user.groups.clone());
            writer.send(&Identity { uid, gid, gids, ..Default::default() }).await?;
            Ok(writer)
        };
        start.await.map_err(|cause| failure("cannot start a process to write it", &cause))
    }

    /// After the last block, the file is closed by the time that this returns.
    pub async fn write(&mut self, block: &FileBlock) -> Result<(), Failure> {
        let died = |cause| failure("the process that writes it has died", &cause);
        self.send(block).await.map_err(died)?;
        let errno = self.socket.read_i32().await.map_err(died)?;
        if errno == 0 {
            return Ok(());
        }
        let mut cause = Vec::new();
        let _ = (&mut self.socket).take(LONGEST_CAUSE).read_to_end(&mut cause).await;
        Err(Failure::new(ReturnCode(errno), cause.escape_ascii()))
    }

    async fn send(&mut self, value: &impl Wire) -> io::Result<()> {
        let bytes = value.to_bytes(Version::NEWEST);
        self.socket.write_u32(bytes.len().try_into().map_err(io::Error::other)?).await?;
        self.socket.write_all(&bytes).await
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // Until it is reaped, the pid is still its own.
        if self.exit.try_recv() == Err(TryRecvError::Empty) {
            let _ = slurmd_sys::processes::signal(self.pid, nix::libc::SIGKILL);
        }
    }
}

fn failure(what: &str, cause: &io::Error) -> Failure {
    let code = ReturnCode(cause.raw_os_error().unwrap_or(nix::libc::EIO));
    Failure::new(code, format!("{what}: {cause}"))
}

//! The system's D-Bus, on the daemon's own runtime.
//!
//! Left to itself, zbus starts three threads, and panics on a node that has no pid to spare.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixStream, unix};
use zbus::address::transport::{Transport, UnixSocket};
use zbus::connection::Builder;
use zbus::connection::socket::{BoxedSplit, ReadHalf, WriteHalf};
use zbus::{Address, Connection};

pub fn system_socket() -> zbus::Result<PathBuf> {
    let address = Address::system()?;
    if let Transport::Unix(unix) = address.transport()
        && let UnixSocket::File(path) = unix.path()
    {
        return Ok(path.clone());
    }
    Err(zbus::Error::Address(format!("{address} is not a socket's path")))
}

/// Calls on it get their answers only within [`drive`].
pub async fn connect(socket: &Path) -> zbus::Result<Connection> {
    let (read, write) = UnixStream::connect(socket).await?.into_split();
    let halves = BoxedSplit::new(Box::new(Half(read)), Box::new(Half(write)));
    Builder::socket(halves).internal_executor(false).build().await
}

pub async fn drive<T>(bus: &Connection, call: impl Future<Output = T>) -> T {
    let mut call = std::pin::pin!(call);
    loop {
        tokio::select! {
            answer = &mut call => return answer,
            () = bus.executor().tick() => {}
        }
    }
}

#[derive(Debug)]
struct Half<T>(T);

#[async_trait]
impl ReadHalf for Half<unix::OwnedReadHalf> {
    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        match self.0.read(buffer).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            length => Ok((length, Vec::new())),
        }
    }
}

#[async_trait]
impl WriteHalf for Half<unix::OwnedWriteHalf> {
    async fn sendmsg(&mut self, bytes: &[u8], _: &[BorrowedFd<'_>]) -> io::Result<usize> {
        self.0.write(bytes).await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.0.shutdown().await
    }
}

//! A Unix stream that wakes the process only for input.
//!
//! The runtime's own also wakes it each time that the peer has read something.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, UnixAddr};
use rustix::net::RecvFlags;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, Interest, ReadBuf};

/// Between two tries to write, when there is no descriptor left to wait with.
const PAUSE: Duration = Duration::from_millis(10);

pub struct QuietStream(AsyncFd<OwnedFd>);

impl QuietStream {
    pub fn new(stream: tokio::net::UnixStream) -> io::Result<Self> {
        watch(stream.into_std()?.into(), Interest::READABLE).map(Self)
    }

    /// Fails with `WouldBlock` if the listener's queue is full.
    pub fn connect(path: &Path) -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        socket::connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
        watch(socket, Interest::READABLE).map(Self)
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = socket::send(self.0.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL);
            match sent.map_err(io::Error::from) {
                Ok(sent) => bytes = bytes.get(sent..).unwrap_or_default(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => Box::pin(self.room()).await,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn room(&self) {
        let copy = self.0.as_fd().try_clone_to_owned();
        match copy.and_then(|copy| watch(copy, Interest::WRITABLE)) {
            Ok(copy) => drop(copy.writable().await),
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }

    /// The peer reads the end, whoever else holds the socket open.
    pub fn end_writing(&self) {
        let _ = socket::shutdown(self.0.as_raw_fd(), Shutdown::Write);
    }
}

fn watch(socket: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, and this module neither closes nor replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl AsyncRead for &QuietStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(context))?;
            // SAFETY: the kernel only writes there.
            let room = unsafe { buffer.unfilled_mut() };
            let received = ready.try_io(|socket| {
                // nix would need the buffer zeroed first.
                let ((filled, _), _) = rustix::net::recv(socket, room, RecvFlags::empty())?;
                Ok(filled.len())
            });
            let Ok(len) = received else { continue };
            let len = len?;
            // SAFETY: the kernel has written that many bytes.
            unsafe { buffer.assume_init(len) };
            buffer.advance(len);
            return Poll::Ready(Ok(()));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn more_than_the_socket_holds_arrives_whole() {
        let (left, right) = tokio::net::UnixStream::pair().unwrap();
        let [left, right] = [left, right].map(|end| QuietStream::new(end).unwrap());
        let (sent, mut received) = (Vec::from_iter((0..=250).cycle().take(4 << 20)), Vec::new());
        let writing = async { left.write_all(&sent).await.map(|()| left.end_writing()) };
        let mut reader = &right;
        tokio::try_join!(writing, reader.read_to_end(&mut received)).unwrap();
        assert!(received == sent);
    }

    #[tokio::test]
    async fn a_writer_that_waits_learns_of_the_reader_s_end() {
        let (left, right) = tokio::net::UnixStream::pair().unwrap();
        let (left, bytes) = (QuietStream::new(left).unwrap(), vec![0; 4 << 20]);
        let (written, ()) = tokio::join!(biased; left.write_all(&bytes), async { drop(right) });
        assert_eq!(written.unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
}

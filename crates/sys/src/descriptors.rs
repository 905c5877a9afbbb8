//! Descriptors that the runtime waits on, or that cross from one process to another.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A pipe, terminal or socket that is used without blocking.
pub struct Watched(AsyncFd<OwnedFd>);

impl Watched {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        // SAFETY: the descriptor is owned, and this type gives no way to close or replace it.
        Ok(Self(unsafe { AsyncFd::register(descriptor) }?))
    }

    pub(crate) async fn ready(&self) {
        let _ = self.0.readable().await;
    }

    /// Waits for input and calls `read`, again if that would have blocked.
    pub async fn read_with<T>(
        &self,
        mut read: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.0.async_io(Interest::READABLE, |descriptor| read(descriptor.as_fd())).await
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut ready = self.0.writable().await?;
            let hung_up = ready.ready().is_write_closed();
            match ready.try_io(|descriptor| Ok(rustix::io::write(descriptor, bytes)?)) {
                Ok(written) => bytes = bytes.get(written?..).unwrap_or_default(),
                // A full terminal with no reader left stays ready and never takes another byte.
                Err(_) if hung_up => return Err(io::ErrorKind::BrokenPipe.into()),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The only kind of socket pair in use: each message is one packet, and may bring a descriptor.
pub fn packet_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?)
}

/// # Safety
/// Nothing may use or drop any of them afterwards.
pub(crate) unsafe fn close(range: Range<RawFd>) {
    // SAFETY: the caller has given the descriptors up.
    let closed = || unsafe { libc::syscall(libc::SYS_close_range, range.start, range.end - 1, 0) };
    if range.is_empty() || closed() == 0 {
        return;
    }
    for fd in open_descriptors().into_iter().filter(|fd| range.contains(fd)) {
        // SAFETY: as above.
        unsafe { libc::close(fd) };
    }
}

/// The descriptors that were open at one time.
pub struct Snapshot(pub Vec<RawFd>);

impl Snapshot {
    pub fn take() -> Self {
        // SAFETY: asking for a descriptor's flags is harmless, open or not.
        let is_open = |fd: &RawFd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } >= 0;
        Self(open_descriptors().into_iter().filter(is_open).collect())
    }
}

/// Includes the listing's own descriptor, which is closed again.
pub(crate) fn open_descriptors() -> Vec<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Sends one packet, with a descriptor if there is one.
pub fn send(socket: impl AsFd, bytes: &[u8], descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let bytes = [IoSlice::new(bytes)];
    retry_on_intr(|| rustix::net::sendmsg(&socket, &bytes, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Receives one packet without waiting: its length, and the descriptor that came with it.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let received =
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((received.bytes, descriptor))
}

/// How much more the other host of a TCP socket offers to take. Zero before Linux 5.4.
pub fn send_window(socket: impl AsFd) -> usize {
    // `struct tcp_info` up to `tcpi_snd_wnd`. An older kernel fills in less.
    let mut info = [0_u32; 58];
    let mut length = libc::socklen_t::try_from(size_of_val(&info)).unwrap_or(0);
    let (socket, start) = (socket.as_fd().as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, and both buffers outlive the call.
    unsafe { libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, start, &raw mut length) };
    info[info.len() - 1] as usize
}

/// What has been written to a TCP socket, and the other host has not acknowledged.
pub fn unacknowledged(socket: impl AsFd) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the kernel writes one `int`, which outlives the call.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes.try_into().unwrap_or(0)
}

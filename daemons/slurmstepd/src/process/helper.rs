//! A child that does what can hang, or what needs the user's rights, and reports on it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::Serialize;
use serde::de::DeserializeOwned;
use slurmd_link::{decode_value, encode_value};
use slurmd_sys::WaitStatus;
use slurmd_sys::child::Child;
use slurmd_sys::children::{Children, Spawned};
use slurmd_sys::descriptors::{self, Watched};

const LONGEST_REPORT: usize = 16 << 10;

/// It is none of the step's processes, and is killed with all that it has started when this is dropped.
pub struct Helper {
    children: &'static Children,
    process: Spawned,
    socket: Watched,
}

impl Helper {
    /// A copy of the slurmstepd. It holds no descriptor but the `kept` ones, so that it keeps no
    /// socket of the step alive.
    pub fn start(
        children: &'static Children,
        kept: &[BorrowedFd<'_>],
        body: impl FnOnce(&Child, Parent<'_>),
    ) -> io::Result<Self> {
        let (ours, theirs) = descriptors::packet_pair()?;
        let process = children.spawn(|child| {
            child.keep_only(&[kept, &[theirs.as_fd()]].concat());
            body(child, Parent(theirs.as_fd()));
            0
        })?;
        Self::of(children, process, ours)
    }

    pub(super) fn of(
        children: &'static Children,
        process: Spawned,
        socket: OwnedFd,
    ) -> io::Result<Self> {
        children.set_apart(process.pid);
        let socket = Watched::new(socket).inspect_err(|_| children.dismiss(process.pid))?;
        Ok(Self { children, process, socket })
    }

    pub fn pid(&self) -> u32 {
        self.process.pid
    }

    /// What it next says by [`Parent::tell`] or [`Parent::give`]. `None` once it has ended or executed a program.
    pub async fn next<T: DeserializeOwned>(&self) -> Option<(T, Option<OwnedFd>)> {
        let mut bytes = vec![0; LONGEST_REPORT];
        let received =
            self.socket.read_with(|socket| descriptors::receive(socket, &mut bytes)).await;
        let (length, descriptor) = received.ok().filter(|(length, _)| *length > 0)?;
        Some((decode_value(&bytes[..length]).ok()?, descriptor))
    }

    /// For a helper that ends with [`Parent::report`].
    pub async fn result<T: DeserializeOwned>(mut self) -> io::Result<(T, Option<OwnedFd>)> {
        let report = self.next::<Result<T, String>>().await;
        let status = self.exit().await;
        match report {
            Some((Ok(value), descriptor)) => Ok((value, descriptor)),
            Some((Err(cause), _)) => Err(io::Error::other(cause)),
            None => Err(io::Error::other(format!("its process ended with {status}"))),
        }
    }

    pub async fn exit(&mut self) -> WaitStatus {
        self.process.exit().await.status
    }

    /// Ends a [`Parent::wait`].
    pub fn proceed(&self) {
        let _ = descriptors::send(&self.socket, &[0], None);
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.children.dismiss(self.process.pid);
    }
}

/// The helper's end.
#[derive(Clone, Copy)]
pub struct Parent<'a>(pub BorrowedFd<'a>);

impl Parent<'_> {
    pub fn tell(self, note: &impl Serialize) {
        self.give(note, None);
    }

    pub fn give(self, note: &impl Serialize, descriptor: Option<BorrowedFd<'_>>) {
        let _ = encode_value(note).map(|bytes| descriptors::send(self.0, &bytes, descriptor));
    }

    pub fn report<T: Serialize>(self, result: io::Result<T>) {
        self.tell(&result.map_err(|cause| slurmd_sys::error_text(&cause)));
    }

    /// Until the slurmstepd says to proceed, or has died.
    pub fn wait(self) {
        while nix::unistd::read(self.0, &mut [0]) == Err(nix::errno::Errno::EINTR) {}
    }
}

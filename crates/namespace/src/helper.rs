//! A forked child that does blocking work and reports on it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use slurmd_sys::child::{self, Child};
use slurmd_sys::descriptors::{self, Watched};

use crate::error::{Context, Error};

const LONGEST_REPORT: usize = 4096;
/// A report's first byte. After a failure comes its text, and after an introduction a pid.
const DONE: u8 = b'+';
const FAILED: u8 = b'-';

pub(crate) type Outcome = Result<Option<OwnedFd>, Error>;

pub(crate) async fn run(work: impl FnOnce(&Child) -> Outcome) -> Outcome {
    Helper::start(|child, parent| parent.report(work(child)))?.report().await
}

pub(crate) struct Helper {
    pub pid: u32,
    socket: Watched,
}

impl Helper {
    /// `body` holds none of the parent's descriptors, so it keeps no socket of the step alive.
    pub fn start(body: impl FnOnce(&Child, &Parent)) -> Result<Self, Error> {
        let start = || -> io::Result<Self> {
            let (ours, theirs) = rustix::net::socketpair(
                AddressFamily::UNIX,
                SocketType::SEQPACKET,
                SocketFlags::CLOEXEC,
                None,
            )?;
            let socket = Watched::new(ours)?;
            let pid = child::fork(|child| {
                Parent::keep_only(child, &theirs).map(|parent| body(child, &parent)).is_err().into()
            })?;
            Ok(Self { pid, socket })
        };
        start().context(|| "start a helper process")
    }

    pub async fn report(&self) -> Outcome {
        Ok(self.next().await?.1)
    }

    /// The pid of the process that has called [`Parent::introduce`].
    pub async fn successor(&self) -> Result<u32, Error> {
        let pid = self.next().await?.0.try_into().map(u32::from_ne_bytes);
        pid.map_err(|_| Error::new("the helper process named no successor"))
    }

    async fn next(&self) -> Result<(Vec<u8>, Option<OwnedFd>), Error> {
        let mut bytes = vec![0; LONGEST_REPORT];
        let received =
            self.socket.read_with(|socket| descriptors::receive(socket, &mut bytes)).await;
        let (length, descriptor) = received.unwrap_or_default();
        match bytes.get(..length).unwrap_or_default() {
            [DONE, rest @ ..] => Ok((rest.to_vec(), descriptor)),
            [FAILED, text @ ..] => Err(Error::new(String::from_utf8_lossy(text))),
            _ => Err(Error::new("the helper process died")),
        }
    }

    /// Ends a [`Parent::wait`]. A helper that has died shows in its next report.
    pub fn proceed(&self) {
        let _ = descriptors::send(&self.socket, &[DONE], None);
    }
}

/// The helper's end.
pub(crate) struct Parent(OwnedFd);

impl Parent {
    fn keep_only(child: &Child, socket: &OwnedFd) -> io::Result<Self> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let taken = child.take_streams([socket.as_fd(), null.as_fd(), null.as_fd()]);
        // It has been closed with the rest.
        std::mem::forget(null);
        taken?;
        let socket = rustix::stdio::stdin().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
        Ok(Self(socket))
    }

    pub fn report(&self, outcome: Outcome) {
        let _ = match outcome {
            Ok(descriptor) => {
                descriptors::send(&self.0, &[DONE], descriptor.as_ref().map(AsFd::as_fd))
            }
            Err(error) => descriptors::send(
                &self.0,
                &[&[FAILED], error.to_string().as_bytes()].concat(),
                None,
            ),
        };
    }

    pub fn introduce(&self) {
        let _ = descriptors::send(
            &self.0,
            &[&[DONE], &std::process::id().to_ne_bytes()[..]].concat(),
            None,
        );
    }

    /// Whether the parent said to proceed, rather than letting go.
    pub fn wait(&self) -> bool {
        rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut [0])) == Ok(1)
    }
}

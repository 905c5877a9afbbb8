//! The plugins' process's end of its connection to the daemon.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use slurmd_sys::descriptors;

use crate::log;
use crate::packet::{CARRIER, LONGEST_PACKET, Note, Refusal};

pub struct Line(RefCell<Option<OwnedFd>>);

impl Line {
    /// Takes the [`Ends`](crate::Ends) from standard output and error, which then lead nowhere.
    pub fn from_streams() -> io::Result<Self> {
        let control = io::stdout().as_fd().try_clone_to_owned()?;
        rustix::net::sockopt::socket_type(&control)?;
        let _ = log::SOCKET.set(io::stderr().as_fd().try_clone_to_owned()?);
        slurmd_sys::daemon::silence_streams()?;
        Ok(Self(RefCell::new(Some(control))))
    }

    /// For a child, before it becomes the user, who must not speak for the plugins.
    pub fn hang_up(&self) {
        self.0.take();
    }

    /// Waits for a request and its descriptors. `None` once the daemon has gone.
    pub fn request(&self) -> Option<(Vec<u8>, Vec<OwnedFd>)> {
        let (socket, mut enclosed) = (self.0.borrow(), Vec::new());
        let (socket, mut bytes) = (socket.as_ref()?, vec![0; LONGEST_PACKET]);
        loop {
            let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], None);
            match descriptors::receive(socket, &mut bytes) {
                Ok((1, descriptor)) if bytes[0] == CARRIER => enclosed.extend(descriptor),
                Ok((length @ 1.., _)) => return Some((bytes[..length].into(), enclosed)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return None,
            }
        }
    }

    pub fn answer(&self, answer: Result<u32, Refusal>) {
        let done = |value| Note::Done { value, remark: String::new() };
        self.send(&answer.map_or_else(Note::Refused, done));
    }

    pub(crate) fn entering(&self, plugin: Option<usize>, place: String) {
        self.send(&Note::Entering { plugin, place });
    }

    pub(crate) fn send(&self, note: &Note) {
        if let Some(socket) = self.0.borrow().as_ref() {
            let _ = descriptors::send(socket, &note.encode(), None);
        }
    }
}

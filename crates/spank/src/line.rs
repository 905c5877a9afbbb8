//! The plugins' process's end of its connection to the daemon.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use slurmd_sys::descriptors;

use crate::environment::Change;
use crate::log;
use crate::packet::{Note, REQUEST_LENGTH, Refusal, Request};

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

    /// For a task, before it becomes the user, who must not speak for the plugins.
    pub fn hang_up(&self) {
        self.0.take();
    }

    /// Waits. `None` once the daemon has gone.
    pub fn request(&self) -> Option<(Request, Vec<OwnedFd>)> {
        let (socket, mut enclosed) = (self.0.borrow(), Vec::new());
        let socket = socket.as_ref()?;
        loop {
            let mut bytes = [0; REQUEST_LENGTH];
            let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], None);
            match descriptors::receive(socket, &mut bytes) {
                Ok((REQUEST_LENGTH, _)) => return Some((Request::decode(&bytes)?, enclosed)),
                Ok((1, descriptor)) => enclosed.extend(descriptor),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return None,
            }
        }
    }

    pub fn answer(&self, answer: Result<u32, Refusal>) {
        let done = |value| Note::Done { value, remark: String::new() };
        self.send(&answer.map_or_else(Note::Refused, done));
    }

    pub fn tell_changes(&self, changes: Vec<Change>) {
        changes.into_iter().for_each(|change| self.send(&Note::Changed(change)));
    }

    pub(crate) fn entering(&self, plugin: Option<usize>, place: String) {
        self.send(&Note::Entering { plugin, place });
    }

    pub(crate) fn send(&self, note: &Note) {
        let (socket, bytes) = (self.0.borrow(), note.encode());
        let Some(socket) = socket.as_ref() else { return };
        // A plugin may have installed a signal handler.
        while descriptors::send(socket, &bytes, None)
            .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
        {}
    }
}

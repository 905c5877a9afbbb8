//! Waiting for the kernel to say that one of its files has changed.

use std::fs::File;
use std::io;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// A file such as `memory.events`. Unlike inotify, this has no limit per user.
pub struct ChangingFile(AsyncFd<File>);

impl ChangingFile {
    pub fn new(file: File) -> io::Result<Self> {
        // SAFETY: the file is owned, and this type gives no way to close or replace it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(file, Interest::PRIORITY) }?))
    }

    /// Returns after each change, and may once without one.
    pub async fn changed(&self) -> io::Result<()> {
        self.0.ready(Interest::PRIORITY).await?.clear_ready();
        Ok(())
    }
}

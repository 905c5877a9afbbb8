//! What the job's owner is told, on the standard error of the node's first task.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use slurmd_link::Settings;
use slurmd_placement::{ErrorPrefix, Release};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// A full pipe or a dead file server must not hold up the signal that follows a notice.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Wording {
    prefix: ErrorPrefix,
    time_format: String,
}

impl Wording {
    pub fn new(release: Release, settings: &Settings) -> Self {
        let prefix = release.error_prefix(&settings.node, &settings.hostname);
        Self { prefix, time_format: settings.log.time_format.clone() }
    }

    pub fn line(&self, text: &OsStr) -> Vec<u8> {
        [self.lead().as_bytes(), b"error: ", text.as_bytes(), b"\n"].concat()
    }

    pub fn lead(&self) -> String {
        match &self.prefix {
            ErrorPrefix::Program(name) => name.clone(),
            ErrorPrefix::Timestamp => format!("[{}] ", slurmd_log::local_time(&self.time_format)),
        }
    }
}

pub struct Voice {
    pub wording: Wording,
    stderr: RefCell<Option<Arc<File>>>,
    /// Held by the thread that writes, so that a stuck write never gets company.
    turn: Arc<Mutex<()>>,
}

impl Voice {
    pub fn new(wording: Wording) -> Self {
        Self { wording, stderr: RefCell::default(), turn: Arc::default() }
    }

    pub fn open(&self, stderr: Arc<File>) {
        self.stderr.replace(Some(stderr));
    }

    pub fn stderr(&self) -> Option<Arc<File>> {
        self.stderr.borrow().clone()
    }

    pub async fn say(&self, text: impl AsRef<OsStr>) {
        self.write(self.wording.line(text.as_ref())).await;
    }

    pub async fn write(&self, line: Vec<u8>) {
        let Some(stderr) = self.stderr() else { return };
        let write = async {
            let turn = Arc::clone(&self.turn).lock_owned().await;
            let writing = spawn_blocking(move || {
                let _turn = turn;
                (&*stderr).write_all(&line)
            });
            writing.await
        };
        let _ = timeout(PATIENCE, write).await;
    }

    /// Closing a file sends its data to the server, which can hang like a write.
    pub async fn close(&self, is_file: bool) {
        if let Some(stderr) = self.stderr.take().filter(|_| is_file) {
            let _ = timeout(PATIENCE, spawn_blocking(|| drop(stderr))).await;
        }
    }
}

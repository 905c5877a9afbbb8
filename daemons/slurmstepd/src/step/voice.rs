//! What the job's owner is told, on the standard error of the node's first task.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{IoSlice, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::{ReadWriteFlags, pwritev2};
use slurmd_link::{Settings, Step, Stream};
use slurmd_release::{ErrorPrefix, Release};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// A full pipe or a dead file server must not hold up the signal that follows a notice.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Wording {
    pub release: Release,
    prefix: ErrorPrefix,
    time_format: String,
}

impl Wording {
    pub fn new(release: Release, settings: &Settings) -> Self {
        let prefix = release.error_prefix(
            &settings.node,
            &settings.hostname,
            settings.format_stderr.is_some(),
        );
        Self { release, prefix, time_format: settings.log.time_format.clone() }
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
    /// Any call on a file can hang, where one on a pipe can be told not to.
    is_file: bool,
    /// Held by the thread that writes, so that a stuck write never gets company.
    turn: Arc<Mutex<()>>,
}

impl Voice {
    pub fn new(wording: Wording, step: &Step) -> Self {
        let is_file = step.tasks.first().is_some_and(|task| matches!(task.stderr, Stream::File(_)));
        Self { wording, stderr: RefCell::default(), is_file, turn: Arc::default() }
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
            let written = if self.is_file { 0 } else { write_without_waiting(&stderr, &line) };
            if written < line.len() {
                let writing = spawn_blocking(move || {
                    let _turn = turn;
                    (&*stderr).write_all(&line[written..])
                });
                let _ = writing.await;
            }
        };
        let _ = timeout(PATIENCE, write).await;
    }

    /// Closing a file sends its data to the server, which can hang like a write.
    pub async fn close(&self) {
        // A line that is still on its way would miss the last look at the pipe.
        let _ = timeout(PATIENCE, self.turn.lock()).await;
        if let Some(stderr) = self.stderr.take().filter(|_| self.is_file) {
            let _ = timeout(PATIENCE, spawn_blocking(|| drop(stderr))).await;
        }
    }
}

/// Spares a thread, with which leaving a v1 cgroup takes milliseconds. Pipes allow it from Linux 6.4.
fn write_without_waiting(pipe: &File, bytes: &[u8]) -> usize {
    const CURRENT_POSITION: u64 = u64::MAX;
    pwritev2(pipe, &[IoSlice::new(bytes)], CURRENT_POSITION, ReadWriteFlags::NOWAIT).unwrap_or(0)
}

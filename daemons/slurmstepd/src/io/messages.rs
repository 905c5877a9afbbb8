//! What the job's owner is told, on the standard error of the node's first task.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{IoSlice, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::io::{ReadWriteFlags, pwritev2};
use slurmd_link::Settings;
use slurmd_release::{ErrorPrefix, Release};
use slurmd_sys::blocking;
use tokio::sync::watch;
use tokio::task::spawn_local;

/// Beyond this, lines that wait for a full pipe or a dead file server get no more company.
const MOST_UNWRITTEN: usize = 256 << 10;

#[derive(Clone)]
pub struct Wording {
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

pub struct Messages {
    pub wording: Wording,
    stderr: RefCell<Option<Stderr>>,
    unwritten: RefCell<Vec<u8>>,
    /// One thread writes at a time, so that a stuck write never gets company.
    is_writing: watch::Sender<bool>,
}

#[derive(Clone)]
pub struct Stderr {
    pub file: Arc<File>,
    /// Any call on a user's file can hang, where one on a pipe can be told not to.
    pub is_ours: bool,
}

impl Messages {
    pub fn new(wording: Wording) -> Self {
        Self {
            wording,
            stderr: RefCell::default(),
            unwritten: RefCell::default(),
            is_writing: watch::Sender::new(false),
        }
    }

    /// What has been said so far is written there too.
    pub fn open(&'static self, stderr: Stderr) {
        self.stderr.replace(Some(stderr));
        self.write(&[]);
    }

    pub fn stderr(&self) -> Option<Arc<File>> {
        self.stderr.borrow().as_ref().map(|stderr| Arc::clone(&stderr.file))
    }

    pub fn say(&'static self, text: &OsStr) {
        self.write(&self.wording.line(text));
    }

    pub fn write(&'static self, lines: &[u8]) {
        let mut unwritten = self.unwritten.borrow_mut();
        if unwritten.len() < MOST_UNWRITTEN {
            unwritten.extend_from_slice(lines);
        }
        let Some(stderr) = self.stderr.borrow().clone().filter(|_| !*self.is_writing.borrow())
        else {
            return;
        };
        if stderr.is_ours && !unwritten.is_empty() {
            let written = write_without_waiting(&stderr.file, &unwritten);
            unwritten.drain(..written);
        }
        if !unwritten.is_empty() {
            self.is_writing.send_replace(true);
            spawn_local(async move {
                while let lines = self.unwritten.take()
                    && !lines.is_empty()
                {
                    let file = Arc::clone(&stderr.file);
                    let _ = blocking::run(move || (&*file).write_all(&lines)).await;
                }
                release(stderr).await;
                self.is_writing.send_replace(false);
            });
        }
    }

    pub async fn written(&self) {
        let _ = self.is_writing.subscribe().wait_for(|is_writing| !is_writing).await;
    }

    /// Once all is written.
    pub async fn close(&self) {
        self.written().await;
        if let Some(stderr) = self.stderr.take() {
            release(stderr).await;
        }
    }
}

/// Closing a file sends its data to the server, which can hang like a write.
async fn release(stderr: Stderr) {
    if let Some(file) = Arc::into_inner(stderr.file)
        && !stderr.is_ours
    {
        blocking::run(|| drop(file)).await;
    }
}

/// Spares a thread, with which leaving a v1 cgroup takes milliseconds. Pipes allow it from Linux 6.4.
fn write_without_waiting(pipe: &File, bytes: &[u8]) -> usize {
    const CURRENT_POSITION: u64 = u64::MAX;
    pwritev2(pipe, &[IoSlice::new(bytes)], CURRENT_POSITION, ReadWriteFlags::NOWAIT).unwrap_or(0)
}

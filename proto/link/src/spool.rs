//! The node's records: one frame to a file, each replaced whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fmt, process};

use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use slurmd_hash::Suite;

use crate::frame::{HEADER_LEN, Header, seal};
use crate::sections::Sectioned;
use crate::{Drain, Error, Framed, JobRecord, NodeRecord, Progress, Work};

/// Records keep the oldest version and suite that can hold them, so that a downgrade reads them.
const RECORD_VERSION: u16 = 1;
const RECORD_SUITE: Suite = Suite::K12;
const SOCKET: &str = "link";
const RESERVE: &str = "reserve";
const RESERVE_LEN: u64 = 2 << 20;
/// Several blocks on any file system.
const RESERVE_SHARE: u64 = 32 << 10;

/// Numbers the node's works. A job id does not: a requeued job has the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Serial(pub u64);

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What is stored, in a file named `<key>.<EXTENSION>`.
pub trait Record: Framed {
    type Key: fmt::Display;
    const EXTENSION: &str;
}

macro_rules! record {
    ($type:ty, $kind:literal, $key:ty, $extension:literal) => {
        impl Record for $type {
            type Key = $key;
            const EXTENSION: &str = $extension;
        }

        impl Framed for $type {
            fn to_body(&self) -> Result<(u16, Vec<u8>), Error> {
                Ok(($kind, self.to_sections()?))
            }

            fn from_body(kind: u16, body: &[u8]) -> Result<Self, Error> {
                if kind == $kind {
                    Self::from_sections(body)
                } else {
                    Err(Error::Damaged("another kind of record"))
                }
            }
        }
    };
}

record!(NodeRecord, 0x0301, String, "node");
record!(JobRecord, 0x0302, u32, "job");
record!(Work, 0x0303, Serial, "work");
record!(Progress, 0x0304, Serial, "progress");
record!(Drain, 0x0305, String, "drain");
record!(crate::ClockRecord, 0x0320, &'static str, "clocks");

#[derive(Debug, thiserror::Error)]
#[error("spool record {}: {cause}", path.display())]
pub struct RecordError {
    pub path: PathBuf,
    pub cause: Error,
}

impl RecordError {
    pub fn os_error(&self) -> Option<i32> {
        if let Error::Io(cause) = &self.cause { cause.raw_os_error() } else { None }
    }

    fn is_for_lack_of_space(&self) -> bool {
        matches!(&self.cause, Error::Io(cause) if cause.kind() == io::ErrorKind::StorageFull)
    }

    /// Renames the record out of the way, keeping it for whoever wants to look.
    pub fn set_aside(&self) -> io::Result<PathBuf> {
        let mut aside = self.path.clone().into_os_string();
        aside.push(".damaged");
        fs::rename(&self.path, &aside).map(|()| aside.into())
    }
}

/// Everything that has a file in the spool.
#[derive(Debug, Default, PartialEq)]
pub struct Survey {
    pub jobs: BTreeSet<u32>,
    pub works: BTreeSet<Serial>,
    pub drains: BTreeSet<String>,
}

/// One node's folder below `SlurmdSpoolDir`, which only root may enter.
#[derive(Debug)]
pub struct Spool {
    path: PathBuf,
    folder: File,
}

impl Spool {
    pub fn open(spool_dir: &Path, node: &str) -> io::Result<Self> {
        let path = Self::path(spool_dir, node);
        let folder = File::open(&path).or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            File::open(&path)
        })?;
        Ok(Self { folder, path })
    }

    pub fn folder(&self) -> &Path {
        &self.path
    }

    fn path(spool_dir: &Path, node: &str) -> PathBuf {
        spool_dir.join(format!("slurmd-rs.{node}"))
    }

    /// Those that were set aside. It makes no folder.
    pub fn damaged_records(spool_dir: &Path, node: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(Self::path(spool_dir, node)).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some_and(|end| end == "damaged")).collect()
    }

    fn file<R: Record>(&self, key: &R::Key) -> PathBuf {
        self.path.join(name::<R>(key))
    }

    fn open_file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        Ok(openat(&self.folder, name, flags | OFlag::O_CLOEXEC, mode)?.into())
    }

    fn remove_file(&self, name: &str) {
        let _ = unlinkat(&self.folder, name, UnlinkatFlags::NoRemoveDir);
    }

    /// The link socket of a work, by a path that fits a socket address however long the spool's is.
    pub fn socket(&self, serial: Serial) -> PathBuf {
        format!("/proc/self/fd/{}/{serial}.{SOCKET}", self.folder.as_raw_fd()).into()
    }

    /// Where a step with PAM or plugins offers writers for broadcast files.
    pub fn broadcast_socket(&self, serial: Serial) -> PathBuf {
        self.socket(serial).with_extension("bcast")
    }

    /// Where slurmd makes and checks its stepds' tokens, under auth/slurm.
    pub fn sack_socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/sack.socket", self.folder.as_raw_fd()).into()
    }

    /// Sets space aside, so that a job which fills the disk still gets the epilog that empties it.
    pub fn fill_reserve(&self) -> io::Result<()> {
        let path = self.path.join(RESERVE);
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let missing = RESERVE_LEN.saturating_sub(file.metadata()?.len());
        io::copy(&mut io::repeat(0).take(missing), &mut file).map(drop)
    }

    fn draw_on_reserve(&self) -> Option<()> {
        let file = OpenOptions::new().write(true).open(self.path.join(RESERVE)).ok()?;
        file.set_len(file.metadata().ok()?.len().checked_sub(RESERVE_SHARE)?).ok()
    }

    /// Draws on the reserve if the disk is full.
    pub fn store<R: Record>(&self, key: &R::Key, record: &R) -> Result<(), RecordError> {
        loop {
            match self.store_if_room(key, record) {
                Err(error) if error.is_for_lack_of_space() && self.draw_on_reserve().is_some() => {}
                stored => return stored,
            }
        }
    }

    /// Not synced: a record must outlive the process, and a power cut ends the jobs too.
    pub fn store_if_room<R: Record>(&self, key: &R::Key, record: &R) -> Result<(), RecordError> {
        // tempfile goes by paths, but the descriptor holds whatever is mounted over the spool later.
        let draft = format!("{}.draft", process::id());
        let write = || -> Result<(), Error> {
            let (kind, body) = record.to_body()?;
            let frame = seal(RECORD_VERSION, Some(RECORD_SUITE), kind, &body)?;
            self.open_file(&draft, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC)?
                .write_all(&frame)?;
            let renamed = renameat(&self.folder, &*draft, &self.folder, &*name::<R>(key));
            Ok(renamed.map_err(io::Error::from)?)
        };
        write().map_err(|cause| {
            self.remove_file(&draft);
            RecordError { path: self.file::<R>(key), cause }
        })
    }

    pub fn load<R: Record>(&self, key: &R::Key) -> Result<Option<R>, RecordError> {
        let read = || -> Result<Option<R>, Error> {
            let mut bytes = Vec::new();
            match self.open_file(&name::<R>(key), OFlag::O_RDONLY) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                other => other?.read_to_end(&mut bytes)?,
            };
            let (header, body) =
                bytes.split_first_chunk::<HEADER_LEN>().ok_or(Error::Damaged("cut short"))?;
            Header::parse(header)?.open(body).map(Some)
        };
        read().map_err(|cause| RecordError { path: self.file::<R>(key), cause })
    }

    /// For a record that several processes change. The lock ends with the process at the latest.
    pub fn try_lock(&self) -> bool {
        flock(&self.folder, FlockOperation::NonBlockingLockExclusive)
            != Err(rustix::io::Errno::WOULDBLOCK)
    }

    pub fn unlock(&self) {
        let _ = flock(&self.folder, FlockOperation::Unlock);
    }

    pub fn remove<R: Record>(&self, key: &R::Key) {
        self.remove_file(&name::<R>(key));
    }

    /// The specification goes first: with it and no progress, the work would start again.
    pub fn remove_work(&self, serial: Serial) {
        self.remove::<Work>(&serial);
        self.remove::<Progress>(&serial);
        self.remove_file(&format!("{serial}.{SOCKET}"));
    }

    /// Lists the spool, and removes the drafts of processes that died while writing.
    pub fn survey(&self) -> io::Result<Survey> {
        let mut survey = Survey::default();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some((key, extension)) = name.to_str().and_then(|name| name.split_once('.')) else {
                continue;
            };
            match extension {
                JobRecord::EXTENSION => survey.jobs.extend(key.parse::<u32>()),
                Drain::EXTENSION => survey.drains.extend([key.to_owned()]),
                Work::EXTENSION | Progress::EXTENSION | SOCKET => {
                    survey.works.extend(key.parse().map(Serial))
                }
                "draft" if !Path::new("/proc").join(key).exists() => {
                    drop(fs::remove_file(entry.path()))
                }
                _ => {}
            }
        }
        Ok(survey)
    }
}

fn name<R: Record>(key: &R::Key) -> String {
    format!("{key}.{}", R::EXTENSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spool_with_jobs() -> (tempfile::TempDir, Spool) {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::open(folder.path(), "n1").unwrap();
        for job in [1, 2] {
            spool.store(&job, &JobRecord { job, ..JobRecord::default() }).unwrap();
        }
        (folder, spool)
    }

    #[test]
    fn a_damaged_record_is_set_aside_and_harms_no_other() {
        let (_folder, spool) = spool_with_jobs();
        let path = spool.file::<JobRecord>(&1);
        let mut bytes = fs::read(&path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(&path, bytes).unwrap();

        let error = spool.load::<JobRecord>(&1).unwrap_err();
        assert!(error.to_string().ends_with("/1.job: damaged: wrong digest"), "{error}");
        assert!(error.set_aside().unwrap().ends_with("1.job.damaged"));
        assert_eq!(spool.survey().unwrap().jobs, [2].into());
        assert_eq!(spool.load::<JobRecord>(&2).unwrap().unwrap().job, 2);
    }

    #[test]
    fn every_truncation_reads_as_damage() {
        let (_folder, spool) = spool_with_jobs();
        let path = spool.file::<JobRecord>(&1);
        let bytes = fs::read(&path).unwrap();
        for len in 0..bytes.len() {
            fs::write(&path, &bytes[..len]).unwrap();
            assert!(
                matches!(spool.load::<JobRecord>(&1).unwrap_err().cause, Error::Damaged(_)),
                "{len} bytes"
            );
        }
    }
}

//! The programs that slurmd starts. A package manager may replace ours at any time, with anything.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use slurmd_link::VERSIONS;
use slurmd_sys::WaitStatus;
use slurmd_sys::children::{Children, Spawned};
use slurmd_sys::pid_file::PidFile;
use slurmd_sys::processes::Table;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::Mutex;
use tracing::{info, warn};

use crate::{Fatal, OrFatal, startup, systemd};

const TRIAL_PATIENCE: Duration = Duration::from_secs(20);

/// Tells one content of a path from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(u64, u64, u64, i64, i64);

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        fs::metadata(path).map(|found| Self::from(&found))
    }
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self(file.dev(), file.ino(), file.size(), file.mtime(), file.mtime_nsec())
    }
}

/// slurmstepd. The last good one is held open, so steps start whatever is at its path now.
pub struct Program {
    path: PathBuf,
    good: RefCell<File>,
    /// The one that slurmd started with, once another has replaced it.
    first: OnceCell<File>,
    last_seen: Cell<Stamp>,
    trying: Mutex<()>,
}

impl Program {
    pub async fn open(path: PathBuf) -> Result<Self, Fatal> {
        let (file, stamp, _) = try_stepd(&path).await.or_fatal(path.display())?;
        Ok(Self {
            path,
            good: RefCell::new(file),
            first: OnceCell::new(),
            last_seen: Cell::new(stamp),
            trying: Mutex::new(()),
        })
    }

    /// Takes up a new binary, if there is one and it passes its trial.
    pub async fn refresh(&self) {
        let _alone = self.trying.lock().await;
        let Ok(stamp) = Stamp::of(&self.path) else { return };
        if self.last_seen.replace(stamp) == stamp {
            return;
        }
        match try_stepd(&self.path).await {
            Ok((file, stamp, version)) => {
                info!("new steps run {version}");
                let _ = self.first.set(self.good.replace(file));
                self.last_seen.set(stamp);
            }
            Err(cause) => warn!(
                "{}: {cause}; new steps run the slurmstepd that was there before",
                self.path.display()
            ),
        }
    }

    /// The file that is at its path now.
    pub fn installed(&self) -> Option<Stamp> {
        Stamp::of(&self.path).ok()
    }

    /// Valid until the next await.
    pub fn command(&self) -> Command {
        by_descriptor(&self.good.borrow())
    }

    /// The same for the one that slurmd started with, which is most likely of its own build.
    pub fn first_command(&self) -> Command {
        self.first.get().map_or_else(|| self.command(), by_descriptor)
    }
}

/// Any slurmd of this node. Under systemd, stock's writes no pid file.
pub fn running_slurmd(pid_file: &Path, port: u16) -> Option<u32> {
    PidFile::inspect(pid_file).and_then(|file| file.holder()).ok().flatten().or_else(|| {
        let slurmds = Table::read().0.into_iter().filter(|process| process.name.contains("slurmd"));
        slurmd_sys::connections::listener(port, slurmds.map(|process| process.pid))
    })
}

fn by_descriptor(file: &File) -> Command {
    command(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

async fn try_stepd(path: &Path) -> io::Result<(File, Stamp, String)> {
    let file = File::open(path)?;
    let version = output(by_descriptor(&file).arg("-V").stderr(Stdio::null())).await?;
    match link_versions(&version) {
        None => Err(io::Error::other("it is not the slurmstepd of slurmd-rs")),
        Some((oldest, newest)) if oldest > *VERSIONS.end() || newest < *VERSIONS.start() => {
            Err(io::Error::other(format!(
                "{version} shares no link version with this slurmd, which has {VERSIONS:?}"
            )))
        }
        Some(_) => {
            file.metadata().map(|found| Stamp::from(&found)).map(|stamp| (file, stamp, version))
        }
    }
}

fn link_versions(version: &str) -> Option<(u16, u16)> {
    let range =
        version.strip_prefix("slurmd-rs slurmstepd ")?.split_once("(link ")?.1.split_once(')')?.0;
    let (oldest, newest) = range.split_once(" to ")?;
    Some((oldest.parse().ok()?, newest.parse().ok()?))
}

thread_local! {
    static CHILDREN: Children = Children::default();
}

/// Collects every child that has ended. Most are stepds, whose status tells nothing.
pub fn reap() {
    CHILDREN.with(Children::reap);
}

/// A program of ours or the site's, with nothing of systemd or of a handover in its environment.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in systemd::VARIABLES.into_iter().chain(startup::HANDOVER_VARIABLES) {
        command.env_remove(name);
    }
    command
}

/// A site's program with nothing but `variables` in its environment. A spawn returns only once the
/// program is loaded, so `env` stands between slurmd and a file system that may hang.
pub fn bare_command(program: &Path, variables: &[(&str, &str)]) -> Command {
    // `env` would take such a path for a variable.
    let direct = program.as_os_str().as_encoded_bytes().contains(&b'=');
    let mut command = Command::new(if direct { program } else { Path::new("/usr/bin/env") });
    command.env_clear().envs(variables.iter().copied()).args((!direct).then_some(program));
    command
}

/// How a program ended, from its wait status.
pub fn ending(status: WaitStatus) -> String {
    match status.signal() {
        None => format!("failed: rc:{}", status.code().unwrap_or_default()),
        Some(signal) => format!("killed by signal {signal}"),
    }
}

/// The wait status comes only while the main loop runs.
pub fn spawn(command: &mut Command) -> io::Result<(Child, Spawned)> {
    let child = command.stdin(Stdio::null()).process_group(0).spawn()?;
    let status = CHILDREN.with(|children| children.watch(child.id()));
    Ok((child, status))
}

/// What a short-lived command prints, and then its wait status. After `limit` it is killed.
pub async fn run(command: &mut Command, limit: Duration) -> io::Result<(String, Spawned)> {
    let (mut child, status) = spawn(command.stdout(Stdio::piped()))?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut stdout = pipe::Receiver::from_owned_fd(stdout.into())?.take(1 << 16);
    let mut text = Vec::new();
    if tokio::time::timeout(limit, stdout.read_to_end(&mut text)).await.is_err() {
        let _ = slurmd_sys::processes::signal_group(child.id(), nix::libc::SIGKILL);
        return Err(io::Error::other(format!("it did not end within {} s", limit.as_secs())));
    }
    Ok((String::from_utf8_lossy(text.trim_ascii()).into_owned(), status))
}

/// What one of our own binaries prints on trial.
pub async fn output(command: &mut Command) -> io::Result<String> {
    Ok(run(command, TRIAL_PATIENCE).await?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_stepd_names_its_link() {
        assert_eq!(
            link_versions("slurmd-rs slurmstepd 9.1.0 (link 1 to 12) and more"),
            Some((1, 12))
        );
        assert_eq!(link_versions("slurm-wlm 24.11.5"), None);
        assert_eq!(link_versions(""), None);
    }
}

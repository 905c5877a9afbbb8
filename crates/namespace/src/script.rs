//! The site's scripts around a namespace.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use slurmd_link::NamespaceScript;

use crate::error::{Context, Error};

const QUOTED_OUTPUT: u64 = 512;
/// Between looks at the script on kernels before 5.3, which have no pidfd.
const PAUSE: Duration = Duration::from_millis(50);

/// Blocks until the script has ended or used up its time. What it has not detached ends with it.
pub(crate) fn run(key: &str, script: Option<&NamespaceScript>) -> Result<(), Error> {
    let Some(script) = script else { return Ok(()) };
    let name = format!("{key} {}", script.program.display());
    let (status, output) = execute(script).context(|| format!("run {name}"))?;
    let failure = match status {
        Some(status) if status.success() => return Ok(()),
        Some(status) => format!("{name} failed with {status}"),
        None => format!("{name} took longer than {:?}", script.timeout),
    };
    Err(Error::new(match last_words(&output).unwrap_or_default().trim() {
        "" => failure,
        words => format!("{failure}; its output ends {words:?}"),
    }))
}

fn execute(script: &NamespaceScript) -> io::Result<(Option<ExitStatus>, File)> {
    // Unlike a pipe, it blocks no writer and needs no reader, whatever the script leaves running.
    let output = File::from(rustix::fs::memfd_create("script output", MemfdFlags::CLOEXEC)?);
    let mut process = Command::new(crate::folder::absolute(script.program.as_ref())?)
        .env_clear()
        .envs(script.environment.iter().cloned())
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .process_group(0)
        .spawn()?;
    let in_time = ends_within(&process, script.timeout);
    // Before it is reaped, while the group's number is still its own.
    let _ = rustix::process::kill_process_group(Pid::from_child(&process), Signal::KILL);
    let status = if in_time || ends_within(&process, Duration::from_secs(1)) {
        Some(process.wait()?)
    } else {
        None
    };
    Ok((status.filter(|_| in_time), output))
}

fn ends_within(process: &Child, limit: Duration) -> bool {
    let (pid, start) = (Pid::from_child(process), Instant::now());
    let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty());
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    while let Ok(None) = rustix::process::waitid(WaitId::Pid(pid), peek) {
        let Some(left) = limit.checked_sub(start.elapsed()) else { return false };
        match &pidfd {
            Ok(pidfd) => {
                let left = Timespec::try_from(left).ok();
                let _ =
                    rustix::event::poll(&mut [PollFd::new(pidfd, PollFlags::IN)], left.as_ref());
            }
            Err(_) => std::thread::sleep(left.min(PAUSE)),
        }
    }
    true
}

fn last_words(output: &File) -> io::Result<String> {
    let length = output.metadata()?.len();
    let mut bytes = vec![0; length.min(QUOTED_OUTPUT).try_into().unwrap_or_default()];
    output.read_exact_at(&mut bytes, length.saturating_sub(QUOTED_OUTPUT))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

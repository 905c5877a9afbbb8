//! The site's scripts around a namespace.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use rustix::fs::MemfdFlags;
use slurmd_link::NamespaceScript;
use slurmd_sys::WaitStatus;
use slurmd_sys::script_runner::{Script, Streams};

use crate::error::{Context, Error};

const QUOTED_OUTPUT: u64 = 512;

/// Blocks until the script has ended or used up its time. What it has not detached ends with it.
pub(crate) fn run(key: &str, script: Option<&NamespaceScript>) -> Result<(), Error> {
    let Some(script) = script else { return Ok(()) };
    let name = format!("{key} {}", script.program.display());
    let (status, output) = execute(script).context(|| format!("run {name}"))?;
    let failure = match status {
        Some(status) if status.is_success() => return Ok(()),
        Some(status) => format!("{name} failed with {status}"),
        None => format!("{name} took longer than {:?}", script.timeout),
    };
    Err(Error::new(match last_words(&output).unwrap_or_default().trim() {
        "" => failure,
        words => format!("{failure}; its output ends {words:?}"),
    }))
}

fn execute(script: &NamespaceScript) -> io::Result<(Option<WaitStatus>, File)> {
    // Unlike a pipe, it blocks no writer and needs no reader, whatever the script leaves running.
    let output = File::from(rustix::fs::memfd_create("script output", MemfdFlags::CLOEXEC)?);
    let script = Script {
        path: crate::directory::absolute(script.program.as_ref())?,
        environment: &script.environment,
        limit: Some(script.timeout),
        streams: Streams::To([output.as_fd(); 2]),
    };
    Ok((script.run(|| ())?.status, output))
}

fn last_words(output: &File) -> io::Result<String> {
    let length = output.metadata()?.len();
    let mut bytes = vec![0; length.min(QUOTED_OUTPUT).try_into().unwrap_or_default()];
    output.read_exact_at(&mut bytes, length.saturating_sub(QUOTED_OUTPUT))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

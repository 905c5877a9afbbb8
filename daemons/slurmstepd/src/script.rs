//! The site's prolog or epilog. It runs here so that it outlives slurmd, which finds the result
//! in the spool.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{future, io};

use slurmd_cgroup::StepCgroups;
use slurmd_link::{Progress, Role, Script, StepState, Variable};
use slurmd_sys::descriptors::Watched;
use slurmd_sys::processes::signal_group;
use tokio::time::timeout;
use tracing::{debug, error};

use crate::children::{Children, KILLED, SIGKILL, describe_status, set_group};
use crate::salvage::kill_leftovers;
use crate::stepd::Stepd;

/// The wait status of a script that could not be run, as a shell would give it.
const NOT_RUN: u32 = 127 << 8;
const OUTPUT_KEPT: usize = 2048;
const TERM_GRACE: Duration = Duration::from_millis(100);
const KILL_PATIENCE: Duration = Duration::from_secs(10);

pub async fn run(stepd: &Stepd, script: &Script) {
    stepd.state.send_replace(StepState::Running);
    let cgroups = script.cgroups.clone().map(StepCgroups::new);
    let status = match cgroups.iter().try_for_each(StepCgroups::create) {
        Ok(()) => run_all(&stepd.children, script, cgroups.as_ref()).await,
        Err(cause) => {
            error!("cannot run the script inside its job's limits: {cause}");
            NOT_RUN
        }
    };
    // The extern step takes over the groups of a prolog that passed, with the daemons that it left.
    if status != 0 || stepd.identity.role == Role::Epilog {
        remove(cgroups).await;
    }
    stepd.keep_result(status);
}

/// A script that lost its supervisor may have stopped anywhere, so it counts as failed.
pub async fn salvage(stepd: &Stepd, script: &Script, dead: &Progress) {
    error!(
        "its slurmstepd (pid {}) died, so the script is ended and counts as failed",
        dead.stepd.pid
    );
    kill_leftovers(dead.stepd, |_| false, KILL_PATIENCE).await;
    remove(script.cgroups.clone().map(StepCgroups::new)).await;
    stepd.keep_result(KILLED);
}

async fn remove(cgroups: Option<StepCgroups>) {
    if let Some(cgroups) = cgroups {
        cgroups.remove().await.unwrap_or_else(|cause| error!("{cause}"));
    }
}

pub async fn run_all(children: &Children, script: &Script, cgroups: Option<&StepCgroups>) -> u32 {
    let paths =
        match script.patterns.iter().map(|pattern| matches(pattern)).collect::<Result<Vec<_>, _>>()
        {
            Ok(paths) => paths.concat(),
            Err(cause) => {
                error!("{cause}");
                return NOT_RUN;
            }
        };
    for path in paths {
        let program = SiteProgram {
            path: &path,
            environment: &script.environment,
            limit: script.timeout,
            cgroups,
        };
        let status = run_as_root(children, program).await;
        if status != 0 {
            return status;
        }
    }
    0
}

/// In reverse alphabetical order, as Slurm's manual promises.
fn matches(pattern: &OsStr) -> Result<Vec<PathBuf>, String> {
    let text = pattern.to_string_lossy();
    if !text.starts_with('/') {
        return Err(format!("{text} is not an absolute path"));
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let found = glob::glob_with(&text, options).map_err(|error| format!("{text}: {error}"))?;
    let mut paths =
        found.collect::<Result<Vec<_>, _>>().map_err(|error| format!("{text}: {error}"))?;
    paths.sort_by(|left, right| right.as_os_str().cmp(left.as_os_str()));
    if paths.is_empty() { Err(format!("no file matches {text}")) } else { Ok(paths) }
}

#[derive(Clone, Copy)]
pub struct SiteProgram<'a> {
    pub path: &'a Path,
    pub environment: &'a [Variable],
    pub limit: Option<Duration>,
    pub cgroups: Option<&'a StepCgroups>,
}

/// Runs one of the site's programs to its end, logs a failure, and returns the wait status.
pub async fn run_as_root(children: &Children, program: SiteProgram<'_>) -> u32 {
    let (path, mut output) = (program.path, Vec::new());
    match supervise(children, program, &mut output).await {
        Ok(0) => {
            debug!("{} ended well", path.display());
            0
        }
        Ok(status) => {
            let output = String::from_utf8_lossy(output.trim_ascii());
            error!(
                "{} failed with {}; its last output: {output}",
                path.display(),
                describe_status(status)
            );
            status
        }
        Err(error) => {
            error!("cannot run {}: {error}", path.display());
            NOT_RUN
        }
    }
}

async fn supervise(
    children: &Children,
    program: SiteProgram<'_>,
    output: &mut Vec<u8>,
) -> io::Result<u32> {
    let SiteProgram { path, environment, limit, cgroups } = program;
    let (reader, writer) = io::pipe()?;
    let (reader, null) = (Watched::new(reader.into())?, File::open("/dev/null")?);
    let mut script = children.spawn(|child| {
        set_group(None, None);
        let confine = |()| {
            cgroups.iter().try_for_each(|cgroups| cgroups.enter(None)).map_err(io::Error::other)
        };
        let error = match child
            .take_streams([null.as_fd(), writer.as_fd(), writer.as_fd()])
            .and_then(confine)
        {
            Ok(()) => child.exec(path.as_os_str(), &[OsString::from(path)], environment),
            Err(error) => error,
        };
        let _ = rustix::io::write(io::stderr(), format!("cannot execute it: {error}").as_bytes());
        127
    })?;
    drop(writer);
    let group = script.pid;
    set_group(Some(group), None);

    // As under stock, background work that still holds the output is waited for. A daemon that has
    // left the process group is not, and neither is anything once the script has failed.
    let (mut status, mut output_open) = (None, true);
    let finished = async {
        while status.is_none()
            || (status == Some(0) && output_open && signal_group(group, 0).is_ok())
        {
            tokio::select! {
                biased;
                more = keep_tail(&reader, output), if output_open => output_open = more,
                exit = script.exit(), if status.is_none() => status = Some(exit),
                () = children.next_exit() => {}
            }
        }
    };
    let expiry = async {
        let Some(limit) = limit else { return future::pending().await };
        tokio::time::sleep(limit).await;
        error!(
            "{} is still running after its {} s, and is killed",
            path.display(),
            limit.as_secs()
        );
    };
    tokio::select! {
        () = finished => {}
        () = expiry => {}
    }
    let status = match status {
        Some(status) => status,
        None => {
            let _ = signal_group(group, nix::libc::SIGTERM);
            if timeout(TERM_GRACE, script.exit()).await.is_err() {
                let _ = signal_group(group, SIGKILL);
                let _ = timeout(KILL_PATIENCE, script.exit()).await;
            }
            KILLED
        }
    };
    let _ = signal_group(group, SIGKILL);
    Ok(status)
}

/// Reads once, and says whether there may be more.
async fn keep_tail(reader: &Watched, output: &mut Vec<u8>) -> bool {
    let read = reader.read_with(|pipe| {
        let mut chunk = [0; OUTPUT_KEPT];
        let len = rustix::io::read(pipe, &mut chunk)?;
        output.extend_from_slice(&chunk[..len]);
        output.drain(..output.len().saturating_sub(OUTPUT_KEPT));
        Ok(len)
    });
    matches!(read.await, Ok(1..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_run_in_reverse_order_and_skip_hidden_files() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["10-a", "20-b", ".hidden"] {
            File::create(folder.path().join(name)).unwrap();
        }
        let found = matches(folder.path().join("*").as_os_str()).unwrap();
        assert_eq!(found, ["20-b", "10-a"].map(|name| folder.path().join(name)));
        assert!(
            matches(folder.path().join("x*").as_os_str())
                .unwrap_err()
                .starts_with("no file matches")
        );
    }
}

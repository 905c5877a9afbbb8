//! The site's prolog or epilog. It runs here so that it outlives slurmd, which finds the result
//! in the spool.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;
use std::{future, io};

use slurmd_cgroup::StepCgroups;
use slurmd_link::{Progress, Role, Script, StepState, Variable};
use slurmd_sys::descriptors::Watched;
use slurmd_sys::processes::signal_group;
use slurmd_sys::scripts::matches;
use tokio::time::timeout;
use tracing::{debug, error};

use crate::children::{Children, KILLED, SIGKILL, describe_status, set_group};
use crate::salvage::kill_leftovers;
use crate::stepd::Stepd;
use crate::waiting::{self, Awaited};

/// The wait status of a script that could not be run, as a shell would give it.
const NOT_RUN: u32 = 127 << 8;
const OUTPUT_KEPT: usize = 2048;
const TERM_GRACE: Duration = Duration::from_millis(100);
const KILL_PATIENCE: Duration = Duration::from_secs(10);

/// Why a program did not pass. It has been logged.
struct Failure {
    status: u32,
    cause: String,
    output: Option<String>,
}

impl Failure {
    fn new(status: u32, cause: String, output: Option<String>) -> Self {
        match output.as_deref() {
            None => error!("{cause}"),
            Some("") => error!("{cause}; it printed nothing"),
            Some(output) => error!("{cause}; its last output: {output}"),
        }
        Self { status, cause, output }
    }

    fn not_run(cause: String) -> Self {
        Self::new(NOT_RUN, cause, None)
    }
}

fn wait_status(result: &Result<(), Failure>) -> u32 {
    result.as_ref().map_or_else(|failure| failure.status, |()| 0)
}

pub async fn run(stepd: &Stepd, script: &Script) {
    stepd.enter(StepState::Running);
    let cgroups = script.cgroups.clone().map(StepCgroups::new);
    let result = match cgroups.iter().try_for_each(StepCgroups::create) {
        Ok(()) => try_all(&stepd.children, script, cgroups.as_ref()).await,
        Err(cause) => {
            Err(Failure::not_run(format!("cannot run the script inside its job's limits: {cause}")))
        }
    };
    let status = wait_status(&result);
    match result {
        Ok(()) => stepd.conclude(true, "passed", None),
        Err(failure) => stepd.conclude(false, failure.cause, failure.output),
    }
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
    stepd.conclude(false, format!("the script's slurmstepd (pid {}) died", dead.stepd.pid), None);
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
    wait_status(&try_all(children, script, cgroups).await)
}

async fn try_all(
    children: &Children,
    script: &Script,
    cgroups: Option<&StepCgroups>,
) -> Result<(), Failure> {
    let Some(plugins) = &script.plugins else { return try_files(children, script, cgroups).await };
    let called = crate::script_plugins::run(children, script, plugins, cgroups).await;
    let called = called.map_err(|fault| Failure::new(1 << 8, fault.to_string(), None));
    // As under stock, the scripts run whatever the plugins have said, and see none of their options.
    let mut script = script.clone();
    script.environment.retain(|(name, _)| !slurmd_spank::carries_option(name));
    called.and(try_files(children, &script, cgroups).await)
}

async fn try_files(
    children: &Children,
    script: &Script,
    cgroups: Option<&StepCgroups>,
) -> Result<(), Failure> {
    let paths: Result<Vec<_>, _> = script.patterns.iter().map(|pattern| matches(pattern)).collect();
    for path in paths.map_err(Failure::not_run)?.concat() {
        let program = SiteProgram {
            path: &path,
            environment: &script.environment,
            limit: script.timeout,
            cgroups,
        };
        try_as_root(children, program).await?;
    }
    Ok(())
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
    wait_status(&try_as_root(children, program).await)
}

async fn try_as_root(children: &Children, program: SiteProgram<'_>) -> Result<(), Failure> {
    let (path, mut output) = (program.path.display(), Vec::new());
    let seconds = program.limit.map(|limit| limit.as_secs());
    let limit = seconds.map(|seconds| format!(", for at most {seconds} s")).unwrap_or_default();
    let _waiting = waiting::on(Awaited::Script, format!("{path}{limit}"));
    let supervised = supervise(children, program, &mut output).await;
    let (status, how) = match supervised
        .map_err(|error| Failure::not_run(format!("cannot run {path}: {error}")))?
    {
        Some(0) => {
            debug!("{path} ended well");
            return Ok(());
        }
        Some(status) => (status, format!("failed with {}", describe_status(status))),
        None => {
            (KILLED, format!("timed out after {} s and was killed", seconds.unwrap_or_default()))
        }
    };
    let output = String::from_utf8_lossy(output.trim_ascii()).into_owned();
    Err(Failure::new(status, format!("{path} {how}"), Some(output)))
}

/// The wait status, or `None` if it ran out of time.
async fn supervise(
    children: &Children,
    program: SiteProgram<'_>,
    output: &mut Vec<u8>,
) -> io::Result<Option<u32>> {
    let SiteProgram { path, environment, limit, cgroups } = program;
    let (reader, writer) = io::pipe()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let reader = Watched::new(reader.into())?;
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
            let _waiting = status.map(|_| {
                let text = format!("what {} left running, which holds its output", path.display());
                waiting::on(Awaited::Script, text)
            });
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
    };
    let expired = tokio::select! {
        () = finished => false,
        () = expiry => true,
    };
    if status.is_none() {
        let _ = signal_group(group, nix::libc::SIGTERM);
        if timeout(TERM_GRACE, script.exit()).await.is_err() {
            let _ = signal_group(group, SIGKILL);
            let _ = timeout(KILL_PATIENCE, script.exit()).await;
        }
    } else if expired {
        error!(
            "what {} left running holds its output past the time limit, and is killed",
            path.display()
        );
    }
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

//! Slurm's job step supervisor: one process for each step, prolog and epilog.
//!
//! slurmd starts it with a listening link socket as standard input, and sends the whole
//! specification over the first connection. From then on it needs neither slurmd nor the disk.

#![forbid(unsafe_code)]

mod children;
mod core_dumps;
mod door;
mod peers;
mod salvage;
mod script;
mod script_plugins;
mod stdio;
mod step;
mod stepd;
mod task;
mod waiting;

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net;
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{env, io};

use nix::sys::signal::{SigSet, Signal};
use slurmd_link::{Command, Launch, Payload, Refusal, Reply, VERSIONS};
use slurmd_wire::ReturnCode;
use tokio::net::UnixListener;
use tokio::task::{LocalSet, spawn_local};
use tracing::error;

use crate::step::Step;
use crate::stepd::Stepd;

const BUILD: &str = env!("CARGO_PKG_VERSION");
const UNHEEDED: [Signal; 8] = {
    use Signal::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
    [SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2]
};

fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|flag| flag == "-V" || flag == "--version") {
        println!("slurmd-rs slurmstepd {BUILD} (link {} to {})", VERSIONS.start(), VERSIONS.end());
        return ExitCode::SUCCESS;
    }
    if env::args_os().nth(1).is_some_and(|mode| mode == "infinity") {
        keep_scope_alive();
    }
    if env::args_os().nth(1).is_some_and(|mode| mode == slurmd_pmix::host::MODE) {
        return slurmd_pmix::host::main();
    }
    if slurmd_broadcast::parent::is_wanted() {
        return slurmd_broadcast::parent::main();
    }
    let Err(error) = match env::args_os().nth(1) {
        Some(mode) if mode == "spank" => host_plugins(),
        _ => serve_alone(),
    };
    eprintln!("slurmstepd: only the slurmd of slurmd-rs can start this program: {error}");
    ExitCode::FAILURE
}

/// systemd removes a scope that has no process, and the steps' cgroups with it.
fn keep_scope_alive() -> ! {
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"slurmstepd");
    let _ = slurmd_sys::child::set_oom_score(-1000);
    loop {
        std::thread::park();
    }
}

/// For slurmd, which loads no plugin itself.
fn host_plugins() -> Result<Infallible, slurmd_link::Error> {
    slurmd_spank::run_helper(&Vec::from_iter(env::args_os().skip(1)))?;
    process::exit(0)
}

fn serve_alone() -> Result<Infallible, slurmd_link::Error> {
    let listener = io::stdin().as_fd().try_clone_to_owned()?;
    if !rustix::net::sockopt::socket_acceptconn(&listener).map_err(io::Error::from)? {
        return Err(io::Error::other("standard input is no link socket").into());
    }
    shut_out_terminal()?;
    serve(listener)
}

fn serve(listener: OwnedFd) -> Result<Infallible, slurmd_link::Error> {
    stand_apart()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_io_events_per_tick(64)
        .thread_keep_alive(Duration::from_secs(1))
        .build()?;
    let tasks = LocalSet::new();
    // Unboxed, the future would be copied down the stack several times.
    let step = tasks.block_on(&runtime, Box::pin(run(listener.into())))?;
    if let Some(step) = step.filter(|step| step.haunted.get()) {
        // This closes the link, so that slurmd lets the job go.
        drop(tasks);
        runtime.block_on(step.outlast_processes());
    }
    // Dropping the runtime would wait for a thread that is stuck on a user's file.
    slurmd_sys::child::exit_at_once(0)
}

fn shut_out_terminal() -> io::Result<()> {
    SigSet::from_iter(UNHEEDED).thread_set_mask()?;
    slurmd_sys::daemon::silence_streams()
}

/// Makes sure that nothing aimed at slurmd's process group reaches us, and that no orphan escapes.
fn stand_apart() -> io::Result<()> {
    let _ = rustix::process::setsid();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(rustix::thread::set_name(c"slurmstepd")?)
}

async fn run(listener: net::UnixListener) -> Result<Option<&'static Step>, slurmd_link::Error> {
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let (mut sender, mut receiver) = slurmd_link::negotiate(listener.accept().await?.0).await?;
    let prepared = match receiver.receive().await {
        Ok(Command::Launch(launch)) => prepare(*launch),
        Ok(_) => Err(refusal(ReturnCode::UNEXPECTED_MESSAGE, "the first command must be a launch")),
        Err(error @ slurmd_link::Error::Unsupported(_)) => {
            Err(refusal(ReturnCode::NOT_SUPPORTED, error))
        }
        Err(error) => return Err(error),
    };
    let (stepd, duty, salvage) = match prepared {
        Ok(prepared) => prepared,
        Err(refusal) => return sender.send(&Reply::Refused(refusal)).await.map(|()| None),
    };
    // The work is ours now, whether or not slurmd lives to hear it.
    if let Err(error) = sender.send(&Reply::Done).await {
        error!("cannot confirm the launch to slurmd: {error}");
    }
    let step = if let Duty::Step(step) = duty { Some(step) } else { None };
    spawn_local(door::link::converse(stepd, step, sender, receiver));
    spawn_local(door::link::serve(stepd, step, listener));
    match (duty, salvage) {
        (Duty::Script(script), None) => script::run(stepd, &script).await,
        (Duty::Script(script), Some(dead)) => script::salvage(stepd, &script, &dead).await,
        (Duty::Step(step), None) => step.run().await,
        (Duty::Step(step), Some(dead)) => step.salvage(&dead).await,
    }
    Ok(step)
}

enum Duty {
    Script(Box<slurmd_link::Script>),
    Step(&'static Step),
}

/// Everything that can still be refused with nothing having run.
fn prepare(
    launch: Launch,
) -> Result<(&'static Stepd, Duty, Option<slurmd_link::Progress>), Refusal> {
    let Launch { serial, settings, work, salvage, cgroup_home } = launch;
    let stepd = Stepd::start(serial, work.identity, settings)?;
    if let Some(home) = &cgroup_home {
        slurmd_cgroup::leave_slurmd(home)
            .map_err(|error| refusal(ReturnCode::SETUP_ENVIRONMENT_ERROR, error))?;
    }
    // A salvage leaves the dead stepd's record, which a further one would need.
    if salvage.is_none() {
        stepd.record_progress(None).map_err(|error| match &error.cause {
            slurmd_link::Error::Io(cause) => io_refusal(ReturnCode::ERROR, cause, &error),
            _ => refusal(ReturnCode::ERROR, &error),
        })?;
    }
    let duty = match work.payload {
        Payload::Script(script) => Duty::Script(script),
        Payload::Step(step) => Duty::Step(Step::prepare(stepd, *step, salvage.is_some())?),
    };
    Ok((stepd, duty, salvage))
}

fn refusal(code: ReturnCode, cause: impl ToString) -> Refusal {
    Refusal { code: code.0, cause: cause.to_string() }
}

/// A full spool keeps its own code, since slurmd drains the node for it.
fn io_refusal(code: ReturnCode, error: &io::Error, cause: impl ToString) -> Refusal {
    let full = error.kind() == io::ErrorKind::StorageFull;
    refusal(if full { ReturnCode(rustix::io::Errno::NOSPC.raw_os_error()) } else { code }, cause)
}

//! From a new process to the work that slurmd gives it.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::sys::socket::{getsockopt, sockopt};
use slurmd_link::{Command, Error, Launch, Payload, Progress, Refusal, Reply, Script};
use slurmd_sys::affinity;
use slurmd_wire::ReturnCode;
use tokio::net::UnixListener;
use tokio::task::LocalSet;
use tracing::{error, warn};

use crate::step::Step;
use crate::stepd::Stepd;
use crate::{UNHEEDED, control, io_refusal, refusal, script};

enum Work {
    /// With the record of the slurmstepd that died over it, if one has.
    Script(Box<Script>, Option<Box<Progress>>),
    Step(&'static Step),
}

pub fn serve() -> Result<Infallible, Error> {
    let listener = io::stdin().as_fd().try_clone_to_owned()?;
    if !getsockopt(&listener, sockopt::AcceptConn).map_err(io::Error::from)? {
        return Err(io::Error::other("standard input is no link socket").into());
    }
    stand_apart()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_io_events_per_tick(64)
        .build()?;
    let tasks = LocalSet::new();
    // Unboxed, the future would be copied down the stack several times.
    tasks.block_on(&runtime, Box::pin(run(listener)))?;
    slurmd_log::flush();
    // A thread may be stuck on a user's file.
    slurmd_sys::child::exit_at_once(0)
}

/// Makes sure that nothing aimed at slurmd's terminal or process group reaches us, and that no orphan escapes.
fn stand_apart() -> io::Result<()> {
    SigSet::from_iter(UNHEEDED).thread_set_mask()?;
    slurmd_sys::daemon::silence_streams()?;
    let _ = nix::unistd::setsid();
    prctl::set_child_subreaper(true)?;
    Ok(prctl::set_name(c"slurmstepd")?)
}

async fn run(listener: OwnedFd) -> Result<(), Error> {
    let listener = std::os::unix::net::UnixListener::from(listener);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let (mut sender, mut receiver) = slurmd_link::negotiate(listener.accept().await?.0).await?;
    let accepted = match receiver.receive().await {
        Ok(Command::Launch(launch)) => accept(*launch),
        Ok(_) => Err(refusal(ReturnCode::UNEXPECTED_MESSAGE, "the first command must be a launch")),
        Err(error @ Error::Unsupported(_)) => Err(refusal(ReturnCode::NOT_SUPPORTED, error)),
        Err(error) => return Err(error),
    };
    let (stepd, work) = match accepted {
        Ok(accepted) => accepted,
        Err(refusal) => return sender.send(&Reply::Refused(refusal)).await,
    };
    // The work is ours now, whether or not slurmd lives to hear it.
    if let Err(error) = sender.send(&Reply::Done).await {
        error!("cannot confirm the launch to slurmd: {error}");
    }
    let step = if let Work::Step(step) = work { Some(step) } else { None };
    let work = async {
        match work {
            Work::Script(script, None) => script::run(stepd, &script).await,
            Work::Script(script, Some(dead)) => script::salvage(stepd, &script, &dead).await,
            Work::Step(step) => step.run().await,
        }
    };
    // The link closes with this, and slurmd lets the job go.
    tokio::select! {
        () = work => {}
        () = control::link::serve(stepd, step, (sender, receiver), listener) => {}
    }
    if let Some(step) = step {
        step.finish_in_background().await;
    }
    Ok(())
}

/// Everything that can still be refused with nothing having run.
fn accept(launch: Launch) -> Result<(&'static Stepd, Work), Refusal> {
    let Launch { serial, settings, work, salvage, cgroup_home } = launch;
    let stepd = Stepd::start(serial, work.identity, settings, salvage.as_ref())?;
    if let Some(home) = &cgroup_home {
        // A script that is outside its job keeps slurmd's CPUs, which may be the reserved ones.
        let is_outside =
            matches!(&work.payload, Payload::Script(script) if script.cgroups.is_none());
        let cpus = is_outside.then(|| affinity::cpus(0).ok()).flatten();
        slurmd_cgroup::leave_slurmd(home)
            .map_err(|error| refusal(ReturnCode::SETUP_ENVIRONMENT_ERROR, error))?;
        if let Some(Err(cause)) = cpus.map(|cpus| affinity::set_cpus(0, &cpus)) {
            warn!("the script cannot stay on slurmd's CPUs: {cause}");
        }
    }
    if salvage.is_none() {
        stepd.record_progress(None, None).map_err(|error| match &error.cause {
            Error::Io(cause) => io_refusal(ReturnCode::ERROR, cause, &error),
            _ => refusal(ReturnCode::ERROR, &error),
        })?;
    }
    let work = match work.payload {
        Payload::Script(script) => Work::Script(script, salvage.map(Box::new)),
        Payload::Step(step) => Work::Step(Step::new(stepd, *step, salvage)?),
    };
    Ok((stepd, work))
}

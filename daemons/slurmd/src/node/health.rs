//! `HealthCheckProgram`. What it finds, it acts on itself; slurmd only runs it and logs a failure.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;
use std::{env, io};

use slurmd_conf::HealthCheck;
use slurmd_sys::{WaitStatus, processes};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::{debug, error};

use crate::node::Node;
use crate::programs;
use crate::startup::HANDED_OVER;
use crate::status::{Awaited, waits};

const KEPT_OUTPUT: usize = 1024;
/// For the last output of a program that has ended, while something that it started holds the pipe.
const LAST_WORDS: Duration = Duration::from_millis(100);

thread_local! {
    /// The process groups of the checks that are under way.
    static RUNNING: RefCell<HashSet<u32>> = RefCell::default();
}

/// For before the first registration, so that a sick node is drained before it gets a job.
pub async fn check_at_start(node: &Node) {
    let is_due = node.setup().config.health_check.as_ref().is_some_and(|check| check.at_start);
    if is_due && env::var_os(HANDED_OVER).is_none() {
        waits::begin(
            Awaited::Registration,
            "HealthCheckProgram, which runs before the node registers",
        );
        check(node, None).await;
        waits::end(Awaited::Registration);
    }
}

/// `healthy` is the controller's view of the node, where it gives one.
pub async fn check(node: &Node, healthy: Option<bool>) {
    let Some(check) = node.setup().config.health_check.clone() else { return };
    let name = node.name();
    let mut variables = vec![("SLURMD_NODENAME", name.as_str())];
    variables.extend(
        healthy.map(|healthy| ("SLURM_NODE_IS_HEALTHY", if healthy { "yes" } else { "no" })),
    );
    let (program, limit) = (check.program.display(), check.timeout.as_secs());
    match run(&check, &variables).await {
        Ok((Some(WaitStatus::SUCCESS), output)) => debug!("health_check success output:{output}"),
        Ok((Some(status), output)) => {
            error!("health_check {} output:{output} ({program})", programs::ending(status))
        }
        Ok((None, output)) => {
            error!("health_check killed after {limit} s output:{output} ({program})")
        }
        Err(cause) => error!("health_check didn't run: {program}: {cause}"),
    }
}

/// No later slurmd would hold them to their time limit.
pub fn stop_all() {
    RUNNING.take().into_iter().for_each(kill_group);
}

/// The wait status, unless time ran out, and the end of the output.
async fn run(
    check: &HealthCheck,
    variables: &[(&str, &str)],
) -> io::Result<(Option<WaitStatus>, String)> {
    let deadline = Instant::now() + check.timeout;
    let (reader, writer) = io::pipe()?;
    let mut output =
        Output { pipe: pipe::Receiver::from_owned_fd(reader.into())?, tail: Vec::new() };
    let (child, mut exit) = programs::spawn(
        programs::bare_command(&check.program, variables)
            .stdout(writer.try_clone()?)
            .stderr(writer),
    )?;
    let group = child.id();
    RUNNING.with_borrow_mut(|running| running.insert(group));
    let ended = timeout_at(deadline, async {
        tokio::select! {
            exit = exit.exit() => exit,
            () = output.read_to_end() => exit.exit().await,
        }
    });
    let status = ended.await.ok().map(|exit| exit.status);
    if processes::signal_group(group, 0).is_err() {
        RUNNING.with_borrow_mut(|running| running.remove(&group));
    }
    let _ = timeout(LAST_WORDS, output.read_to_end()).await;
    let text = String::from_utf8_lossy(output.tail.trim_ascii()).into_owned();
    // As in stock, what it left in its group may run for as long as it holds the pipe.
    spawn_local(async move {
        let _ = timeout_at(deadline, output.read_to_end()).await;
        // Once the program has ended, a process with its number is a stranger.
        let reused = status.is_some() && processes::signal(group, 0).is_ok();
        if RUNNING.with_borrow_mut(|running| running.remove(&group)) && !reused {
            kill_group(group);
        }
    });
    Ok((status, text))
}

fn kill_group(group: u32) {
    let _ = processes::signal_group(group, nix::libc::SIGKILL);
}

struct Output {
    pipe: pipe::Receiver,
    tail: Vec<u8>,
}

impl Output {
    async fn read_to_end(&mut self) {
        let mut piece = [0; 4096];
        while let Ok(count @ 1..) = self.pipe.read(&mut piece).await {
            self.tail.extend(&piece[..count]);
            self.tail.drain(..self.tail.len().saturating_sub(KEPT_OUTPUT));
        }
    }
}

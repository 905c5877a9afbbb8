//! Running the site's programs one after the other. A helper finds and runs them, since even looking
//! for a file can hang.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slurmd_link::Variable;
use slurmd_sys::WaitStatus;
use slurmd_sys::alarm::Alarm;
use slurmd_sys::children::Children;
use slurmd_sys::script_runner::{Script, Streams};
use tokio::time::timeout;
use tracing::{debug, error};

use super::deadline::Deadline;
use crate::process::{Helper, Parent};
use crate::waiting::{self, Awaited};

const OUTPUT_KEPT: usize = 2048;
/// What the helper gets beyond the limit, to end a program and say so.
const SLACK: Duration = Duration::from_secs(2);

/// Why a program did not pass. It has been logged.
pub struct Failure {
    pub status: WaitStatus,
    pub cause: String,
    pub output: Option<String>,
}

impl Failure {
    pub fn new(status: WaitStatus, cause: String, output: Option<String>) -> Self {
        match output.as_deref() {
            None => error!("{cause}"),
            Some("") => error!("{cause}; it printed nothing"),
            Some(output) => error!("{cause}; its last output: {output}"),
        }
        Self { status, cause, output }
    }

    /// With the status that a shell would give.
    pub fn not_run(cause: String) -> Self {
        Self::new(WaitStatus::exited(127), cause, None)
    }
}

/// From the helper.
#[derive(Serialize, Deserialize)]
enum Note {
    Starting(String),
    /// The program has passed, and its background work holds its output.
    AwaitingBackground,
    /// There is no status if its time ran out.
    Ended {
        status: Option<u32>,
        output: Option<String>,
        was_outlasted: bool,
    },
    NotRun(String),
    AllPassed,
}

pub struct Programs<'a> {
    pub environment: &'a [Variable],
    /// For each program, and for finding them.
    pub limit: Option<Duration>,
    /// Into the cgroups that they run in.
    pub entrances: &'a [OwnedFd],
}

impl Programs<'_> {
    /// Stops at the first that fails. Until they are found, `name` stands for them.
    pub async fn run(
        &self,
        children: &'static Children,
        name: &str,
        find: impl FnOnce() -> Result<Vec<PathBuf>, String>,
    ) -> Result<(), Failure> {
        let mut deadline = self.deadline();
        let entrances = Vec::from_iter(self.entrances.iter().map(AsFd::as_fd));
        let helper = Helper::start(children, &entrances, |_, parent| {
            parent.tell(
                &find()
                    .and_then(|paths| self.run_each(&paths, parent))
                    .map_or_else(Note::NotRun, |()| Note::AllPassed),
            )
        });
        let mut helper =
            helper.map_err(|cause| Failure::not_run(format!("cannot run {name}: {cause}")))?;
        let seconds = self.limit.unwrap_or_default().as_secs();
        let limit = self.limit.map(|_| format!(", for at most {seconds} s")).unwrap_or_default();
        let (mut path, mut awaited) = (name.to_owned(), format!("{name}{limit}"));
        loop {
            let _waiting = waiting::on(Awaited::Script, awaited.clone());
            let late = Note::Ended { status: None, output: None, was_outlasted: false };
            let note = deadline.wait_for(helper.next()).await.map_or(Some(late), |it| Some(it?.0));
            let (status, how, output) = match note {
                Some(Note::Starting(next)) => {
                    (awaited, path, deadline) = (format!("{next}{limit}"), next, self.deadline());
                    continue;
                }
                Some(Note::AwaitingBackground) => {
                    awaited = format!("what {path} left running, which holds its output");
                    continue;
                }
                Some(Note::Ended { status: Some(0), was_outlasted, .. }) => {
                    match was_outlasted {
                        true => error!(
                            "what {path} left running holds its output past the time limit, and is killed"
                        ),
                        false => debug!("{path} ended well"),
                    }
                    continue;
                }
                Some(Note::AllPassed) => {
                    let _ = timeout(SLACK, helper.exit()).await;
                    return Ok(());
                }
                Some(Note::NotRun(cause)) => return Err(Failure::not_run(cause)),
                Some(Note::Ended { status: Some(status), output, .. }) => {
                    (WaitStatus(status), format!("failed with {}", WaitStatus(status)), output)
                }
                Some(Note::Ended { output, .. }) => (
                    WaitStatus::KILLED,
                    format!("timed out after {seconds} s and was killed"),
                    output,
                ),
                None => {
                    let status = helper.exit().await;
                    children.signal(nix::libc::SIGKILL);
                    (
                        WaitStatus::KILLED,
                        format!("was killed, since its parent ended with {status}"),
                        None,
                    )
                }
            };
            return Err(Failure::new(status, format!("{path} {how}"), output));
        }
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.limit.map(|limit| limit.saturating_add(SLACK)))
    }

    /// In the helper. The slurmstepd goes by the first that fails.
    fn run_each(&self, paths: &[PathBuf], parent: Parent<'_>) -> Result<(), String> {
        slurmd_cgroup::enter(self.entrances)
            .map_err(|cause| format!("cannot enter the job's cgroups: {cause}"))?;
        for path in paths {
            if !self
                .run_one(path, parent)
                .map_err(|cause| format!("cannot run {}: {cause}", path.display()))?
            {
                break;
            }
        }
        Ok(())
    }

    fn run_one(&self, path: &Path, parent: Parent<'_>) -> io::Result<bool> {
        // If this process is stopped, it still sees how the program has ended.
        let _alarm = self.limit.map(Alarm::after);
        parent.tell(&Note::Starting(path.display().to_string()));
        let script = Script {
            path,
            environment: self.environment,
            limit: self.limit,
            streams: Streams::Kept(OUTPUT_KEPT),
        };
        let ended = script.run(|| parent.tell(&Note::AwaitingBackground))?;
        parent.tell(&Note::Ended {
            status: ended.status.map(|status| status.0),
            output: Some(String::from_utf8_lossy(ended.output.trim_ascii()).into()),
            was_outlasted: ended.was_outlasted,
        });
        Ok(ended.status.is_some_and(WaitStatus::is_success))
    }
}

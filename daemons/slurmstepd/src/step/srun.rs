//! Telling srun that the tasks have started, and how they ended. It waits for ever for both.

use std::collections::BTreeMap;
use std::time::Duration;

use slurmd_auth::Reader;
use slurmd_link::StepState;
use slurmd_rpc::{Backoff, CallError, FrameError, Peer};
use slurmd_wire::{LaunchTasksResponse, Message, ReturnCode, TaskExit, Version};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Step, TaskState};

/// Tasks that end within this time of each other are reported together.
const GATHERING: Duration = Duration::from_millis(100);
/// A stopped srun finds the message when it wakes, and would take a second copy for news.
const ANSWER_PATIENCE: Duration = Duration::from_secs(24 * 3600);
const TRIES: u32 = 6;

impl Step {
    /// The last exits wait for `output_taken`, since srun stops reading soon after it has them all.
    pub(super) async fn keep_srun_informed(&self, output_taken: oneshot::Receiver<()>) {
        if self.spec.srun.is_none() {
            return;
        }
        self.until_stopped_for_debugger().await;
        self.tell_launch(ReturnCode::SUCCESS).await;
        let ended =
            |tasks: &Vec<TaskState>| tasks.iter().filter(|task| task.status.is_some()).count();
        let (mut tasks, mut told) = (self.tasks.subscribe(), Vec::new());
        loop {
            let told_count = told.iter().filter(|told| **told).count();
            let _ = tasks.wait_for(|tasks| ended(tasks) > told_count || tasks.is_empty()).await;
            if timeout(GATHERING, tasks.wait_for(|tasks| ended(tasks) == tasks.len())).await.is_ok()
            {
                break;
            }
            self.tell_exits(&mut told).await;
        }
        if output_taken.await.is_ok() && self.holds_last_exits() {
            self.held_exits.set(self.untold_exits(&mut told));
        } else {
            self.tell_exits(&mut told).await;
        }
    }

    /// srun ends its job once it has every exit, and the epilog is to see the step's exit code. Waiting
    /// for other nodes too is for the releases that do so, unless the failure is to end their tasks.
    fn holds_last_exits(&self) -> bool {
        let has_failed = self.out_of_memory.get()
            || self.tasks.borrow().iter().any(|task| task.status != Some(0));
        if has_failed && self.descendants.borrow().all_done() {
            return true;
        }
        self.release.reports_step_before_last_exits
            && !(has_failed && self.spec.ends_on_failure.is_some())
    }

    /// Sends them once the step is `reported`, or the controller turns out to be away.
    pub(super) async fn tell_held_exits(&self, reported: oneshot::Receiver<()>) {
        let exits = self.held_exits.take();
        if exits.is_empty() {
            return;
        }
        let mut state = self.stepd.state.subscribe();
        tokio::select! {
            _ = reported => {}
            _ = state.wait_for(|state| *state == StepState::AwaitingController) => {}
        }
        self.last_words(async {
            for exit in &exits {
                self.tell_srun(exit).await;
            }
        })
        .await;
    }

    pub(super) async fn tell_launch(&self, return_code: ReturnCode) {
        let pids = self.tasks.borrow().iter().map(|task| task.pid).collect();
        let task_ids = self.spec.tasks.iter().map(|task| task.id).collect();
        let response = LaunchTasksResponse {
            step_id: self.id,
            return_code,
            node_name: self.stepd.node.clone(),
            pids,
            task_ids,
        };
        self.tell_srun(&Message::LaunchTasksResponse(response)).await;
    }

    pub(super) async fn tell_exits(&self, told: &mut Vec<bool>) {
        for exit in self.untold_exits(told) {
            self.tell_srun(&exit).await;
        }
    }

    /// One message for each status among the ended tasks that are not yet `told`.
    pub(super) fn untold_exits(&self, told: &mut Vec<bool>) -> Vec<Message> {
        told.resize(self.spec.tasks.len(), false);
        let mut by_status: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for ((task, state), told) in
            self.spec.tasks.iter().zip(self.tasks.borrow().iter()).zip(told)
        {
            if let Some(status) = state.status.filter(|_| !*told) {
                let excused = self.excused.get() && status & 0x7f != 0;
                by_status
                    .entry(self.reported(if excused { 0 } else { status }))
                    .or_default()
                    .push(task.id);
                *told = true;
            }
        }
        let exit = |(status, task_ids)| TaskExit { step_id: self.id, status, task_ids };
        by_status.into_iter().map(exit).map(Message::TaskExit).collect()
    }

    async fn tell_srun(&self, message: &Message) {
        let Some(srun) = &self.spec.srun else { return };
        let (Some(address), Ok(version)) = (srun.messages, Version::from_wire(srun.protocol))
        else {
            return;
        };
        let peer = Peer { address, version, reader: Reader::Uid(srun.uid) };
        let mut pauses = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
        let mut failures = 0;
        loop {
            let Err(error) = self.stepd.peers.client.call(peer, message, ANSWER_PATIENCE).await
            else {
                return;
            };
            match &error {
                CallError::Connect(cause)
                    if cause.kind() == std::io::ErrorKind::ConnectionRefused =>
                {
                    failures = TRIES
                }
                // Our munged or slurmd is away. Asking it again costs nobody anything.
                CallError::Sign(_) => pauses.reset(),
                // srun's host is away, and srun may well be waiting.
                CallError::Connect(_) | CallError::NoReply(FrameError::TimedOut) => {}
                _ => failures += 1,
            }
            if failures >= TRIES {
                return warn!("cannot send {} to srun at {address}: {error}", message.name());
            }
            sleep(pauses.next_delay()).await;
        }
    }
}

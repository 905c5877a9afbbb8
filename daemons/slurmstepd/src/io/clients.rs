//! The output for a step's sattach clients.
//!
//! A slow client slows the tasks, as srun does. One that has stalled misses output instead, and is
//! told so: looking on must not be able to hang a job.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};

use slurmd_wire::stdio::{IoHeader, IoKind};
use tokio::sync::{mpsc, watch};

use super::history::{Batch, History, frame};
use super::input::Input;

const MOST_CLIENTS: usize = 64;
/// What may wait for a client, here and again in the kernel. Little, so that slow reading shows.
pub const BACKLOG: usize = 128 << 10;
/// The same once the step is killed, so that no client keeps a task from its last words.
const LAST_BACKLOG: usize = 2 << 20;
const GAP_NOTICE: &[u8] = b"sattach: error: output was skipped while this sattach did not read\n";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Running,
    /// The tasks are gone. What is in their pipes is queued, however far behind a client is.
    Ending,
    Over,
}

/// What the step has that a client can take part in.
#[derive(Default)]
pub struct Offer {
    pub stdout: u32,
    pub stderr: u32,
    pub inputs: Rc<[Input]>,
}

#[derive(Default)]
pub struct Clients {
    pub offer: OnceCell<Offer>,
    pub history: RefCell<History>,
    phase: watch::Sender<Phase>,
    queues: RefCell<Vec<Weak<Queue>>>,
}

/// One client's. Dropping it frees its place.
pub struct Queue {
    /// `None` is the end.
    batches: mpsc::UnboundedSender<Option<Batch>>,
    pub state: watch::Sender<Backlog>,
    is_skipping: Cell<bool>,
}

#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub bytes: usize,
    /// The client has stopped reading, or gone.
    pub is_stalled: bool,
    pub is_doomed: bool,
}

impl Backlog {
    pub fn has_room(&self) -> bool {
        self.bytes <= if self.is_doomed { LAST_BACKLOG } else { BACKLOG }
    }
}

impl Clients {
    /// With the latest output in it. `None` if there are too many.
    pub fn new_queue(&self) -> Option<(Rc<Queue>, mpsc::UnboundedReceiver<Option<Batch>>)> {
        let mut queues = self.queues.borrow_mut();
        queues.retain(|queue| queue.strong_count() > 0);
        if queues.len() >= MOST_CLIENTS {
            return None;
        }
        let (batches, receiver) = mpsc::unbounded_channel();
        let queue =
            Rc::new(Queue { batches, state: Default::default(), is_skipping: false.into() });
        queue.push(self.history.borrow().replay().into());
        queues.push(Rc::downgrade(&queue));
        Some((queue, receiver))
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_modify(|current| *current = phase.max(*current));
        if phase == Phase::Over {
            self.present().iter().for_each(|queue| drop(queue.batches.send(None)));
        }
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub async fn reach(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|current| *current >= phase).await;
    }

    fn present(&self) -> Vec<Rc<Queue>> {
        self.queues.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    /// Returns once each client has room for it, or has stalled. `untaken` is for [`History::push`].
    pub async fn show(&self, batch: &Batch, untaken: impl FnOnce() -> usize) {
        // The end of a stream is kept for last, since sattach hangs up when it has them all.
        if batch.len() <= IoHeader::SIZE {
            return;
        }
        self.history.borrow_mut().push(batch, untaken);
        for queue in self.present() {
            let mut state = queue.state.subscribe();
            tokio::select! {
                biased;
                _ = state.wait_for(|backlog| backlog.has_room() || backlog.is_stalled) => {}
                () = self.reach(Phase::Ending) => {}
                () = queue.batches.closed() => {}
            }
            if queue.state.borrow().has_room() || self.phase() > Phase::Running {
                queue.is_skipping.set(false);
                queue.push(Rc::clone(batch));
            } else if !queue.is_skipping.replace(true) {
                queue.push(frame(IoKind::Stderr, GAP_NOTICE).into());
            }
        }
    }
}

impl Queue {
    fn push(&self, batch: Batch) {
        self.state.send_modify(|backlog| backlog.bytes += batch.len());
        let _ = self.batches.send(Some(batch));
    }
}

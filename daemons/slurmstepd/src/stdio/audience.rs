//! The sattach clients of a step, and the recent output that a new one is shown first.
//!
//! A slow client slows the tasks, as srun does. One that has stopped reading misses output instead,
//! and is told so: looking on must not be able to hang a job.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustix::net::sockopt;
use slurmd_wire::stdio::{IoHeader, IoInit, IoKind};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};

use super::relay::{Input, connect, listen};

const REPLAYED_FRAMES: usize = 128;
const MOST_CLIENTS: usize = 64;
/// What may wait for a client, here and again in the kernel. Little, so that slow reading shows.
const BACKLOG: usize = 128 << 10;
/// The same once the tasks are gone, when nobody waits for a client any more.
const LAST_BACKLOG: usize = 8 << 20;
/// How long a client may take nothing before it counts as stopped.
const PATIENCE: Duration = Duration::from_secs(10);
const GAP_NOTICE: &[u8] = b"sattach: error: output was skipped while this sattach did not read\n";

/// Whole frames.
pub type Batch = Rc<Vec<u8>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Running,
    /// The tasks are gone, and their pipes are being emptied.
    Ending,
    Over,
}

/// What the step has that a client can take part in.
#[derive(Default)]
pub struct Streams {
    pub stdout: u32,
    pub stderr: u32,
    pub inputs: Rc<[Input]>,
}

#[derive(Default)]
pub struct Audience {
    pub streams: OnceCell<Streams>,
    phase: watch::Sender<Phase>,
    recent: RefCell<Recent>,
    clients: RefCell<Vec<Weak<Queue>>>,
}

struct Queue {
    /// `None` is the end.
    batches: mpsc::UnboundedSender<Option<Batch>>,
    bytes: watch::Sender<usize>,
    /// When the client last took something, or had nothing to take.
    active: Cell<Instant>,
    skipping: Cell<bool>,
}

/// One client's place. Dropping it frees that.
pub struct Seat<'a> {
    audience: &'a Audience,
    queue: Rc<Queue>,
    batches: mpsc::UnboundedReceiver<Option<Batch>>,
}

impl Audience {
    /// `None` if every seat is taken.
    pub fn seat(&self) -> Option<Seat<'_>> {
        let mut clients = self.clients.borrow_mut();
        clients.retain(|client| client.strong_count() > 0);
        if clients.len() >= MOST_CLIENTS {
            return None;
        }
        let (sender, batches) = mpsc::unbounded_channel();
        let queue = Rc::new(Queue {
            batches: sender,
            bytes: Default::default(),
            active: Instant::now().into(),
            skipping: false.into(),
        });
        queue.push(self.recent.borrow().replay().into());
        clients.push(Rc::downgrade(&queue));
        Some(Seat { audience: self, queue, batches })
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
        if phase == Phase::Over {
            self.present().iter().for_each(|client| drop(client.batches.send(None)));
        }
    }

    pub fn is_over(&self) -> bool {
        *self.phase.borrow() == Phase::Over
    }

    /// An old batch's memory if there is one, so that a flood does not keep moving the heap's end.
    pub fn empty_batch(&self, capacity: usize) -> Vec<u8> {
        let mut batch = std::mem::take(&mut self.recent.borrow_mut().spare);
        batch.clear();
        // The next ones may be kept for long, and must not each hold a flood's worth.
        if batch.capacity() > 2 * capacity {
            batch.shrink_to(capacity);
        }
        batch.reserve_exact(capacity);
        batch
    }

    pub fn has_seen_output(&self) -> bool {
        self.recent.borrow().frames > 0
    }

    async fn ending(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase > Phase::Running).await;
    }

    fn present(&self) -> Vec<Rc<Queue>> {
        self.clients.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    pub async fn show(&self, batch: &Batch) {
        // The end of a stream is kept for last, since sattach hangs up when it has them all.
        if batch.len() <= IoHeader::SIZE {
            return;
        }
        self.recent.borrow_mut().push(Rc::clone(batch));
        for client in self.present() {
            tokio::select! {
                biased;
                () = client.room() => {}
                () = self.ending() => {}
                () = client.batches.closed() => {}
            }
            let limit = if *self.phase.borrow() > Phase::Running { LAST_BACKLOG } else { BACKLOG };
            if *client.bytes.borrow() <= limit {
                client.skipping.set(false);
                client.push(Rc::clone(batch));
            } else if !client.skipping.replace(true) {
                client.push(frame(IoKind::Stderr, GAP_NOTICE).into());
            }
        }
    }
}

impl Queue {
    fn push(&self, batch: Batch) {
        if *self.bytes.borrow() == 0 {
            self.active.set(Instant::now());
        }
        self.bytes.send_modify(|bytes| *bytes += batch.len());
        let _ = self.batches.send(Some(batch));
    }

    /// Returns once there is room, or the client counts as stopped.
    async fn room(&self) {
        let mut bytes = self.bytes.subscribe();
        while *bytes.borrow_and_update() > BACKLOG && !self.skipping.get() {
            if timeout_at(self.active.get() + PATIENCE, bytes.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Seat<'_> {
    /// Serves the client's standard I/O until it hangs up. An error means that it was never reached.
    pub async fn serve(
        mut self,
        address: SocketAddr,
        init: IoInit,
        patience: Duration,
    ) -> io::Result<()> {
        let none = Streams::default();
        let streams = self.audience.streams.get().unwrap_or(&none);
        let init =
            IoInit { stdout_streams: streams.stdout, stderr_streams: streams.stderr, ..init };
        let stream = connect(address, patience).await?;
        sockopt::set_socket_send_buffer_size(&stream, BACKLOG)?;
        let socket = stream.as_fd().try_clone_to_owned()?;
        let (reader, mut writer) = stream.into_split();
        let write = async {
            writer.write_all(&init.encode_with_length()).await?;
            while let Some(Some(batch)) = self.batches.recv().await {
                writer.write_all(&batch).await?;
                self.queue.active.set(Instant::now());
                self.queue.bytes.send_modify(|bytes| *bytes -= batch.len());
            }
            let ends = |kind, count: u32| frame(kind, b"").repeat(count as usize);
            let ends = [ends(IoKind::Stdout, streams.stdout), ends(IoKind::Stderr, streams.stderr)];
            writer.write_all(&ends.concat()).await?;
            // Closing with input unread would discard what the client has yet to receive.
            writer.shutdown().await?;
            std::future::pending::<io::Result<()>>().await
        };
        // The kernel goes on delivering after this process has gone.
        let widen = async {
            self.audience.ending().await;
            let _ = sockopt::set_socket_send_buffer_size_force(&socket, LAST_BACKLOG);
            std::future::pending().await
        };
        tokio::select! {
            _ = write => {}
            () = listen(reader, Rc::clone(&streams.inputs), Default::default()) => {}
            () = widen => {}
        }
        Ok(())
    }
}

fn frame(kind: IoKind, data: &[u8]) -> Vec<u8> {
    let length = u32::try_from(data.len()).unwrap_or_default();
    [&IoHeader { kind, length, ..Default::default() }.encode(), data].concat()
}

fn frames(mut batch: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let header = IoHeader::decode(*batch.first_chunk()?).ok()?;
        batch.split_off(..IoHeader::SIZE + header.length as usize)
    })
}

/// The newest batches, each with its number of frames. They are shared, so keeping them copies nothing.
#[derive(Default)]
struct Recent {
    batches: VecDeque<(Batch, usize)>,
    frames: usize,
    /// The last batch that was let go.
    spare: Vec<u8>,
}

impl Recent {
    fn push(&mut self, batch: Batch) {
        let count = frames(&batch).count();
        self.frames += count;
        self.batches.push_back((batch, count));
        while let Some(&(_, oldest)) = self.batches.front()
            && self.frames - oldest >= REPLAYED_FRAMES
        {
            self.frames -= oldest;
            let unshared = self.batches.pop_front().and_then(|(batch, _)| Rc::into_inner(batch));
            self.spare = unshared.unwrap_or_default();
        }
    }

    fn replay(&self) -> Vec<u8> {
        let all = self.batches.iter().flat_map(|(batch, _)| frames(batch));
        all.skip(self.frames.saturating_sub(REPLAYED_FRAMES)).collect::<Vec<_>>().concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(numbers: std::ops::Range<u32>) -> Vec<u8> {
        numbers.flat_map(|number| frame(IoKind::Stdout, number.to_string().as_bytes())).collect()
    }

    #[test]
    fn exactly_the_last_frames_are_replayed_and_little_more_is_kept() {
        let mut recent = Recent::default();
        recent.push(numbered(0..7).into());
        assert_eq!(recent.replay(), numbered(0..7));
        (1..100).for_each(|batch| recent.push(numbered(batch * 7..batch * 7 + 7).into()));
        assert_eq!(recent.replay(), numbered(700 - 128..700));
        assert_eq!(recent.frames, 133);
    }
}

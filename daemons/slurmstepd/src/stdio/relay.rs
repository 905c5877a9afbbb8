//! Copying between the tasks and srun. Nothing is queued: while srun does not read, neither do we,
//! and the tasks block.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use slurmd_link::Srun;
use slurmd_sys::descriptors::Watched;
use slurmd_wire::Version;
use slurmd_wire::stdio::{IoHeader, IoInit, IoKind, WindowSize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};
use tracing::{debug, warn};

use super::audience::{Audience, Phase, Streams};
use super::lines::{append_labelled, next_piece};
use super::pacing::PacedStream;

/// What all of a step's streams together may hold while srun does not read.
const OUTPUT_BUDGET: usize = 1 << 20;
/// How far a task may fall behind the others in reading its input, in frames.
const INPUT_FRAMES: usize = 1024;

/// What a pipe holds. Wider pipes and reads cost more, since the bytes leave the CPU's cache.
const LARGEST_READ: usize = 64 << 10;

thread_local! {
    /// Where every stream is read into. It takes memory only as far as it has been filled.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The reading end of a task's output.
pub struct Source {
    pub descriptor: OwnedFd,
    pub destination: Destination,
}

pub enum Destination {
    Srun { kind: IoKind, local_task: u16, global_task: u16 },
    File { file: Arc<File>, label: String },
}

/// The writing end of a task's input.
pub struct Sink {
    pub descriptor: OwnedFd,
    pub task: u16,
}

/// Absent once srun has gone. Output is then dropped, so that the tasks can finish.
type Outlet = Rc<Mutex<Option<PacedStream>>>;

pub struct Relay {
    pumps: Vec<JoinHandle<()>>,
    /// srun closes the connection once it has read the end of every stream.
    receipt: Option<JoinHandle<()>>,
    writers_gone: watch::Sender<bool>,
    audience: Rc<Audience>,
}

impl Relay {
    pub async fn start(
        srun: &Srun,
        sources: Vec<Source>,
        sinks: Vec<Sink>,
        audience: Rc<Audience>,
        patience: Duration,
    ) -> io::Result<Self> {
        let count = |wanted| {
            let bound = |source: &&Source| matches!(source.destination, Destination::Srun { kind, .. } if kind == wanted);
            u32::try_from(sources.iter().filter(bound).count()).unwrap_or(u32::MAX)
        };
        let init = IoInit {
            version: Version::from_wire(srun.protocol).map_err(io::Error::other)?,
            node_id: srun.node_index,
            stdout_streams: count(IoKind::Stdout),
            stderr_streams: count(IoKind::Stderr),
            key: srun.stdio_key.as_bytes().into(),
        };
        let outlet = Outlet::default();
        let mut receipt = None;
        if let Some(address) = srun.stdio {
            let (reader, mut writer) = connect(address, patience).await?.into_split();
            writer.write_all(&init.encode_with_length()).await?;
            *outlet.lock().await = Some(PacedStream::new(writer));
            let inputs = sinks.into_iter().map(feed).collect::<io::Result<_>>()?;
            let (stdout, stderr) = (init.stdout_streams, init.stderr_streams);
            let _ = audience.streams.set(Streams { stdout, stderr, inputs: Rc::clone(&inputs) });
            let listening = spawn_local(listen(reader, inputs, Rc::clone(&outlet)));
            receipt = (init.stdout_streams > 0 || init.stderr_streams > 0).then_some(listening);
        }
        let writers_gone = watch::Sender::new(false);
        let chunk = (OUTPUT_BUDGET / 2 / sources.len().max(1)).clamp(4 << 10, LARGEST_READ);
        let mut pumps = Vec::new();
        for Source { descriptor, destination } in sources {
            let pump = Pump {
                destination,
                outlet: Rc::clone(&outlet),
                audience: Rc::clone(&audience),
                chunk,
                whole_lines: srun.line_buffered,
            };
            pumps.push(spawn_local(pump.run(Watched::new(descriptor)?, writers_gone.subscribe())));
        }
        Ok(Self { pumps, receipt, writers_gone, audience })
    }

    /// For when the step's processes are gone. Returns once srun has all of their output. If there
    /// was none, that is at once, with a task that ends when srun hangs up.
    pub async fn drain(self) -> Option<JoinHandle<()>> {
        self.writers_gone.send_replace(true);
        self.audience.enter(Phase::Ending);
        for pump in self.pumps {
            let _ = pump.await;
        }
        if !self.audience.has_seen_output() {
            return self.receipt;
        }
        let _ = self.receipt?.await;
        None
    }
}

pub(super) async fn connect(address: SocketAddr, patience: Duration) -> io::Result<TcpStream> {
    let attempt = tokio::time::timeout(patience, TcpStream::connect(address)).await;
    let stream =
        attempt.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot reach srun at {address}: {error}"))
        })?;
    stream.set_nodelay(true)?;
    rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
    Ok(stream)
}

struct Pump {
    destination: Destination,
    outlet: Outlet,
    audience: Rc<Audience>,
    chunk: usize,
    whole_lines: bool,
}

impl Pump {
    async fn run(self, source: Watched, mut writers_gone: watch::Receiver<bool>) {
        let mut unfinished = Vec::new();
        loop {
            let read = |source: BorrowedFd<'_>| self.read(source, &unfinished);
            // Something outside the step may hold the pipe open, so at the end empty is enough.
            let read = tokio::select! {
                biased;
                read = source.read_with(read) => read,
                _ = writers_gone.wait_for(|gone| *gone) => read(source.as_fd()),
            };
            let Ok(Some((output, rest))) = read else { break };
            unfinished = rest;
            self.deliver(output).await;
        }
        let last_pieces = [unfinished.as_slice()].into_iter().filter(|rest| !rest.is_empty());
        self.deliver(self.package(last_pieces, unfinished.len())).await;
        self.deliver(self.package([&[][..]].into_iter(), 0)).await;
    }

    /// What is ready to deliver, and the line that is then unfinished. `None` at the end.
    fn read(
        &self,
        source: BorrowedFd<'_>,
        unfinished: &[u8],
    ) -> io::Result<Option<(Vec<u8>, Vec<u8>)>> {
        SCRATCH.with_borrow_mut(|bytes| {
            bytes.clear();
            bytes.reserve_exact(IoHeader::MAX_DATA + self.chunk);
            bytes.extend_from_slice(unfinished);
            let len = rustix::io::read(source, rustix::buffer::spare_capacity(bytes))?;
            let mut pending = bytes.as_slice();
            let pieces = std::iter::from_fn(|| next_piece(&mut pending, self.whole_lines));
            let output = self.package(pieces, bytes.len());
            Ok((len > 0).then(|| (output, pending.to_vec())))
        })
    }

    /// An empty piece is the end of the stream.
    fn package<'a>(&self, pieces: impl Iterator<Item = &'a [u8]>, len: usize) -> Vec<u8> {
        let mut output = self.audience.empty_batch(len + len / 32 + 2 * IoHeader::SIZE);
        for piece in pieces {
            match self.destination {
                Destination::File { ref label, .. } => append_labelled(&mut output, label, piece),
                Destination::Srun { kind, local_task, global_task } => {
                    let length = u32::try_from(piece.len()).unwrap_or_default();
                    output.extend(IoHeader { kind, global_task, local_task, length }.encode());
                    output.extend_from_slice(piece);
                }
            }
        }
        output
    }

    async fn deliver(&self, output: Vec<u8>) {
        match &self.destination {
            _ if output.is_empty() => {}
            Destination::Srun { .. } => {
                let output = Rc::new(output);
                self.audience.show(&output).await;
                send(&self.outlet, &output).await;
            }
            Destination::File { file, .. } => {
                // One write at a time keeps this to one thread, however slow the file is.
                let (_turn, file) = (self.outlet.lock().await, Arc::clone(file));
                if let Ok(Err(error)) = spawn_blocking(move || (&*file).write_all(&output)).await {
                    debug!("cannot write labelled output: {error}");
                }
            }
        }
    }
}

async fn send(outlet: &Outlet, bytes: &[u8]) {
    let mut outlet = outlet.lock().await;
    if let Some(srun) = outlet.as_mut()
        && let Err(error) = srun.write_all(bytes).await
    {
        warn!("srun has gone, so further output is dropped: {error}");
        *outlet = None;
    }
}

pub(super) type Input = (u16, mpsc::Sender<Rc<[u8]>>);

fn feed(sink: Sink) -> io::Result<Input> {
    let stdin = Watched::new(sink.descriptor)?;
    let (sender, mut frames) = mpsc::channel::<Rc<[u8]>>(INPUT_FRAMES);
    spawn_local(async move {
        // Only srun's empty frame ends the input. Lost input must not pass for complete.
        loop {
            let Some(frame) = frames.recv().await else { return std::future::pending().await };
            if frame.is_empty() || stdin.write_all(&frame).await.is_err() {
                break;
            }
        }
    });
    Ok((sink.task, sender))
}

pub(super) async fn listen(srun: OwnedReadHalf, inputs: Rc<[Input]>, outlet: Outlet) {
    // The buffer is made only for an srun that has something to say.
    if srun.readable().await.is_err() {
        return;
    }
    let mut srun = BufReader::new(srun);
    let mut header = [0; IoHeader::SIZE];
    while srun.read_exact(&mut header).await.is_ok() {
        let header = match IoHeader::decode(header) {
            Ok(header) => header,
            Err(error) => {
                return warn!(
                    "srun sent a bad input frame, so its input is no longer read: {error}"
                );
            }
        };
        let mut data = vec![0; header.length as usize];
        if srun.read_exact(&mut data).await.is_err() {
            return;
        }
        if header.kind == IoKind::ConnectionTest {
            send(&outlet, &IoHeader { length: 0, ..header }.encode()).await;
        }
        let data = Rc::from(data);
        for (task, input) in inputs.iter() {
            if header.kind == IoKind::AllStdin
                || (header.kind == IoKind::Stdin && header.global_task == *task)
            {
                let _ = input.send(Rc::clone(&data)).await;
            }
        }
    }
}

/// Gives the terminal each new size that `srun --pty` sends.
pub async fn follow_resizes(srun: SocketAddr, master: OwnedFd, patience: Duration) {
    let mut stream = match connect(srun, patience).await {
        Ok(stream) => stream,
        Err(error) => return warn!("the terminal will keep its size: {error}"),
    };
    let mut size = [0; WindowSize::SIZE];
    while stream.read_exact(&mut size).await.is_ok() {
        let WindowSize { columns, rows } = WindowSize::decode(size);
        let _ = slurmd_sys::terminal::resize(&master, columns, rows);
    }
}

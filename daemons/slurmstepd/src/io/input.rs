//! What srun and sattach send to the tasks: their input, and the size of their terminal.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use slurmd_net::Stream;
use slurmd_sys::descriptors::Watched;
use slurmd_wire::stdio::{IoHeader, IoKind, WindowSize};
use tokio::io::{AsyncReadExt, BufReader, ReadHalf};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::sleep;
use tracing::warn;

use super::connection::{Connection, Dialer};

/// How far a task may fall behind the others in reading its input, in frames.
const INPUT_FRAMES: usize = 1024;
/// A frame holds at most 1 KiB, and each write wakes the task.
const BATCH_FRAMES: usize = 32;
/// After so many full frames in a row, input is in bulk, and a pause lets the next ones gather.
const BULK_FRAMES: usize = 64;
const PAUSE: Duration = Duration::from_millis(1);

/// The writing end of a task's input.
pub struct Sink {
    pub descriptor: OwnedFd,
    pub task: u16,
}

pub type Input = (u16, mpsc::Sender<Rc<[u8]>>);

pub fn feed(sink: Sink) -> io::Result<Input> {
    let stdin = Watched::new(sink.descriptor)?;
    let (sender, mut frames) = mpsc::channel::<Rc<[u8]>>(INPUT_FRAMES);
    spawn_local(async move {
        // Only srun's empty frame ends the input. Lost input must not pass for complete.
        loop {
            let mut batch = Vec::new();
            if frames.recv_many(&mut batch, BATCH_FRAMES).await == 0 {
                return std::future::pending().await;
            }
            let end = batch.iter().position(|frame| frame.is_empty());
            let bytes = batch[..end.unwrap_or(batch.len())].concat();
            if stdin.write_all(&bytes).await.is_err() || end.is_some() {
                break;
            }
        }
    });
    Ok((sink.task, sender))
}

/// Until the client hangs up.
pub async fn listen(srun: ReadHalf<Stream>, inputs: &[Input], answers: Option<&Connection>) {
    let note = |error| answers.into_iter().for_each(|connection| connection.note_error(&error));
    // Most steps get only the end of their input. A buffer of one byte never keeps any.
    let mut srun = BufReader::with_capacity(1, srun);
    let (mut header, mut full_frames, mut is_buffered) = ([0; IoHeader::SIZE], 0_usize, false);
    loop {
        if full_frames >= BULK_FRAMES && srun.buffer().is_empty() {
            sleep(PAUSE).await;
        }
        if let Err(error) = srun.read_exact(&mut header).await {
            return note(error);
        }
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
        if let Some(connection) = answers.filter(|_| header.kind == IoKind::ConnectionTest) {
            connection.queue(&IoHeader { length: 0, ..header }.encode()).await;
        }
        full_frames =
            if data.len() == IoHeader::MAX_DATA { full_frames.saturating_add(1) } else { 0 };
        if full_frames > 0 && !is_buffered {
            (srun, is_buffered) =
                (BufReader::with_capacity(BATCH_FRAMES << 10, srun.into_inner()), true);
        }
        let data = Rc::from(data);
        for (task, input) in inputs {
            if header.kind == IoKind::AllStdin
                || (header.kind == IoKind::Stdin && header.global_task == *task)
            {
                let _ = input.send(Rc::clone(&data)).await;
            }
        }
    }
}

/// Gives the terminal each new size that `srun --pty` sends.
pub async fn follow_resizes(srun: SocketAddr, master: OwnedFd, dialer: Dialer<'_>) {
    let mut stream = match dialer.connect(srun).await {
        Ok((stream, ..)) => stream,
        Err(error) => return warn!("the terminal will keep its size: {error}"),
    };
    let mut size = [0; WindowSize::SIZE];
    while stream.read_exact(&mut size).await.is_ok() {
        let WindowSize { columns, rows } = WindowSize::decode(size);
        let _ = slurmd_sys::terminal::resize(&master, columns, rows);
    }
}

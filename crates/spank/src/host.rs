//! A daemon's hold on the process that hosts plugins.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use slurmd_sys::descriptors::{self, Watched};
use slurmd_sys::processes;
use tokio::sync::watch;
use tokio::task::spawn_local;

use crate::log::LONGEST_LINE;
use crate::packet::{CARRIER, LONGEST_PACKET, Note, Refusal};

/// More lines than a socket holds.
const LOG_BACKLOG: usize = 1024;
/// How the dynamic linker ends a process that calls a function which nothing defines.
const UNDEFINED_CALL: i32 = 127;

/// The new process's standard output and error, for [`Line::from_streams`](crate::Line).
pub struct Ends {
    pub control: OwnedFd,
    pub log: OwnedFd,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The process has crashed or been killed, in the plugin at this place in the stack.
    #[error("{text}")]
    Lost { plugin: Option<usize>, text: String },
}

pub struct Host {
    pub pid: u32,
    control: Watched,
    log: Rc<Watched>,
    status: watch::Receiver<Option<u32>>,
    unanswered: Cell<u32>,
    inside: RefCell<Option<(Option<usize>, String)>>,
    /// By the plugin's place.
    lacks: RefCell<Vec<(usize, String)>>,
    lost: Cell<bool>,
}

fn pair() -> io::Result<(Watched, OwnedFd)> {
    let (ours, theirs) = descriptors::packet_pair()?;
    Ok((Watched::new(ours)?, theirs))
}

/// Says whether there may be more.
fn copy_log_line(socket: BorrowedFd<'_>) -> io::Result<bool> {
    let mut packet = [0; LONGEST_LINE];
    let length = descriptors::receive(socket, &mut packet)?.0;
    let Some((level, text)) = packet[..length].split_first() else { return Ok(false) };
    slurmd_log::write(*level, &String::from_utf8_lossy(text.trim_ascii_end()));
    Ok(true)
}

impl Host {
    /// `spawn` starts the process, and returns its pid and its wait status to come. The start has
    /// an [`answer`](Self::answer).
    pub fn start<Status: Future<Output = u32> + 'static>(
        spawn: impl FnOnce(Ends) -> io::Result<(u32, Status)>,
    ) -> io::Result<Self> {
        let ((control, their_control), (log, their_log)) = (pair()?, pair()?);
        let (pid, exit) = spawn(Ends { control: their_control, log: their_log })?;
        let ((ended, status), log) = (watch::channel(None), Rc::new(log));
        spawn_local(async move { ended.send_replace(Some(exit.await)) });
        let lines = Rc::clone(&log);
        spawn_local(async move { while let Ok(true) = lines.read_with(copy_log_line).await {} });
        Ok(Self {
            pid,
            control,
            log,
            status,
            unanswered: Cell::new(1),
            inside: RefCell::default(),
            lacks: RefCell::default(),
            lost: Cell::new(false),
        })
    }

    /// Its end has been reported, or brought about.
    pub fn is_lost(&self) -> bool {
        self.lost.get()
    }

    /// Each request gets one answer.
    pub async fn ask(&self, request: &[u8], enclosed: &[BorrowedFd<'_>]) -> Result<u32, Fault> {
        let send = |bytes: &[u8], descriptor| descriptors::send(&self.control, bytes, descriptor);
        let sent = enclosed.iter().try_for_each(|descriptor| send(&[CARRIER], Some(*descriptor)));
        match sent.and_then(|()| send(request, None)) {
            // A process that has died is reported with its status.
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                return Err(self.kill(&format!("cannot be reached: {cause}")));
            }
            _ => self.unanswered.update(|count| count + 1),
        }
        self.answer().await
    }

    /// To the latest request. Cancel safe: an answer that was not waited for is skipped later.
    pub async fn answer(&self) -> Result<u32, Fault> {
        Ok(self.answer_with_remark().await?.0)
    }

    pub(crate) async fn answer_with_remark(&self) -> Result<(u32, String), Fault> {
        let (mut answer, mut bytes) = (Ok(Default::default()), vec![0; LONGEST_PACKET]);
        while self.unanswered.get() > 0 {
            let note = self.next_note(&mut bytes).await;
            // What led up to it comes first in the log.
            (0..LOG_BACKLOG).find(|_| !matches!(copy_log_line(self.log.as_fd()), Ok(true)));
            answer = match note? {
                Some(Note::Done { value, remark }) => Ok((value, remark)),
                Some(Note::Refused(refusal)) => Err(refusal.into()),
                Some(Note::Entering { plugin, place }) => {
                    self.inside.replace(Some((plugin, place)));
                    continue;
                }
                Some(Note::Lacks { plugin, text }) => {
                    self.lacks.borrow_mut().push((plugin, text));
                    continue;
                }
                None => continue,
            };
            self.inside.take();
            self.unanswered.update(|count| count - 1);
        }
        answer
    }

    /// The socket's end is no sign of the process's, since a plugin's child may hold it open.
    async fn next_note(&self, bytes: &mut [u8]) -> Result<Option<Note>, Fault> {
        let mut receive = |socket: BorrowedFd<'_>| Ok(descriptors::receive(socket, bytes)?.0);
        let length = tokio::select! {
            biased;
            Ok(length @ 1..) = self.control.read_with(&mut receive) => length,
            status = self.ended() => match receive(self.control.as_fd()) {
                Ok(length @ 1..) => length,
                _ => return Err(self.lose(&self.ending(status))),
            },
        };
        Ok(Note::decode(&bytes[..length]))
    }

    fn ending(&self, status: ExitStatus) -> String {
        let (inside, lacks) = (self.plugin(), self.lacks.borrow());
        let suspects = lacks.iter().filter(|(plugin, _)| inside.is_none_or(|it| it == *plugin));
        let lacks = Vec::from_iter(suspects.map(|(_, text)| text.as_str())).join("; ");
        if status.code() == Some(UNDEFINED_CALL) && !lacks.is_empty() {
            format!("called a function that this node lacks: {lacks}")
        } else {
            format!("ended with {status}")
        }
    }

    pub async fn ended(&self) -> ExitStatus {
        let status = self.status.clone().wait_for(Option::is_some).await.map(|status| *status);
        ExitStatus::from_raw(status.ok().flatten().map_or(libc::SIGKILL, u32::cast_signed))
    }

    /// With all that it has started. `what` completes a sentence about the plugin, such as "hangs".
    pub fn kill(&self, what: &str) -> Fault {
        if self.status.borrow().is_none() {
            processes::kill_family(self.pid);
        }
        self.lose(what)
    }

    fn lose(&self, what: &str) -> Fault {
        self.lost.set(true);
        Fault::Lost { plugin: self.plugin(), text: format!("spank: {} {what}", self.whereabouts()) }
    }

    fn plugin(&self) -> Option<usize> {
        self.inside.borrow().as_ref().and_then(|(plugin, _)| *plugin)
    }

    /// The plugin and the callback that the process is in.
    pub fn whereabouts(&self) -> String {
        let place = self.inside.borrow().as_ref().map(|(_, place)| place.clone());
        place.unwrap_or_else(|| "the plugins' process".into())
    }
}

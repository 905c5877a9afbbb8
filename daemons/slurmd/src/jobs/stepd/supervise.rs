//! Following one work until it is over. Whenever its stepd is not there, the spool says why:
//!
//! | Work | Progress | Means |
//! |---|---|---|
//! | absent | | finished, reported and cleaned up |
//! | present | absent | nothing has run yet |
//! | present | present | a script's result, or else the stepd died |

use std::io;
use std::time::Duration;

use slurmd_link::{Error, Identity, Progress, Serial};
use slurmd_wire::ReturnCode;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;
use tracing::{error, warn};

use super::Order;
use crate::http::metrics::Failure;
use crate::job::{self, Event, LaunchFailure, is_script};
use crate::node::Node;
use crate::recovery;
use crate::status::history;

/// How many stepds may die on one work before it is given up.
const SALVAGES: u32 = 5;
/// How often a start is put off for lack of descriptors, processes or memory.
const SHORTAGES: u32 = 60;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    New,
    Ours,
    Stock,
}

pub struct Supervisor {
    pub node: &'static Node,
    pub serial: Serial,
    pub identity: Identity,
    pub orders: mpsc::Receiver<Order>,
}

/// Lets requests in between the stepds that a new slurmd rejoins, however many those are.
async fn take_turn() {
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    tokio::task::yield_now().await;
}

impl Supervisor {
    pub async fn run(mut self, origin: Origin) {
        let (node, serial) = (self.node, self.serial);
        if origin == Origin::Stock {
            self.follow_stock().await;
        } else if origin == Origin::Ours {
            take_turn().await;
        }
        let (event, started) = match self.follow(origin == Origin::New).await {
            Ok(passed) => (Event::Finished { serial, passed }, Ok(())),
            Err(failure) => {
                error!("cannot start {}: {failure}", self.identity);
                history::mishap(
                    node,
                    &self.identity,
                    Failure::Launch,
                    &format!("cannot start: {failure}"),
                );
                (Event::NotStarted { serial, code: failure.code.0 }, Err(failure))
            }
        };
        node.jobs.borrow_mut().announce_start(serial, started);
        job::update(node, self.identity.job, [event]);
        node.spool.remove_work(serial);
    }

    /// Returns whether the work passed.
    async fn follow(&mut self, new: bool) -> Result<bool, LaunchFailure> {
        let (spool, script) = (&self.node.spool, is_script(self.identity.role));
        let (mut launched, mut salvages, mut shortages) = (false, 0, 0);
        loop {
            if (!new || launched) && self.rejoin().await {
                continue;
            }
            let progress = match self.progress() {
                Ok(progress) => progress,
                Err(trouble) => {
                    self.sit_out(trouble).await;
                    continue;
                }
            };
            if let Some(status) =
                progress.as_ref().and_then(|progress| progress.status).filter(|_| script)
            {
                let verdict = progress.and_then(|progress| progress.verdict);
                history::script_ended(self.node, &self.identity, status, verdict);
                return Ok(status == 0);
            }
            let at_hand = self.node.jobs.borrow_mut().take_last_stored(self.serial);
            let work = match at_hand.map_or_else(|| spool.load(&self.serial), |work| Ok(Some(work)))
            {
                Ok(Some(work)) => work,
                Ok(None) if !new || launched => return Ok(!script),
                Ok(None) => {
                    return Err(LaunchFailure::new(ReturnCode::ERROR, "its record is gone"));
                }
                Err(cause) => return Err(LaunchFailure::new(ReturnCode::ERROR, cause)),
            };
            match progress {
                None if launched => {
                    return Err(LaunchFailure::new(
                        ReturnCode::ERROR,
                        "its slurmstepd died at once",
                    ));
                }
                None => match self.launch(work, None).await {
                    Err(failure) if failure.is_shortage() && shortages < SHORTAGES => {
                        shortages += 1;
                        self.sit_out(failure.cause).await;
                        continue;
                    }
                    launched => launched?,
                },
                Some(_) if salvages == SALVAGES => {
                    return Err(LaunchFailure::new(
                        ReturnCode::ERROR,
                        "every slurmstepd that tries to end it dies",
                    ));
                }
                Some(dead) => {
                    warn!(
                        "the slurmstepd of {} (pid {}) has died; another ends its work",
                        self.identity, dead.stepd.pid
                    );
                    let text = format!("its slurmstepd (pid {}) has died", dead.stepd.pid);
                    history::mishap(self.node, &self.identity, Failure::StepdDied, &text);
                    sleep(RETRY_PAUSE * salvages).await;
                    // To give up would lose the statuses that it has stored.
                    while let Err(failure) = self.launch(work.clone(), Some(dead.clone())).await {
                        if !failure.is_shortage() {
                            error!("{}: {failure}", self.identity);
                            break;
                        }
                        self.sit_out(failure.cause).await;
                    }
                    salvages += 1;
                }
            }
            launched = true;
        }
    }

    /// An error is what keeps the spool from telling the truth about the work, for the moment.
    fn progress(&self) -> Result<Option<Progress>, String> {
        if self.node.jobs.borrow().awaits_storing(self.identity.job, self.serial) {
            return Err("it has yet to be stored".into());
        }
        match self.node.spool.load(&self.serial).map_err(LaunchFailure::from) {
            Ok(progress) => Ok(progress),
            Err(shortage) if shortage.is_shortage() => Err(shortage.cause),
            Err(_) => Ok(recovery::progress(self.node, self.serial)),
        }
    }

    async fn sit_out(&self, shortage: String) {
        self.node.complaints.error(format_args!("{} has to wait: {shortage}", self.identity));
        sleep(RETRY_PAUSE).await;
    }

    /// Follows the stepd that is there until the link breaks. False if none is.
    async fn rejoin(&mut self) -> bool {
        let stream = match UnixStream::connect(self.node.spool.socket(self.serial)).await {
            Ok(stream) => stream,
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                return false;
            }
            // It was exiting, as the next try will find.
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => return true,
            Err(cause) => {
                self.node.complaints.error(format_args!(
                    "cannot reach the slurmstepd of {}: {cause}",
                    self.identity
                ));
                sleep(RETRY_PAUSE).await;
                return true;
            }
        };
        match slurmd_link::negotiate(stream).await {
            Ok((sender, receiver)) => self.relay(sender, receiver, None).await,
            Err(Error::Io(_)) => {}
            Err(cause) => {
                let identity = self.identity;
                self.node.complaints.error(format_args!(
                    "the slurmstepd of {identity} is driven by its stock socket: {cause}"
                ));
                self.drive_by_stock_socket().await;
                sleep(RETRY_PAUSE).await;
            }
        }
        true
    }
}

//! Answering on a SACK socket. Any local user can connect, and is known only by the kernel's word.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use slurmd_wire::sack::{self, Request};
use slurmd_wire::token::{Account, Claims, Context};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{account, read_body};
use crate::backend::Purpose;
use crate::{Authenticator, Rations, TokenError, lock};

/// Enough for a command in each task of a large node at once.
const CONNECTIONS_PER_USER: usize = 512;
const CONNECTIONS_OF_ALL_USERS: usize = 2048;
/// A user's longer requests are read one at a time.
const USUAL_BODY: usize = 8 << 10;
/// A name service that hangs gets no more threads than this.
const CONCURRENT_LOOKUPS: usize = 8;

#[derive(Debug, thiserror::Error)]
enum SackError {
    #[error("too many connections are open")]
    Crowded,
    #[error("it was not done within MessageTimeout")]
    TimedOut,
    #[error("neither auth/slurm nor cred/slurm is in use")]
    NoKey,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] slurmd_wire::Error),
    #[error(transparent)]
    Token(#[from] TokenError),
}

#[derive(Debug, thiserror::Error)]
#[error("refused a SACK request from uid {uid}: {cause}")]
pub struct SackRefusal {
    uid: u32,
    cause: SackError,
}

/// It follows its authenticator's settings.
pub struct SackServer {
    auth: Authenticator,
    /// Each user's turn to send a long request. Each of their connections holds a reference.
    users: Mutex<HashMap<u32, Arc<Semaphore>>>,
    places: Rations,
    lookups: Arc<Semaphore>,
}

impl SackServer {
    /// Ordinary users get at most an eighth of the process's `descriptors`.
    pub fn new(auth: Authenticator, descriptors: usize) -> Self {
        let together = CONNECTIONS_OF_ALL_USERS.min(descriptors / 8);
        Self {
            auth,
            users: Mutex::default(),
            places: Rations::new(CONNECTIONS_PER_USER.min(together / 2), together),
            lookups: Arc::new(Semaphore::new(CONCURRENT_LOOKUPS)),
        }
    }

    /// Answers the connection's one request. A peer that leaves without a word is no error.
    pub async fn answer(&self, mut stream: UnixStream) -> Result<(), SackRefusal> {
        let Ok(peer) = stream.peer_cred() else { return Ok(()) };
        let (uid, settings) = (peer.uid(), self.auth.settings());
        let turn = {
            let mut users = lock(&self.users);
            users.retain(|_, turn| Arc::strong_count(turn) > 1);
            Arc::clone(users.entry(uid).or_insert_with(|| Arc::new(Semaphore::new(1))))
        };
        let is_daemon = settings.is_privileged(uid) || uid == settings.slurmd_uid;
        let place = (!is_daemon).then(|| self.places.take(uid, 1));
        let outcome = if let Some(None) = place {
            Err(SackError::Crowded)
        } else {
            timeout(settings.timeout, self.converse(&mut stream, uid, peer.gid(), &turn))
                .await
                .unwrap_or(Err(SackError::TimedOut))
        };
        outcome.map_err(|cause| SackRefusal { uid, cause })
    }

    async fn converse(
        &self,
        stream: &mut UnixStream,
        uid: u32,
        gid: u32,
        turn: &Semaphore,
    ) -> Result<(), SackError> {
        let mut head = [0; sack::HEAD_LEN];
        if stream.read_exact(&mut head).await.is_err() {
            return Ok(());
        }
        let length = sack::body_len(head);
        let _turn = if length > USUAL_BODY { Some(turn.acquire().await) } else { None };
        let request = Request::decode(&read_body(stream, length).await?)?;
        let settings = self.auth.settings();
        let signer = settings.signer().ok_or(SackError::NoKey)?;
        match request {
            Request::Create { reader, payload } => {
                // Every host knows the daemons' user, so no result waits for a name service.
                let described = signer.describes_users && uid != settings.slurmd_uid;
                let account = if described { self.describe(uid, gid).await } else { None };
                let (context, blank) = (Context::Sack, signer.blank_claims());
                let token =
                    signer.sign(Claims { context, uid, gid, reader, payload, account, ..blank });
                Ok(stream.write_all(&sack::token_answer(&token)).await?)
            }
            Request::Verify(token) => {
                let verdict =
                    signer.open_for(uid, &token).and_then(|claims| Purpose::Message.check(&claims));
                stream
                    .write_all(if verdict.is_ok() { &sack::VALID } else { &sack::INVALID })
                    .await?;
                Ok(verdict?)
            }
        }
    }

    async fn describe(&self, uid: u32, gid: u32) -> Option<Account> {
        let turn = Arc::clone(&self.lookups).acquire_owned().await;
        let look_up = move || {
            let _turn = turn;
            account::look_up(uid, gid)
        };
        slurmd_sys::blocking::run(look_up).await
    }
}

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use slurmd_hash::Suite;
use tokio::sync::Semaphore;

use crate::backend::{Backend, Opened, Purpose};
use crate::replay::ReplayCache;
use crate::{SelfTestError, Signer, TokenError, lock};

/// Well under munged's backlog, so that a burst waits here, in order, and shuts nobody else out.
const CONCURRENT_CALLS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub backend: Backend,
    /// `CredType`, where it is not the same as `backend`.
    pub credential_backend: Option<Backend>,
    /// The deadline of each call to the backend.
    pub timeout: Duration,
    /// `SlurmUser`.
    pub slurm_uid: u32,
    /// `SlurmdUser`.
    pub slurmd_uid: u32,
    /// `HashPlugin`: what we sign with. Every suite is accepted.
    pub suite: Suite,
    /// Refuse tokens that cover only the message's type.
    pub block_zero_hash: bool,
    /// How long a step's credential is good.
    pub cred_expire: Duration,
    /// Several nodes run on this host and share its munged, which lets a token be opened only
    /// once. Each daemon then keeps track of replays itself.
    pub shared_host: bool,
}

/// Slurm's defaults.
impl Default for Settings {
    fn default() -> Self {
        Self {
            backend: Backend::default(),
            credential_backend: None,
            timeout: Duration::from_secs(10),
            slurm_uid: 0,
            slurmd_uid: 0,
            suite: Suite::default(),
            block_zero_hash: false,
            cred_expire: Duration::from_secs(120),
            shared_host: false,
        }
    }
}

impl Settings {
    pub(crate) fn is_privileged(&self, uid: u32) -> bool {
        uid == 0 || uid == self.slurm_uid
    }

    pub(crate) fn credential_backend(&self) -> &Backend {
        self.credential_backend.as_ref().unwrap_or(&self.backend)
    }

    /// Slurm's key, if either backend holds it.
    pub(crate) fn signer(&self) -> Option<&Signer> {
        self.backend.signer().or(self.credential_backend().signer())
    }
}

/// Who may open a token. Whoever can open it can also pass it off as ours on another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Any,
    Uid(u32),
}

/// Signs and verifies. Clones share their settings and their record of replays.
#[derive(Clone)]
pub struct Authenticator(Arc<Shared>);

struct Shared {
    settings: Mutex<Arc<Settings>>,
    replays: Mutex<ReplayCache>,
    calls: Semaphore,
}

impl Authenticator {
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared {
            settings: Mutex::new(Arc::new(settings)),
            replays: Mutex::default(),
            calls: Semaphore::new(CONCURRENT_CALLS),
        }))
    }

    /// Changes the settings of all clones, and keeps the record of replays.
    pub fn reconfigure(&self, settings: Settings) {
        *lock(&self.0.settings) = Arc::new(settings);
    }

    /// For start-up: checks that the backend answers, and keeps us out of others' tokens.
    pub async fn self_test(&self) -> Result<(), SelfTestError> {
        let own = self.open(&self.seal(Reader::Any, b"").await?, Purpose::Message).await?;
        let foreign = self.seal(Reader::Uid(u32::from(own.uid == 0)), b"").await?;
        match self.open(&foreign, Purpose::Message).await {
            Err(TokenError::WrongReader) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => Err(SelfTestError::ReaderNotEnforced),
        }
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&lock(&self.0.settings))
    }

    pub(crate) fn replays(&self) -> &Mutex<ReplayCache> {
        &self.0.replays
    }

    pub(crate) fn calls(&self) -> &Semaphore {
        &self.0.calls
    }

    pub(crate) async fn seal(&self, reader: Reader, payload: &[u8]) -> Result<Vec<u8>, TokenError> {
        let settings = self.settings();
        settings.backend.seal(reader, payload, settings.timeout, &self.0.calls).await
    }

    /// Opens a token that may be used any number of times.
    pub(crate) async fn open(&self, token: &[u8], purpose: Purpose) -> Result<Opened, TokenError> {
        let settings = self.settings();
        let backend = match purpose {
            Purpose::Message => &settings.backend,
            _ => settings.credential_backend(),
        };
        backend.open(token, purpose, settings.timeout, &self.0.calls).await
    }

    pub(crate) async fn open_once(
        &self,
        token: &[u8],
        purpose: Purpose,
    ) -> Result<Opened, TokenError> {
        let opened = self.open(token, purpose).await?;
        let is_new = if opened.claims.is_some() {
            // Equal messages of one second have equal tokens, so a repeat is no sign of a replay.
            true
        } else if self.settings().shared_host {
            lock(self.replays()).admit(&opened)
        } else {
            !opened.seen_on_host
        };
        if is_new { Ok(opened) } else { Err(TokenError::Replayed) }
    }
}

impl fmt::Debug for Authenticator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Authenticator").field(&self.settings()).finish()
    }
}

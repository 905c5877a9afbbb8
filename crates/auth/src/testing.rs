//! A stand-in for munged, so that tests run on a machine without one.
//!
//! It speaks munged's socket protocol and gives its verdicts. Its tokens are mere numbers that
//! only the same stand-in knows, so two stand-ins act like two keys.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinHandle;

use crate::munge::packet::{self, Fields, Header, code};
use crate::{Authenticator, Backend, Reader, Settings, TokenError, lock};

const DEFAULT_TTL: u32 = 300;

pub struct FakeMunged {
    directory: TempDir,
    state: Arc<Mutex<State>>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    key: String,
    uid: u32,
    gid: u32,
    clock_shift: i32,
    answers_to_lose: u32,
    issued: Vec<Issued>,
}

#[derive(Clone, Default)]
struct Issued {
    token: Vec<u8>,
    uid: u32,
    gid: u32,
    reader: u32,
    at: u32,
    ttl: u32,
    payload: Vec<u8>,
    opened: bool,
}

impl FakeMunged {
    /// Starts serving on the current runtime. Clients count as root until `act_as` is called.
    pub fn start() -> io::Result<Self> {
        let directory = tempfile::tempdir()?;
        let listener = UnixListener::bind(directory.path().join("socket"))?;
        let key = directory.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let state = Arc::new(Mutex::new(State { key, ..State::default() }));
        let shared = Arc::clone(&state);
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, Arc::clone(&shared)));
            }
        });
        Ok(Self { directory, state, server })
    }

    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    /// Default settings that point at this stand-in.
    pub fn settings(&self) -> Settings {
        let backend = Backend::Munge { socket: self.socket(), ttl: None };
        Settings { backend, ..Settings::default() }
    }

    /// Sets who its clients are from now on, both as signers and as readers.
    pub fn act_as(&self, uid: u32, gid: u32) {
        let mut state = lock(&self.state);
        (state.uid, state.gid) = (uid, gid);
    }

    /// A token for any reader, such as the signature of a credential.
    pub async fn token(&self, payload: &[u8]) -> Result<Vec<u8>, TokenError> {
        Authenticator::new(self.settings()).seal(Reader::Any, payload).await
    }

    pub fn set_clock_shift(&self, seconds: i32) {
        lock(&self.state).clock_shift = seconds;
    }

    /// Carries out the next `count` requests, but hangs up in place of answering them.
    pub fn lose_answers(&self, count: u32) {
        lock(&self.state).answers_to_lose = count;
    }
}

impl Drop for FakeMunged {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(mut stream: UnixStream, state: Arc<Mutex<State>>) -> Option<()> {
    let mut head = [0; packet::HEADER_LEN];
    stream.read_exact(&mut head).await.ok()?;
    let header = Header::parse(&head)?;
    let is_retry = head[6] > 0;
    let mut body = vec![0; header.body_len];
    stream.read_exact(&mut body).await.ok()?;
    let answer = lock(&state).answer(header.kind, is_retry, Fields(&body))?;
    stream.write_all(&answer).await.ok()
}

impl State {
    fn answer(&mut self, kind: u8, is_retry: bool, request: Fields) -> Option<Vec<u8>> {
        let answer = match kind {
            packet::ENCODE_REQUEST => {
                packet::packet(packet::ENCODE_RESPONSE, 0, &self.encode(request)?)
            }
            _ => packet::packet(packet::DECODE_RESPONSE, 0, &self.decode(request, is_retry)?),
        };
        let lost = self.answers_to_lose > 0;
        self.answers_to_lose -= u32::from(lost);
        answer.filter(|_| !lost)
    }

    fn now(&self) -> Option<u32> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs();
        u32::try_from(now).ok()?.checked_add_signed(self.clock_shift)
    }

    fn encode(&mut self, mut request: Fields) -> Option<Vec<u8>> {
        let _algorithms_and_realm = request.take(4)?;
        let (ttl, reader, _reader_gid) = (request.u32()?, request.u32()?, request.u32()?);
        // As long as a real token, and like one it differs from others in its leading characters.
        let token = format!("MUNGE:{:08}{:/<80}:", self.issued.len(), self.key).into_bytes();
        let answer = [vec![code::SUCCESS, 0], packet::decode_request(&token)?].concat();
        self.issued.push(Issued {
            token,
            uid: self.uid,
            gid: self.gid,
            reader,
            at: self.now()?,
            ttl: if ttl == 0 { DEFAULT_TTL } else { ttl },
            payload: request.long()?.to_vec(),
            opened: false,
        });
        Some(answer)
    }

    fn decode(&mut self, mut request: Fields, is_retry: bool) -> Option<Vec<u8>> {
        let (token, now) = (request.long()?.trim_ascii_start(), self.now()?);
        let known = self.issued.iter_mut().find(|issued| token.starts_with(&issued.token));
        let (verdict, found) = match known {
            None => (code::INVALID, Issued::default()),
            Some(issued) if ![packet::ANYONE, self.uid].contains(&issued.reader) => {
                (code::UNAUTHORIZED, Issued::default())
            }
            Some(issued) if now > issued.at + issued.ttl => (code::EXPIRED, issued.clone()),
            Some(issued) if now + issued.ttl < issued.at => (code::REWOUND, issued.clone()),
            Some(issued) if issued.opened && !is_retry => (code::REPLAYED, issued.clone()),
            Some(issued) => {
                issued.opened = true;
                (code::SUCCESS, issued.clone())
            }
        };
        let mut answer = vec![verdict, 0, 0, 0, 0, 0];
        answer.extend(found.ttl.to_be_bytes());
        answer.push(0);
        let numbers = [found.at, now, found.uid, found.gid, found.reader, packet::ANYONE];
        answer.extend(numbers.into_iter().flat_map(u32::to_be_bytes));
        answer.extend(packet::counted(&found.payload)?);
        Some(answer)
    }
}

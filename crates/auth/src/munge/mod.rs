//! An asynchronous client of munged's socket.

pub(crate) mod packet;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use slurmd_hash::{Suite, digest};
use slurmd_sys::socket::QuietStream;
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use self::packet::{DecodeResponse, EncodeResponse, Header, Status, code};
use crate::backend::{Opened, TokenId};
use crate::{Reader, TokenError};

/// munged refuses a request that calls itself a later retry than this.
const MAX_RETRY: u8 = 5;
/// How long a missing daemon is awaited: enough to ride out its restart.
const RESTART_GRACE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Munge<'a> {
    pub socket: &'a Path,
    pub ttl: Option<Duration>,
    pub timeout: Duration,
    /// Bounds the connections that are open at once.
    pub turns: &'a Semaphore,
}

impl Munge<'_> {
    pub async fn seal(&self, reader: Reader, payload: &[u8]) -> Result<Vec<u8>, TokenError> {
        let ttl = self.ttl.map_or(0, |ttl| u32::try_from(ttl.as_secs()).unwrap_or(u32::MAX));
        let reader = match reader {
            Reader::Any => packet::ANYONE,
            Reader::Uid(uid) => uid,
        };
        let request = packet::encode_request(ttl, reader, payload).ok_or(TokenError::TooLarge)?;
        let body = self.ask(packet::ENCODE_REQUEST, &request, packet::ENCODE_RESPONSE).await?;
        let response = EncodeResponse::parse(&body).ok_or_else(|| self.down(garbled()))?;
        match response.status.code {
            code::SUCCESS => Ok(response.token),
            _ => Err(daemon_failure(response.status)),
        }
    }

    pub async fn open(&self, token: &[u8]) -> Result<Opened, TokenError> {
        let request = packet::decode_request(token).ok_or(TokenError::TooLarge)?;
        let body = self.ask(packet::DECODE_REQUEST, &request, packet::DECODE_RESPONSE).await?;
        let DecodeResponse { status, ttl, encoded_at, decoded_at, uid, gid, payload } =
            DecodeResponse::parse(&body).ok_or_else(|| self.down(garbled()))?;
        let skew = decoded_at.abs_diff(encoded_at);
        match status.code {
            code::SUCCESS | code::REPLAYED => Ok(Opened {
                id: token_id(token),
                uid,
                gid,
                payload,
                opened_at: decoded_at.into(),
                expires_at: u64::from(encoded_at) + u64::from(ttl),
                seen_on_host: status.code == code::REPLAYED,
                claims: None,
            }),
            code::EXPIRED => Err(TokenError::Expired { age: skew, ttl }),
            code::REWOUND => Err(TokenError::Rewound { ahead: skew }),
            code::INVALID => Err(TokenError::OtherKey),
            code::UNAUTHORIZED => Err(TokenError::WrongReader),
            code::BAD_ARG | code::BAD_CRED..=code::BAD_REALM => {
                Err(TokenError::Malformed(status.text))
            }
            _ => Err(daemon_failure(status)),
        }
    }

    async fn ask(&self, kind: u8, body: &[u8], answer: u8) -> Result<Vec<u8>, TokenError> {
        timeout(self.timeout, self.ask_until_answered(kind, body, answer))
            .await
            .unwrap_or_else(|_| Err(self.down(ErrorKind::TimedOut.into())))
    }

    async fn ask_until_answered(
        &self,
        kind: u8,
        body: &[u8],
        answer: u8,
    ) -> Result<Vec<u8>, TokenError> {
        let _turn = self.turns.acquire().await;
        // munged waives its replay check for a request marked as a retry. So only a request that
        // was sent whole, and whose answer was lost, may mark the next one.
        let mut lost_answers = 0;
        let mut attempts = 0;
        loop {
            let request = packet::packet(kind, lost_answers, body).ok_or(TokenError::TooLarge)?;
            let stream = self.connect().await.map_err(|cause| self.down(cause))?;
            let cause = match stream.write_all(&request).await {
                Err(cause) => cause,
                Ok(()) => match read_packet(&stream, answer).await {
                    Ok(body) => return Ok(body),
                    Err(cause) => {
                        lost_answers += 1;
                        cause
                    }
                },
            };
            attempts += 1;
            if attempts >= MAX_RETRY || cause.kind() == ErrorKind::InvalidData {
                return Err(self.down(cause));
            }
            sleep(FIRST_PAUSE * u32::from(attempts)).await;
        }
    }

    /// A non-blocking connect to a full backlog fails at once, and no event tells when there is
    /// room again. That is retried until the caller's deadline.
    async fn connect(&self) -> io::Result<QuietStream> {
        let started = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let cause = match QuietStream::connect(self.socket) {
                Ok(stream) => return Ok(stream),
                Err(cause) => cause,
            };
            match cause.kind() {
                ErrorKind::WouldBlock | ErrorKind::Interrupted => {}
                ErrorKind::NotFound | ErrorKind::ConnectionRefused
                    if started.elapsed() + pause < RESTART_GRACE.min(self.timeout / 2) => {}
                _ => return Err(cause),
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn down(&self, cause: io::Error) -> TokenError {
        TokenError::DaemonDown { socket: self.socket.to_owned(), cause }
    }
}

async fn read_packet(mut stream: &QuietStream, kind: u8) -> io::Result<Vec<u8>> {
    let mut header = [0; packet::HEADER_LEN];
    stream.read_exact(&mut header).await?;
    let header = Header::parse(&header).filter(|header| header.kind == kind).ok_or_else(garbled)?;
    let mut body = vec![0; header.body_len];
    stream.read_exact(&mut body).await?;
    Ok(body)
}

fn garbled() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its answer is not in MUNGE's protocol")
}

fn daemon_failure(Status { code, text }: Status) -> TokenError {
    TokenError::DaemonFailed { code, text }
}

/// One token has many spellings: munged skips white space, spare bits and whatever follows the
/// armour. The leading characters, which hold the IV and the MAC, have only one.
fn token_id(token: &[u8]) -> TokenId {
    const IDENTIFYING_CHARS: usize = "MUNGE".len() + 64;
    let significant = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let lead: Vec<u8> = token.iter().copied().filter(significant).take(IDENTIFYING_CHARS).collect();
    digest(Suite::K12, 0, &lead)
}

//! Asking slurmd, or any other daemon that holds the key.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use slurmd_wire::sack::{self, Request};
use slurmd_wire::token::Claims;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::read_body;
use crate::{Reader, TokenError, slurm};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Sack<'a> {
    pub sockets: &'a [PathBuf],
    pub timeout: Duration,
    /// Bounds the connections that are open at once.
    pub turns: &'a Semaphore,
}

impl Sack<'_> {
    pub async fn seal(&self, reader: Reader, payload: &[u8]) -> Result<Vec<u8>, TokenError> {
        let request = Request::Create { reader: reader.number(), payload: payload.to_vec() };
        let mut token = self.ask(&request).await?;
        token.pop_if(|last| *last == 0);
        slurm::split(&token)?;
        Ok(token)
    }

    pub async fn open(&self, token: &[u8]) -> Result<Claims, TokenError> {
        let parts = slurm::split(token)?;
        if self.ask(&Request::Verify(token.into())).await? != sack::VALID {
            return Err(TokenError::SackRefused);
        }
        Ok(parts.claims()?)
    }

    /// Waits for a slurmd that is restarting. No event tells when it is back.
    async fn ask(&self, request: &Request) -> Result<Vec<u8>, TokenError> {
        // The caller's own deadline is often the same, and would hide the cause.
        let (started, patience) = (Instant::now(), self.timeout / 2);
        let _turn = self.turns.acquire().await;
        let mut pause = FIRST_PAUSE;
        loop {
            let mut cause = io::Error::from(ErrorKind::NotFound);
            for socket in self.sockets {
                match timeout(patience, exchange(socket, request)).await {
                    Ok(Ok(answer)) => return Ok(answer),
                    Ok(Err(error)) if error.kind() == ErrorKind::NotFound => {}
                    Ok(Err(error)) => cause = error,
                    Err(_) => cause = ErrorKind::TimedOut.into(),
                }
            }
            if started.elapsed() + pause > patience {
                // From 25.11, stock refuses a token by hanging up.
                let refused = matches!(request, Request::Verify(_))
                    && cause.kind() == ErrorKind::UnexpectedEof;
                return Err(if refused {
                    TokenError::SackRefused
                } else {
                    TokenError::SackDown(cause)
                });
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

async fn exchange(socket: &Path, request: &Request) -> io::Result<Vec<u8>> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_all(&request.encode()).await?;
    let length = match request {
        Request::Create { .. } => stream.read_u32().await? as usize,
        Request::Verify(_) => sack::VALID.len(),
    };
    read_body(&mut stream, length).await
}

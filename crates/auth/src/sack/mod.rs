//! Both ends of the SACK socket, by which a process without Slurm's key gets and checks tokens.

mod account;
mod client;
mod server;

use std::io;

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

pub(crate) use self::client::Sack;
pub use self::server::{SackRefusal, SackServer};

/// Room for a token that lists tens of thousands of groups.
const LONGEST_BODY: usize = 1 << 20;

/// Takes memory only for the bytes that arrive.
async fn read_body(stream: &mut UnixStream, length: usize) -> io::Result<Vec<u8>> {
    if length > LONGEST_BODY {
        let cause = format!("{length} bytes are announced, but {LONGEST_BODY} is the limit");
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    let mut body = Vec::new();
    if stream.take(length as u64).read_to_end(&mut body).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(body)
}

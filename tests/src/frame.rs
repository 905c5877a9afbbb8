//! Hand-laid requests, for what no Slurm client would send. Independent of the daemons' codec.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use k12::{CustomRefKt128, ExtendableOutput, Update};

use crate::sh;

pub const SHUTDOWN: u16 = 1005;
pub const PING: u16 = 1008;
pub const PING_REPLY: u16 = 1016;
pub const RETURN_CODE: u16 = 8001;
/// Slurm 24.11's.
pub const VERSION: u16 = 0x2a00;

const MUNGE_PLUGIN: u32 = 101;
const K12_HASH: u8 = 2;

/// A MUNGE token from `user` that vouches for one message.
pub fn token(user: &'static str, kind: u16, body: &[u8]) -> String {
    let customisation = kind.to_be_bytes();
    let mut hasher = CustomRefKt128::new_customized(&customisation);
    hasher.update(body);
    let mut payload = [K12_HASH; 33];
    hasher.finalize_xof_into(&mut payload[1..]);
    let escaped: String = payload.iter().map(|byte| format!(r"\x{byte:02x}")).collect();
    sh(&format!("printf '{escaped}' | munge")).user(user).out()
}

/// A whole frame, with nothing to forward.
pub fn request(version: u16, kind: u16, token: &str, body: &[u8]) -> Vec<u8> {
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("a short field").to_be_bytes();
    let token = [token.as_bytes(), b"\0"].concat();
    let (flags, forward_count, reply_count, origin) = ([0; 2], [0; 2], [0; 2], [0; 2]);
    let message = [
        &version.to_be_bytes()[..],
        &flags,
        &kind.to_be_bytes(),
        &length(body),
        &forward_count,
        &reply_count,
        &origin,
        &MUNGE_PLUGIN.to_be_bytes(),
        &length(&token),
        &token,
        body,
    ]
    .concat();
    [&length(&message)[..], &message].concat()
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Closed,
    ReturnCode(u32),
    Other(u16),
}

impl Answer {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Closed | Self::ReturnCode(1..))
    }
}

/// Sends bytes to a port of the sandbox, and reads one reply.
#[track_caller]
pub fn exchange(port: u16, bytes: &[u8]) -> Answer {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).expect("connect to a node");
    stream.set_read_timeout(Some(Duration::from_secs(60))).expect("set a timeout");
    stream.write_all(bytes).expect("send a request");
    let mut length = [0; 4];
    if let Err(error) = stream.read_exact(&mut length) {
        assert!(error.kind() != std::io::ErrorKind::WouldBlock, "neither a reply nor a close");
        return Answer::Closed;
    }
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut reply).expect("a whole reply");
    match u16::from_be_bytes([reply[4], reply[5]]) {
        RETURN_CODE => Answer::ReturnCode(u32::from_be_bytes(*reply.last_chunk().expect("a code"))),
        other => Answer::Other(other),
    }
}

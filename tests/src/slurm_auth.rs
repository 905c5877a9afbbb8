//! Clusters under auth/slurm, and hand-laid requests for the SACK socket.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::frame::VERSION;
use crate::*;

/// The trees whose Slurm has auth/slurm.
pub const KEYED: &[Debian] = &[Debian::Trixie, Debian::Testing];
pub const KEY: &str = "/etc/slurm/slurm.key";
pub const JWKS: &str = "/etc/slurm/slurm.jwks";
pub const SACK: &str = "/run/slurm/sack.socket";
pub const CONTROLLER_SACK: &str = "/run/slurmctld/sack.socket";
pub const SECRET: &str = "the-secret-of-this-test-cluster";
pub const ANYONE: u32 = u32::MAX;

impl Cluster {
    /// Switches to auth/slurm and cred/slurm, and stops munged.
    pub fn keyed(self) -> Self {
        root("kill -KILL $(</run/munge/munged.pid); rm /run/munge/munge.socket.2");
        until_eq(|| processes("munged"), []);
        write_key(KEY, SECRET);
        // Stock's slurmd dies if another on this host makes the directory at the same moment.
        root("install -d /run/slurm");
        self.set("AuthType", "auth/slurm").set("CredType", "cred/slurm")
    }

    /// Leaves commands and stepds only a node's SACK socket, as on a host of its own.
    pub fn without_controller_sack(self) -> Self {
        root(&format!("rm {CONTROLLER_SACK}"));
        self
    }
}

pub fn write_key(path: &str, content: &str) {
    write(path, content);
    root(&format!("chown slurm: {path}; chmod 600 {path}; install -d -o slurm /run/slurmctld"));
}

/// Each key is its name and further fields. Its secret follows from the name.
pub fn key_set(keys: &[(&str, &str)]) -> String {
    let entry = |(id, more): &(&str, &str)| {
        let secret = out(&format!("printf '{SECRET}-{id}???' | basenc --base64url -w0 | tr -d ="));
        format!(r#"{{"kty": "oct", "alg": "HS256", "kid": "{id}", "k": "{secret}"{more}}}"#)
    };
    format!(r#"{{"keys": [{}]}}"#, keys.iter().map(entry).collect::<Vec<_>>().join(", "))
}

pub fn uid_of(user: &str) -> u32 {
    out(&format!("id -u {user}")).parse().expect("a uid")
}

/// Connects to a Unix socket of the sandbox under a user's uid.
pub fn connect_as(uid: u32, path: &str) -> UnixStream {
    let connect = || {
        let uid = rustix::process::Uid::from_raw(uid);
        rustix::thread::set_thread_res_uid(uid, uid, uid).expect("change a thread's user");
        UnixStream::connect(path).expect("connect to a socket")
    };
    let stream = std::thread::scope(|scope| scope.spawn(connect).join().expect("a connection"));
    stream.set_read_timeout(Some(Duration::from_secs(60))).expect("set a timeout");
    stream
}

fn counted(bytes: &[u8], more: usize) -> Vec<u8> {
    let length = u32::try_from(bytes.len() + more).expect("a short field");
    [&length.to_be_bytes(), bytes].concat()
}

/// Returns all that comes before the socket closes.
pub fn ask_sack(uid: u32, kind: u32, body: &[u8]) -> Vec<u8> {
    let mut stream = connect_as(uid, SACK);
    let request = counted(&[&kind.to_be_bytes(), body].concat(), 4);
    stream.write_all(&[&VERSION.to_be_bytes()[..], &request].concat()).expect("send a request");
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    answer
}

#[track_caller]
pub fn sack_token(uid: u32, reader: u32, payload: &[u8]) -> String {
    let answer = ask_sack(uid, 64001, &[&reader.to_be_bytes()[..], &counted(payload, 0)].concat());
    assert!(answer.len() > 4, "the SACK socket gave no token");
    String::from_utf8_lossy(&answer[4..answer.len() - 1]).into()
}

pub fn sack_accepts(uid: u32, token: &str) -> bool {
    ask_sack(uid, 64002, &counted(format!("{token}\0").as_bytes(), 0)) == [0; 4]
}

/// The header is part 0, and the claims part 1.
pub fn token_part(token: &str, index: usize) -> serde_json::Value {
    let part = token.split('.').nth(index).expect("a part of a token");
    let padding = "=".repeat(part.len().next_multiple_of(4) - part.len());
    serde_json::from_str(&out(&format!("printf %s {part}{padding} | basenc -d --base64url")))
        .expect("JSON")
}

//! Which processes hold a TCP connection or listen on a port.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io};

use procfs::net::TcpNetEntry;

use crate::socket_diag::SocketDiag;

/// A table that changes while it is read may skip a row.
const READINGS: usize = 3;

/// The processes that have the connection from `local` to `remote` open. Reads all of /proc.
pub fn holders(local: SocketAddr, remote: SocketAddr) -> Vec<u32> {
    let Some(socket) = sockets().find(|it| connects(it, (local, remote))) else {
        return Vec::new();
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| holds(*pid, &name(&socket)).unwrap_or(false)).collect()
}

/// For each connection from a local to a remote end, the user who opened it, unless it has been closed.
///
/// Neither way will do alone: not every kernel has sock_diag, and a flood of connections makes /proc
/// so slow that another user can keep the owner waiting for over a minute.
pub fn owners(connections: &[(SocketAddr, SocketAddr)]) -> Vec<Option<u32>> {
    match SocketDiag::open() {
        Ok(diag) => connections.iter().map(|&(local, remote)| diag.owner(local, remote)).collect(),
        Err(_) => owners_in_tables(connections),
    }
}

/// Any user can make the tables long.
fn owners_in_tables(connections: &[(SocketAddr, SocketAddr)]) -> Vec<Option<u32>> {
    let mut owners = vec![None; connections.len()];
    for _ in 0..READINGS {
        for socket in sockets() {
            let place = connections.iter().position(|ends| connects(&socket, *ends));
            place.inspect(|place| owners[*place] = Some(socket.uid));
            if !owners.contains(&None) {
                return owners;
            }
        }
    }
    owners
}

/// The one of `candidates` that listens on `port`. One that we may not look into is believed to.
pub fn listener(port: u16, candidates: impl IntoIterator<Item = u32>) -> Option<u32> {
    let socket =
        sockets().find(|it| (it.local_address.port(), it.remote_address.port()) == (port, 0))?;
    candidates.into_iter().find(|pid| {
        holds(*pid, &name(&socket))
            .unwrap_or_else(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    })
}

/// A closed connection lingers in the table without an inode, and as root's.
fn sockets() -> impl Iterator<Item = TcpNetEntry> {
    let tables = [procfs::net::tcp, procfs::net::tcp6].into_iter();
    tables.flat_map(|read| read().unwrap_or_default()).filter(|socket| socket.inode != 0)
}

fn connects(socket: &TcpNetEntry, (local, remote): (SocketAddr, SocketAddr)) -> bool {
    let plain = |end: SocketAddr| -> (IpAddr, u16) { (end.ip().to_canonical(), end.port()) };
    [socket.local_address, socket.remote_address].map(plain) == [local, remote].map(plain)
}

/// As in a process's list of descriptors.
fn name(socket: &TcpNetEntry) -> PathBuf {
    format!("socket:[{}]", socket.inode).into()
}

fn holds(pid: u32, socket: &Path) -> io::Result<bool> {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    Ok(descriptors.any(|fd| fs::read_link(fd.path()).is_ok_and(|target| target == socket)))
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_leads_to_its_process_until_it_is_closed() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let remote = listener.local_addr().unwrap();
        let stream = TcpStream::connect(remote).unwrap();
        let local = stream.local_addr().unwrap();
        assert!(holders(local, remote).contains(&std::process::id()));
        let mapped = (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), local.port()).into();
        assert!(holders(mapped, remote).contains(&std::process::id()));
        assert_eq!(holders(local, local), []);
        assert_eq!(owners(&[(local, remote)]), [Some(nix::unistd::geteuid().as_raw())]);
        assert_eq!(owners_in_tables(&[(local, remote)]), owners(&[(local, remote)]));
        drop(stream);
        assert!(!holders(local, remote).contains(&std::process::id()));
    }
}

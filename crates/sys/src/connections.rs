//! Which processes hold a TCP connection or listen on a port.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The processes that have the connection from `local` to `remote` open. Reads all of /proc.
pub fn holders(local: SocketAddr, remote: SocketAddr) -> Vec<u32> {
    let wanted = [local, remote].map(|end| (end.ip().to_canonical(), end.port()));
    let Some(socket) = find_socket(|ends| ends == wanted) else { return Vec::new() };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| holds(*pid, &socket).unwrap_or(false)).collect()
}

/// The one of `candidates` that listens on `port`. One that we may not look into is believed to.
pub fn listener(port: u16, candidates: impl IntoIterator<Item = u32>) -> Option<u32> {
    let socket = find_socket(|[(_, local), (_, remote)]| (local, remote) == (port, 0))?;
    candidates.into_iter().find(|pid| {
        holds(*pid, &socket).unwrap_or_else(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    })
}

/// Its name in a process's list of descriptors.
fn find_socket(has_ends: impl Fn([(IpAddr, u16); 2]) -> bool) -> Option<PathBuf> {
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().find_map(|table| {
        fs::read_to_string(table).ok()?.lines().filter_map(row).find_map(|(ends, inode)| {
            // A closed connection lingers in the table without an inode.
            (has_ends(ends) && inode != 0).then(|| format!("socket:[{inode}]").into())
        })
    })
}

fn holds(pid: u32, socket: &Path) -> io::Result<bool> {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    Ok(descriptors.any(|fd| fs::read_link(fd.path()).is_ok_and(|target| target == socket)))
}

/// The two ends and the inode, from a line of `/proc/net/tcp`.
pub fn row(line: &str) -> Option<([(IpAddr, u16); 2], u64)> {
    let mut columns = line.split_whitespace().skip(1);
    Some(([end(columns.next()?)?, end(columns.next()?)?], columns.nth(6)?.parse().ok()?))
}

/// The address is printed as 32-bit words in the host's byte order.
fn end(text: &str) -> Option<(IpAddr, u16)> {
    let (address, port) = text.split_once(':')?;
    let mut octets = Vec::new();
    for word in address.as_bytes().chunks(8) {
        octets.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(octets) {
        Ok(four) => IpAddr::from(four),
        Err(octets) => IpAddr::from(<[u8; 16]>::try_from(octets).ok()?).to_canonical(),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?))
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
        drop(stream);
        assert!(!holders(local, remote).contains(&std::process::id()));
    }
}

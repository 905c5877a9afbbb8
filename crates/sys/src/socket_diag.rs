//! Asking the kernel about one TCP connection, which takes no longer when there are many. See sock_diag(7).

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_LENGTH: u32 = 72;
/// Where an answer has them: in `nlmsghdr`, and in the `inet_diag_msg` that follows.
const TYPE: usize = 4;
const PORTS: usize = 20;
const UID: usize = 80;
const INODE: usize = 84;

pub struct SocketDiag(OwnedFd);

impl SocketDiag {
    /// Fails where the kernel lacks `tcp_diag`, which it reports like a connection that is not there.
    pub fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
        let diag = Self(rustix::net::socket_with(
            family,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            protocol,
        )?);
        static HAS_WORKED: AtomicBool = AtomicBool::new(false);
        if !HAS_WORKED.load(Ordering::Relaxed) {
            let probe = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let local = probe.local_addr()?;
            diag.owner(local, SocketAddr::new(local.ip(), 0)).ok_or(io::ErrorKind::Unsupported)?;
            HAS_WORKED.store(true, Ordering::Relaxed);
        }
        Ok(diag)
    }

    /// The user who opened the connection from `local` to `remote`, unless it has been closed.
    pub fn owner(&self, local: SocketAddr, remote: SocketAddr) -> Option<u32> {
        let ports = [local.port().to_be_bytes(), remote.port().to_be_bytes()].concat();
        let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let request = [
            &REQUEST_LENGTH.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &u16::try_from(libc::NLM_F_REQUEST).ok()?.to_ne_bytes(),
            &[0; 8],
            &[family.try_into().ok()?, libc::IPPROTO_TCP.try_into().ok()?, 0, 0],
            // In any state.
            &[0xff; 4],
            &ports,
            &octets(local.ip()),
            &octets(remote.ip()),
            // On any interface, and with any cookie.
            &[0; 4],
            &[0xff; 8],
        ];
        rustix::net::send(&self.0, &request.concat(), SendFlags::empty()).ok()?;
        let mut answer = [0; INODE + 4];
        rustix::net::recv(&self.0, &mut answer, RecvFlags::DONTWAIT).ok()?;
        let word = |at: usize| answer[at..].first_chunk().copied().map(u32::from_ne_bytes);
        // The kernel falls back on a listener at `local`. What has been closed has no inode, and is root's.
        let is_it = answer[TYPE..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes())
            && answer[PORTS..].starts_with(&ports)
            && word(INODE)? != 0;
        word(UID).filter(|_| is_it)
    }
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn only_an_open_connection_has_an_owner() {
        let diag = match SocketDiag::open() {
            Ok(diag) => diag,
            Err(_) => return assert!(!std::path::Path::new("/sys/module/tcp_diag").exists()),
        };
        for listener in ["127.0.0.1:0", "[::1]:0"].into_iter().flat_map(TcpListener::bind) {
            let remote = listener.local_addr().unwrap();
            let stream = TcpStream::connect(remote).unwrap();
            let local = stream.local_addr().unwrap();
            assert_eq!(diag.owner(local, remote), Some(nix::unistd::geteuid().as_raw()));
            assert_eq!(diag.owner(remote, remote), None, "a listener passes for a connection");
            // A child that another test has forked may hold a copy for a moment.
            drop(stream);
            assert!((0..6000).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(10));
                diag.owner(local, remote).is_none()
            }));
        }
    }
}

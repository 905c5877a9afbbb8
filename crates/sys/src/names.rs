//! The resolver, asked only for the address families that are wanted: many name servers leave a
//! question for an IPv6 address unanswered, and the C library then waits for seconds.

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::{IpAddr, SocketAddr};
use std::{io, ptr};

use dns_lookup::{AddrInfoHints, getaddrinfo};

use crate::blocking;

/// `h_errno` for a name server that does not answer.
const TRY_AGAIN: c_int = 2;
/// For all names and addresses of one host.
const ENTRY_BYTES: usize = 64 << 10;

unsafe extern "C" {
    /// Nothing newer tells a host's aliases.
    fn gethostbyname2_r(
        name: *const c_char,
        family: c_int,
        entry: *mut libc::hostent,
        buffer: *mut c_char,
        length: usize,
        found: *mut *mut libc::hostent,
        error: *mut c_int,
    ) -> c_int;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Families {
    pub ipv4: bool,
    pub ipv6: bool,
}

impl Families {
    pub const IPV4: Self = Self { ipv4: true, ipv6: false };
    pub const IPV6: Self = Self { ipv4: false, ipv6: true };
    pub const BOTH: Self = Self { ipv4: true, ipv6: true };

    pub fn has(self, address: IpAddr) -> bool {
        if address.is_ipv4() { self.ipv4 } else { self.ipv6 }
    }

    fn numbers(self) -> impl Iterator<Item = c_int> {
        self.ipv4.then_some(libc::AF_INET).into_iter().chain(self.ipv6.then_some(libc::AF_INET6))
    }
}

/// Blocks.
pub fn addresses(host: &str, families: Families) -> io::Result<Vec<IpAddr>> {
    let family = if families == Families::BOTH { Some(0) } else { families.numbers().next() };
    let Some(address) = family else { return Ok(Vec::new()) };
    let hints = AddrInfoHints { address, socktype: libc::SOCK_STREAM, flags: 0, protocol: 0 };
    getaddrinfo(Some(host), None, Some(hints))?.map(|found| Ok(found?.sockaddr.ip())).collect()
}

/// Takes a thread only for a name.
pub async fn look_up(host: &str, port: u16, families: Families) -> io::Result<Vec<SocketAddr>> {
    let found = if let Ok(address) = host.parse() {
        Vec::from_iter(families.has(address).then_some(address))
    } else {
        let host = host.to_owned();
        blocking::run(move || addresses(&host, families)).await?
    };
    Ok(found.into_iter().map(|address| (address, port).into()).collect())
}

/// A host's canonical name and then its aliases, or nothing if it is unknown. It fails only where
/// another try may succeed. Blocks.
pub fn other_names(host: &str, families: Families) -> io::Result<Vec<String>> {
    let Ok(host) = CString::new(host) else { return Ok(Vec::new()) };
    let (mut names, mut is_unanswered) = (Vec::new(), false);
    let mut buffer: Vec<c_char> = vec![0; ENTRY_BYTES];
    for family in families.numbers() {
        let (mut found, mut error) = (ptr::null_mut(), 0);
        // SAFETY: all zeros is a valid `hostent`.
        let mut entry: libc::hostent = unsafe { std::mem::zeroed() };
        // SAFETY: every pointer is to a live value, and the buffer has the given length.
        unsafe {
            let (name, room, length) = (host.as_ptr(), buffer.as_mut_ptr(), buffer.len());
            gethostbyname2_r(
                name,
                family,
                &raw mut entry,
                room,
                length,
                &raw mut found,
                &raw mut error,
            );
        }
        if found.is_null() {
            is_unanswered |= error == TRY_AGAIN;
            continue;
        }
        // SAFETY: the entry's strings, and its list that ends in null, lie in the untouched buffer.
        unsafe {
            let aliases = (0..).map(|index| *entry.h_aliases.add(index));
            let all = std::iter::once(entry.h_name).chain(aliases).take_while(|it| !it.is_null());
            names.extend(all.map(|name| CStr::from_ptr(name).to_string_lossy().into_owned()));
        }
    }
    if is_unanswered && names.is_empty() {
        return Err(io::Error::other("the name service does not answer"));
    }
    Ok(names)
}

//! Socket addresses, and the table of them that a `net_cred` signs.

use std::net::SocketAddr;

use crate::Result;
use crate::codec::{Codec, Layout, fields};

const AF_UNSPEC: u16 = 0;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

/// Slurm takes the IPv4 address and the port, already in network order, for host numbers. A
/// little-endian machine therefore sends them reversed. Other families carry no address.
impl Layout for Option<SocketAddr> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let (family, v4, mut v6) = match *self {
            None => (AF_UNSPEC, [0; 4], [0; 16]),
            Some(SocketAddr::V4(address)) => (AF_INET, address.ip().octets(), [0; 16]),
            Some(SocketAddr::V6(address)) => (AF_INET6, [0; 4], address.ip().octets()),
        };
        let ip = match c.pass(family)? {
            AF_INET => c.pass(u32::from_ne_bytes(v4))?.to_ne_bytes().into(),
            AF_INET6 => {
                c.measured(0, |c| c.fixed(&mut v6))?;
                v6.into()
            }
            _ => return Ok(()),
        };
        let port = c.pass(self.map_or(0, |address| address.port().to_be()))?;
        *self = Some(SocketAddr::new(ip, u16::from_be(port)));
        Ok(())
    }
}

/// Each name and address of an `alias_list`: `name:[address]:hostname,...`.
/// While nodes power up, the list is `TBD`.
pub fn parse_aliases(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split(',').filter_map(|entry| {
        let (name, rest) = entry.split_once(':')?;
        Some((name, rest.rsplit_once(':')?.0.trim_matches(['[', ']'])))
    })
}

/// The payload of a `net_cred`, in the version of the header that carries it.
/// Read and write it through [`Wire`](crate::Wire).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAddresses {
    /// One for each name in `nodes`, in order.
    pub addresses: Vec<Option<SocketAddr>>,
    /// A host list.
    pub nodes: String,
}

impl Layout for NodeAddresses {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; addresses);
        c.named("node_count", |c| {
            let count = c.count32(self.addresses.len())?;
            c.expect(self.addresses.len() as u64, count as u64)
        })?;
        fields!(c, self; nodes);
        Ok(())
    }
}

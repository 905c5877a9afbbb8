//! What a stepd tells nss_slurm of the job's user, the user's groups and the cluster's nodes.

use std::net::{IpAddr, Ipv4Addr};

use super::native::{self, bare_text, list, number};
use crate::codec::{Codec, fields};
use crate::{Problem, Result, Text, Version};

const AF_INET: u32 = 2;
const AF_INET6: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PasswdEntry {
    pub name: Text,
    pub uid: u32,
    pub gid: u32,
    pub gecos: Text,
    pub home: Text,
    pub shell: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupEntry {
    pub name: Text,
    pub gid: u32,
    /// The job's user. No other member is ever listed.
    pub member: Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostEntry {
    pub name: Text,
    pub aliases: Vec<Text>,
    pub address: IpAddr,
}

impl PasswdEntry {
    pub(super) fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self; name => bare_text);
        no_password(c)?;
        fields!(c, self;
            uid => number, gid => number, gecos => bare_text, home => bare_text, shell => bare_text,
        );
        Ok(())
    }
}

impl GroupEntry {
    pub(super) const SMALLEST: usize = 4 * size_of::<u32>();

    pub(super) fn layout(c: &mut Codec, entry: &mut Self) -> Result<()> {
        fields!(c, entry; name => bare_text);
        no_password(c)?;
        fields!(c, entry; gid => number, member => bare_text);
        Ok(())
    }
}

impl HostEntry {
    pub(super) fn blank() -> Self {
        Self { name: Text::default(), aliases: Vec::new(), address: Ipv4Addr::UNSPECIFIED.into() }
    }

    pub(super) fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self;
            name => bare_text,
            aliases => |c, aliases| list(c, aliases, size_of::<u32>(), bare_text),
            address => address,
        );
        Ok(())
    }
}

fn no_password(c: &mut Codec) -> Result<()> {
    bare_text(c, &mut Text::from(if c.version < Version::V24_05 { "x" } else { "*" }))
}

fn address(c: &mut Codec, address: &mut IpAddr) -> Result<()> {
    let (family, octets) = match *address {
        IpAddr::V4(address) => (AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (AF_INET6, address.octets().to_vec()),
    };
    let (family, octets) = (native::pass(c, family)?, native::blob(c, octets)?);
    let found = match family {
        AF_INET => <[u8; 4]>::try_from(octets).map(IpAddr::from),
        AF_INET6 => <[u8; 16]>::try_from(octets).map(IpAddr::from),
        _ => return Err(c.error(Problem::Unsupported(family.into()))),
    };
    *address = found.map_err(|_| c.error(Problem::Invalid("the address has the wrong length")))?;
    Ok(())
}

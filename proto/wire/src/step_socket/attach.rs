//! How a slurmd hands an sattach to a stepd.

use std::net::{IpAddr, SocketAddr};

use super::native::{self, c_text, number};
use crate::codec::{Codec, fields};
use crate::{Result, ReturnCode, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attach {
    /// From 25.05.
    pub tls_certificate: Option<Text>,
    pub stdio: Option<SocketAddr>,
    pub messages: Option<SocketAddr>,
    /// For [`IoInit`](crate::stdio::IoInit), unchanged.
    pub key: Vec<u8>,
    pub uid: u32,
    /// sattach's own version, as on the wire.
    pub protocol: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttachedTask {
    pub global_id: u32,
    pub pid: u32,
    pub program: Option<Text>,
}

impl Attach {
    pub(super) fn layout(&mut self, c: &mut Codec) -> Result<()> {
        fields!(c, self;
            tls_certificate since V25_05 => c_text, stdio => socket_address,
            messages => socket_address,
            key => |c, key| native::blob(c, std::mem::take(key)).map(|bytes| *key = bytes),
            uid => number, protocol => number,
        );
        Ok(())
    }
}

/// Only success is followed by the tasks.
pub(super) fn outcome(
    c: &mut Codec,
    code: &mut ReturnCode,
    tasks: &mut Vec<AttachedTask>,
) -> Result<()> {
    number(c, &mut code.0)?;
    if !code.is_success() {
        return Ok(());
    }
    native::list(c, tasks, 3 * size_of::<u32>(), |c, task| number(c, &mut task.pid))?;
    tasks.iter_mut().try_for_each(|task| number(c, &mut task.global_id))?;
    tasks.iter_mut().try_for_each(|task| c.field("program", &mut task.program, c_text))
}

/// Linux's `sockaddr_storage`, as it lies in memory.
fn socket_address(c: &mut Codec, address: &mut Option<SocketAddr>) -> Result<()> {
    const SIZE: usize = 128;
    const INET: u16 = 2;
    const INET6: u16 = 10;
    const FLOW_LABEL: usize = 4;
    let start = c.done().len();
    let (family, mut v4, mut v6) = match address.map(|address| address.ip()) {
        None => (0, [0; 4], [0; 16]),
        Some(IpAddr::V4(ip)) => (INET, ip.octets(), [0; 16]),
        Some(IpAddr::V6(ip)) => (INET6, [0; 4], ip.octets()),
    };
    let family = native::pass(c, family)?;
    let port = c.pass(address.map_or(0, |address| address.port()))?;
    *address = match family {
        INET => c.fixed(&mut v4).map(|()| Some((v4, port).into()))?,
        INET6 => {
            c.fixed(&mut [0; FLOW_LABEL])?;
            c.fixed(&mut v6).map(|()| Some((v6, port).into()))?
        }
        _ => None,
    };
    let used = c.done().len() - start;
    c.fixed(&mut [0; SIZE][used..])
}

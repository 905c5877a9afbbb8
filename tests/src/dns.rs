//! The sandbox's name server, which announces controllers and can fail in each way that one does.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::{Cluster, LOGS, root, write};

const SERVICE: &str = "_slurmctld._tcp.site.test";
const A: u16 = 1;
const AAAA: u16 = 28;
const SRV: u16 = 33;
const SERVER_FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

#[derive(Clone, Debug, Default)]
pub enum Zone {
    /// Each one's priority and address, in the order of the answer. All use the usual port.
    Controllers {
        ttl: u32,
        hosts: Vec<(u16, Ipv4Addr)>,
    },
    /// The name exists, but has no record.
    Empty,
    Missing,
    Failing,
    #[default]
    Silent,
}

impl Zone {
    pub fn one(address: Ipv4Addr, ttl: u32) -> Self {
        Self::Controllers { ttl, hosts: vec![(0, address)] }
    }
}

#[derive(Default)]
struct State {
    zone: Zone,
    asked: usize,
    asked_for_ipv6: usize,
}

pub struct Dns(Arc<Mutex<State>>);

impl Dns {
    /// The records are in the second of two search domains.
    pub fn start(zone: Zone) -> Self {
        let search = "search other.test site.test\noptions timeout:1 attempts:1";
        write("/etc/resolv.conf", &format!("nameserver 127.0.0.1\n{search}\n"));
        let socket = UdpSocket::bind("127.0.0.1:53").expect("bind the DNS port");
        let dns = Self(Arc::new(Mutex::new(State { zone, ..State::default() })));
        let server = Self(Arc::clone(&dns.0));
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut query) {
                if let Some(reply) = server.state().reply(&query[..length]) {
                    let _ = socket.send_to(&reply, client);
                }
            }
        });
        dns
    }

    pub fn serve(&self, zone: Zone) {
        self.state().zone = zone;
    }

    /// How often someone has asked for the controllers.
    pub fn asked(&self) -> usize {
        self.state().asked
    }

    /// How often someone has asked for the IPv6 address of a [`host`](Self::host).
    pub fn asked_for_ipv6(&self) -> usize {
        self.state().asked_for_ipv6
    }

    /// The name that it has for an address.
    pub fn host(address: Ipv4Addr) -> String {
        format!("host{}.site.test", address.to_bits())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a live name server")
    }
}

impl State {
    fn reply(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (mut labels, mut at) = (Vec::new(), 12);
        while let length @ 1.. = usize::from(*query.get(at)?) {
            labels.push(String::from_utf8_lossy(query.get(at + 1..=at + length)?).to_lowercase());
            at += length + 1;
        }
        let (name, question) = (labels.join("."), query.get(12..at + 5)?);
        let kind = u16::from_be_bytes([query[at + 1], query[at + 2]]);
        self.asked += usize::from(name == SERVICE);

        let host = name.strip_prefix("host").and_then(|rest| rest.strip_suffix(".site.test"));
        let host = host.and_then(|number| number.parse().ok()).map(Ipv4Addr::from_bits);
        self.asked_for_ipv6 += usize::from(kind == AAAA && host.is_some());
        let (code, ttl, records) = match &self.zone {
            Zone::Silent => return None,
            Zone::Failing => (SERVER_FAILURE, 0, vec![]),
            Zone::Empty if name == SERVICE => (0, 0, vec![]),
            Zone::Controllers { ttl, hosts } if name == SERVICE && kind == SRV => {
                (0, *ttl, hosts.iter().map(service_record).collect())
            }
            Zone::Controllers { ttl, .. } if host.is_some() => {
                (0, *ttl, host.iter().filter(|_| kind == A).map(|a| a.octets().into()).collect())
            }
            _ => (NO_SUCH_NAME, 0, vec![]),
        };
        let count = u8::try_from(records.len()).ok()?;
        let mut reply =
            [&query[..2], &[0x85, 0x80 | code, 0, 1, 0, count, 0, 0, 0, 0], question].concat();
        for data in records {
            let (same_name, class) = ([0xc0, 12], [0, 1]);
            let length = u16::try_from(data.len()).ok()?.to_be_bytes();
            reply.extend(
                [&same_name[..], &kind.to_be_bytes(), &class, &ttl.to_be_bytes(), &length, &data]
                    .concat(),
            );
        }
        Some(reply)
    }
}

fn service_record(&(priority, address): &(u16, Ipv4Addr)) -> Vec<u8> {
    let (weight, port) = (0, 6817);
    let mut data = [priority, weight, port].map(u16::to_be_bytes).concat();
    for label in [&format!("host{}", address.to_bits()), "site", "test", ""] {
        data.push(u8::try_from(label.len()).expect("a short label"));
        data.extend(label.bytes());
    }
    data
}

impl Cluster {
    /// Starts slurmd where /etc/slurm is empty, with these variables, and does not wait for it.
    #[track_caller]
    pub fn start_configless(&self, node: &str, variables: &str, flags: &str) {
        let slurmd = format!("exec env {variables} /usr/sbin/slurmd -D -N {node} {flags}");
        root(&format!(
            "cd / && setsid --fork unshare --mount \
             sh -c 'mount -t tmpfs none /etc/slurm && {slurmd}' &>>{LOGS}/{node}.stderr"
        ));
    }
}

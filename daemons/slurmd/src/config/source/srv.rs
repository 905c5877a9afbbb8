//! The controllers' SRV records. resolv.conf is read anew each time, as it may come late at boot.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::server::Server;
use crate::base::blocking::{self, BRIEF, Subject};

const RESOLV_CONF: &str = "/etc/resolv.conf";
pub const NAME: &str = "_slurmctld._tcp";

#[derive(Clone, Debug)]
struct Record {
    priority: u16,
    weight: u16,
    server: Server,
    ttl: u32,
}

/// The servers in the order to try them, and the shortest time to live.
pub async fn look_up() -> io::Result<(Vec<Server>, Duration)> {
    let read = || std::fs::read(RESOLV_CONF).unwrap_or_default();
    let text = blocking::run(Subject::Path(RESOLV_CONF.into()), BRIEF, read).await?;
    let (mut resolver, _) = resolv_conf::Config::parse_with_errors(&text);
    if resolver.nameservers.is_empty() {
        resolver.nameservers.push(IpAddr::from(Ipv4Addr::LOCALHOST).into());
    }
    let hostname = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let mut domains: Vec<_> = resolver.get_last_search_or_domain().map(String::as_str).collect();
    if domains.is_empty() {
        domains.extend(hostname.split_once('.').map(|(_, domain)| domain));
    }
    let mut names: Vec<_> =
        domains.iter().map(|domain| format!("{NAME}.{}", domain.trim_matches('.'))).collect();
    // The bare name has one dot.
    names.insert(if resolver.ndots <= 1 { 0 } else { names.len() }, NAME.into());

    let mut failure = io::Error::other("there is no such record");
    for name in names {
        for server in &resolver.nameservers {
            let (address, patience) =
                (SocketAddr::new(server.into(), 53), Duration::from_secs(resolver.timeout.into()));
            match timeout(patience, ask(address, &name))
                .await
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            {
                Ok(records) if records.is_empty() => break,
                Ok(records) => {
                    let ttl = records.iter().map(|record| record.ttl).min().unwrap_or_default();
                    return Ok((order(records, random), Duration::from_secs(ttl.into())));
                }
                Err(cause) => {
                    failure = io::Error::other(format!("name server {}: {cause}", address.ip()))
                }
            }
        }
    }
    Err(failure)
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}

async fn ask(server: SocketAddr, name: &str) -> io::Result<Vec<Record>> {
    let id = u16::try_from(random() >> 48).unwrap_or_default();
    let mut query = Packet::new_query(id);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(
        Name::new_unchecked(name),
        TYPE::SRV.into(),
        CLASS::IN.into(),
        false,
    ));
    let query = query.build_bytes_vec().map_err(io::Error::other)?;

    let any = if server.is_ipv4() {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&query).await?;
    let mut answer = vec![0; 4096];
    let len = socket.recv(&mut answer).await?;
    answer.truncate(len);
    if simple_dns::header_buffer::has_flags(&answer, PacketFlag::TRUNCATION)
        .map_err(io::Error::other)?
    {
        let mut stream = TcpStream::connect(server).await?;
        stream.write_u16(query.len().try_into().map_err(io::Error::other)?).await?;
        stream.write_all(&query).await?;
        answer = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut answer).await?;
    }
    let answer = Packet::parse(&answer).map_err(io::Error::other)?;
    if answer.id() != id || !matches!(answer.rcode(), RCODE::NoError | RCODE::NameError) {
        return Err(io::Error::other(format!("it answered {:?}", answer.rcode())));
    }
    let records = answer.answers.iter().filter_map(|record| match &record.rdata {
        RData::SRV(srv) => {
            let server = Server { host: srv.target.to_string(), port: srv.port };
            Some(Record { priority: srv.priority, weight: srv.weight, server, ttl: record.ttl })
        }
        _ => None,
    });
    // A target of "." says that there is no such service.
    Ok(records.filter(|record| !record.server.host.trim_matches('.').is_empty()).collect())
}

/// By priority, and within one by lot in proportion to weight.
fn order(mut records: Vec<Record>, mut random: impl FnMut() -> u64) -> Vec<Server> {
    records.sort_by_key(|record| record.priority);
    let mut ordered = Vec::new();
    while let Some(priority) = records.first().map(|record| record.priority) {
        let weights = records
            .iter()
            .take_while(|record| record.priority == priority)
            .map(|record| u64::from(record.weight));
        let mut lot = random() % weights.clone().sum::<u64>().max(1);
        let winner = weights
            .into_iter()
            .position(|weight| lot.checked_sub(weight).map(|rest| lot = rest).is_none());
        ordered.push(records.remove(winner.unwrap_or_default()).server);
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ordered(lot: u64) -> String {
        let record = |(host, priority, weight): (&str, u16, u16)| Record {
            priority,
            weight,
            server: Server { host: host.into(), port: 1 },
            ttl: 0,
        };
        let records = [("d", 20, 0), ("a", 10, 1), ("b", 10, 3), ("c", 10, 0)].map(record).into();
        order(records, || lot).iter().map(|server| server.host.as_str()).collect()
    }

    #[test]
    fn priority_decides_and_weight_shares_out_the_rest() {
        assert_eq!([0, 1, 2, 3].map(ordered), ["abcd", "bacd", "bacd", "bacd"]);
    }
}

//! The controllers to ask for a configuration.

use std::time::Duration;

use slurmd_rpc::ControllerAddress;

use super::srv;

const DEFAULT_PORT: u16 = 6817;
/// The C library tells no time to live for an address, and a record's may be 0 or days.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const LONGEST_LIFE: Duration = Duration::from_secs(3600);

pub enum Servers {
    /// By `--conf-server` or `SLURM_CONF_SERVER`.
    Listed(Vec<Server>),
    /// In DNS.
    Published,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub host: String,
    pub port: u16,
}

impl Server {
    pub fn parse_list(list: &str) -> Result<Vec<Self>, String> {
        let parse = |text: &str| {
            let (host, port) = match text.strip_prefix('[') {
                Some(bracketed) => bracketed.split_once(']')?,
                None => text.split_at(text.find(':').unwrap_or(text.len())),
            };
            let port = if port.is_empty() {
                DEFAULT_PORT
            } else {
                port.strip_prefix(':')?.parse().ok()?
            };
            (!host.is_empty()).then(|| Self { host: host.into(), port })
        };
        let bad = |text| {
            format!("the configuration server {text:?} is not HOST, HOST:PORT or [ADDRESS]:PORT")
        };
        list.split(',').map(|text| parse(text.trim()).ok_or_else(|| bad(text))).collect()
    }
}

impl Servers {
    /// In the order to try them, and how long that answer is good for. Never empty.
    pub async fn find(&self) -> Result<(Vec<ControllerAddress>, Duration), String> {
        let (servers, life) = match self {
            Self::Listed(servers) => (servers.clone(), LONGEST_LIFE),
            Self::Published => srv::look_up()
                .await
                .map_err(|cause| format!("DNS has no {}: {cause}", srv::NAME))?,
        };
        let mut found = Vec::new();
        for Server { host, port } in &servers {
            let addresses =
                tokio::net::lookup_host((host.as_str(), *port)).await.into_iter().flatten();
            let mut ips: Vec<_> = addresses.map(|address| address.ip()).collect();
            ips.sort();
            found.extend((!ips.is_empty()).then(|| ControllerAddress {
                name: host.clone(),
                ips,
                ports: *port..=*port,
            }));
        }
        if found.is_empty() {
            let names: Vec<_> = servers.iter().map(|server| server.host.as_str()).collect();
            return Err(format!("cannot resolve {}", names.join(" or ")));
        }
        Ok((found, life.clamp(SHORTEST_LIFE, LONGEST_LIFE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_names_ports_and_bracketed_addresses() {
        let servers = Server::parse_list("a,b:7000,[::1],[fd00::2]:1").unwrap();
        let seen: Vec<_> =
            servers.iter().map(|server| (server.host.as_str(), server.port)).collect();
        assert_eq!(seen, [("a", 6817), ("b", 7000), ("::1", 6817), ("fd00::2", 1)]);
        for bad in ["", "a:", "a:http", "[::1", "[::1]7", "::1"] {
            assert!(Server::parse_list(bad).is_err(), "{bad}");
        }
    }
}

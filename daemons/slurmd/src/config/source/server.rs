//! A controller's name and port, as `--conf-server` or an SRV record gives them.

const DEFAULT_PORT: u16 = 6817;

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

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
            let port =
                if port.is_empty() { DEFAULT_PORT } else { first_port(port.strip_prefix(':')?)? };
            (!host.is_empty()).then(|| Self { host: host.into(), port })
        };
        let bad = |text| {
            format!("the configuration server {text:?} is not HOST, HOST:PORT or [ADDRESS]:PORT")
        };
        let items: Vec<_> = list.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
        if items.is_empty() {
            return Err(bad(list));
        }
        items.into_iter().map(|text| parse(text).ok_or_else(|| bad(text))).collect()
    }
}

/// Toolkits pass `SlurmctldPort`, which may be a range. Stock reads no further than the digits.
fn first_port(text: &str) -> Option<u16> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_names_ports_and_bracketed_addresses() {
        let servers = Server::parse_list("a,b:7000,[::1],[fd00::2]:1-9,,c:6820-6830,").unwrap();
        let seen: Vec<_> =
            servers.iter().map(|server| (server.host.as_str(), server.port)).collect();
        assert_eq!(seen, [("a", 6817), ("b", 7000), ("::1", 6817), ("fd00::2", 1), ("c", 6820)]);
        for bad in ["", ",", "a:-7", "a:70000", "a:", "a:http", "[::1", "[::1]7", "::1"] {
            assert!(Server::parse_list(bad).is_err(), "{bad}");
        }
    }
}

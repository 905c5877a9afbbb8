//! Lists with ranges or addresses: hosts, CPUs, aliases and configuration servers.

#[path = "../../../../daemons/slurmd/src/config/source/server.rs"]
mod server;

use slurmd_conf::{HostList, NumberList};
use slurmd_placement::IdSet;

use crate::{Parser, Target, samples};

/// A longer list is only probed, or its names would take all the time.
const MOST_NAMES_WALKED: usize = 100;

pub const TARGET: Target = Target {
    name: "lists",
    sources: &["crates/conf/tests/conf/hostlist.rs"],
    parsers: &[
        Parser { read: hosts, seeds: || samples::quoted_in("crates/conf/tests/conf/hostlist.rs") },
        Parser { read: ids, seeds: || samples::of(&["1,3-5,63-64", "0-1023"]) },
        Parser { read: cores, seeds: || samples::of(&["[0-3],8", "0-15:4", "1, 2,"]) },
        Parser { read: aliases, seeds: || samples::of(&["b:[fe80::1]:host,d:10.0.0.4:host,TBD"]) },
        Parser { read: servers, seeds: || samples::of(&["a,b:7000,[::1],[fd00::2]:1"]) },
    ],
};

fn hosts(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Ok(list) = HostList::parse(&text) else { return };
    assert!(list.len() <= HostList::MAX_LEN && list.get(list.len()).is_none());
    for index in [0, list.len() / 2, list.len().saturating_sub(1)] {
        let Some(name) = list.get(index) else { return assert!(list.is_empty()) };
        assert!(name.len() <= HostList::MAX_NAME_LEN);
        let first = list.position(&name).expect("a name of the list is in it");
        assert!(first <= index);
        assert_eq!(list.get(first), Some(name));
    }
    if list.len() <= MOST_NAMES_WALKED {
        assert_eq!(HostList::parse(&list.to_string()), Ok(list));
    }
}

fn ids(bytes: &[u8]) {
    if let Ok(set) = String::from_utf8_lossy(bytes).parse::<IdSet>()
        && set.span() < 2048
    {
        assert_eq!(set.to_string().parse(), Ok(set));
    }
}

fn cores(bytes: &[u8]) {
    if let Some(list) = NumberList::parse(&String::from_utf8_lossy(bytes))
        && list.is_below(2048)
    {
        assert!(list.iter().all(|core| core < 2048));
    }
}

fn aliases(bytes: &[u8]) {
    for (name, _) in slurmd_wire::parse_aliases(&String::from_utf8_lossy(bytes)) {
        assert!(!name.contains([',', ':']));
    }
}

fn servers(bytes: &[u8]) {
    if let Ok(servers) = server::Server::parse_list(&String::from_utf8_lossy(bytes)) {
        assert!(!servers.is_empty() && servers.iter().all(|server| !server.host.is_empty()));
    }
}

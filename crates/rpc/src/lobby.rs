//! Where connections wait until they have shown who they are.
//!
//! A full lobby turns nobody away, since the newcomer is the likeliest to be honest. It evicts
//! whoever has idled longest. It has no timer and no task of its own.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// Clones share the places.
#[derive(Clone, Debug)]
pub struct Lobby(Arc<Mutex<Table>>);

#[derive(Debug)]
struct Table {
    free_places: usize,
    free_bytes: usize,
    arrivals: u64,
    hosts: BTreeMap<IpAddr, BTreeMap<Rank, Connection>>,
}

/// The lowest is evicted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_received: bool,
    arrival: u64,
}

#[derive(Debug)]
struct Connection {
    bytes: usize,
    eviction: Arc<Notify>,
}

/// One connection's place, until this is dropped or the connection is evicted.
#[derive(Debug)]
pub struct Place {
    lobby: Lobby,
    host: IpAddr,
    arrival: u64,
    eviction: Arc<Notify>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it had not shown who it is, and newer connections needed its room")]
pub struct Evicted;

impl Lobby {
    pub fn new(places: usize, bytes: usize) -> Self {
        let hosts = BTreeMap::new();
        let table = Table { free_places: places.max(1), free_bytes: bytes, arrivals: 0, hosts };
        Self(Arc::new(Mutex::new(table)))
    }

    /// If need be, the host with the most connections loses one, so a flood harms only its source.
    pub fn enter(&self, host: IpAddr) -> Place {
        // Any local user can send from all of 127.0.0.0/8.
        let host = Some(host.to_canonical()).filter(|host| !host.is_loopback());
        let host = host.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let mut table = self.table();
        if table.free_places == 0 {
            let firsts = table.hosts.iter().filter_map(|(&host, connections)| {
                Some((usize::MAX - connections.len(), *connections.keys().next()?, host))
            });
            if let Some((_, rank, host)) = firsts.min() {
                table.evict(host, rank);
            }
        }
        table.arrivals += 1;
        let (arrival, eviction) = (table.arrivals, Arc::<Notify>::default());
        let connection = Connection { bytes: 0, eviction: Arc::clone(&eviction) };
        table.insert(host, Rank { is_received: false, arrival }, connection);
        Place { lobby: self.clone(), host, arrival, eviction }
    }

    /// Call after each `enter`. The evicted close only once their tasks have had a turn.
    pub async fn let_the_evicted_leave(&self) {
        if self.table().free_places == 0 {
            tokio::task::yield_now().await;
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn insert(&mut self, host: IpAddr, rank: Rank, connection: Connection) {
        self.free_places -= 1;
        self.free_bytes -= connection.bytes;
        self.hosts.entry(host).or_default().insert(rank, connection);
    }

    fn remove(&mut self, host: IpAddr, rank: Rank) -> Option<Connection> {
        let connections = self.hosts.get_mut(&host)?;
        let connection = connections.remove(&rank)?;
        if connections.is_empty() {
            self.hosts.remove(&host);
        }
        self.free_places += 1;
        self.free_bytes += connection.bytes;
        Some(connection)
    }

    fn evict(&mut self, host: IpAddr, rank: Rank) {
        self.remove(host, rank).inspect(|connection| connection.eviction.notify_one());
    }

    fn first_with_memory(&self) -> Option<(Rank, IpAddr)> {
        let firsts = self.hosts.iter().filter_map(|(&host, connections)| {
            connections
                .iter()
                .find(|(_, connection)| connection.bytes > 0)
                .map(|(&rank, _)| (rank, host))
        });
        firsts.min()
    }
}

impl Place {
    /// Gives `work` up as soon as the connection is evicted.
    pub async fn unless_evicted<T>(&self, work: impl Future<Output = T>) -> Result<T, Evicted> {
        tokio::select! {
            biased;
            () = self.eviction.notified() => Err(Evicted),
            done = work => Ok(done),
        }
    }

    /// Makes room for more of its message, from the oldest that hold any: perhaps itself.
    pub fn reserve(&self, bytes: usize) -> Result<(), Evicted> {
        let (mut table, own) = (self.lobby.table(), self.rank(false));
        while table.hosts.get(&self.host).is_some_and(|connections| connections.contains_key(&own))
        {
            if bytes <= table.free_bytes {
                let connection = table.remove(self.host, own).ok_or(Evicted)?;
                table.insert(
                    self.host,
                    own,
                    Connection { bytes: connection.bytes + bytes, ..connection },
                );
                return Ok(());
            }
            let (rank, host) = table.first_with_memory().unwrap_or((own, self.host));
            table.evict(host, rank);
        }
        Err(Evicted)
    }

    /// Its message is whole, so it now waits for us, and outlasts those that we wait for.
    pub fn has_spoken(&self) {
        let mut table = self.lobby.table();
        if let Some(connection) = table.remove(self.host, self.rank(false)) {
            table.insert(self.host, self.rank(true), connection);
        }
    }

    fn rank(&self, is_received: bool) -> Rank {
        Rank { is_received, arrival: self.arrival }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut table = self.lobby.table();
        for is_received in [false, true] {
            table.remove(self.host, self.rank(is_received));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enter<const N: usize>(lobby: &Lobby, hosts: [&str; N]) -> [Place; N] {
        hosts.map(|host| lobby.enter(host.parse().unwrap()))
    }

    /// Each eviction is told once.
    async fn evicted(places: &[Place]) -> Vec<usize> {
        let mut found = Vec::new();
        for (index, place) in places.iter().enumerate() {
            found.extend(place.unless_evicted(async {}).await.err().map(|_| index));
        }
        found
    }

    #[tokio::test]
    async fn the_busiest_host_loses_its_oldest_silent_connection() {
        let lobby = Lobby::new(5, 0);
        let places = enter(&lobby, ["10.0.0.1", "10.0.0.1", "127.0.0.1", "127.9.9.9", "::1"]);
        places[2].has_spoken();
        let _newcomer = enter(&lobby, ["10.0.0.2"]);
        assert_eq!(evicted(&places).await, [3]);
        let _newcomer = enter(&lobby, ["10.0.0.3"]);
        assert_eq!(evicted(&places).await, [0]);
    }

    #[tokio::test]
    async fn memory_is_taken_from_the_oldest_that_hold_any() {
        let lobby = Lobby::new(9, 10);
        let places = enter(&lobby, ["10.0.0.1"; 5]);
        for (index, bytes) in [(1, 4), (2, 3), (3, 3)] {
            places[index].reserve(bytes).unwrap();
        }
        places[1].has_spoken();
        places[4].reserve(2).unwrap();
        assert_eq!(evicted(&places).await, [2]);
        assert_eq!([places[2].reserve(1), places[3].reserve(2)], [Err(Evicted), Err(Evicted)]);
        assert_eq!(evicted(&places).await, [3]);
        drop(places);
        let table = lobby.table();
        assert_eq!((table.free_places, table.free_bytes, table.hosts.len()), (9, 10, 0));
    }
}

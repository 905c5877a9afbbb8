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
pub struct Lobby(Arc<Mutex<Room>>);

#[derive(Debug)]
struct Room {
    free_places: usize,
    free_bytes: usize,
    arrivals: u64,
    hosts: BTreeMap<IpAddr, BTreeMap<Rank, Guest>>,
}

/// The lowest is evicted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_spoken: bool,
    arrival: u64,
}

#[derive(Debug)]
struct Guest {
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
        let room = Room { free_places: places.max(1), free_bytes: bytes, arrivals: 0, hosts };
        Self(Arc::new(Mutex::new(room)))
    }

    /// If need be, the host with the most connections loses one, so a flood harms only its source.
    pub fn enter(&self, host: IpAddr) -> Place {
        // Any local user can send from all of 127.0.0.0/8.
        let host = Some(host.to_canonical()).filter(|host| !host.is_loopback());
        let host = host.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let mut room = self.room();
        if room.free_places == 0 {
            let firsts = room.hosts.iter().filter_map(|(&host, guests)| {
                Some((usize::MAX - guests.len(), *guests.keys().next()?, host))
            });
            if let Some((_, rank, host)) = firsts.min() {
                room.evict(host, rank);
            }
        }
        room.arrivals += 1;
        let (arrival, eviction) = (room.arrivals, Arc::<Notify>::default());
        let guest = Guest { bytes: 0, eviction: Arc::clone(&eviction) };
        room.insert(host, Rank { has_spoken: false, arrival }, guest);
        Place { lobby: self.clone(), host, arrival, eviction }
    }

    /// Call after each `enter`. The evicted close only once their tasks have had a turn.
    pub async fn let_the_evicted_leave(&self) {
        if self.room().free_places == 0 {
            tokio::task::yield_now().await;
        }
    }

    fn room(&self) -> MutexGuard<'_, Room> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Room {
    fn insert(&mut self, host: IpAddr, rank: Rank, guest: Guest) {
        self.free_places -= 1;
        self.free_bytes -= guest.bytes;
        self.hosts.entry(host).or_default().insert(rank, guest);
    }

    fn remove(&mut self, host: IpAddr, rank: Rank) -> Option<Guest> {
        let guests = self.hosts.get_mut(&host)?;
        let guest = guests.remove(&rank)?;
        if guests.is_empty() {
            self.hosts.remove(&host);
        }
        self.free_places += 1;
        self.free_bytes += guest.bytes;
        Some(guest)
    }

    fn evict(&mut self, host: IpAddr, rank: Rank) {
        self.remove(host, rank).inspect(|guest| guest.eviction.notify_one());
    }

    fn first_with_memory(&self) -> Option<(Rank, IpAddr)> {
        let firsts = self.hosts.iter().filter_map(|(&host, guests)| {
            guests.iter().find(|(_, guest)| guest.bytes > 0).map(|(&rank, _)| (rank, host))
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
        let (mut room, own) = (self.lobby.room(), self.rank(false));
        while room.hosts.get(&self.host).is_some_and(|guests| guests.contains_key(&own)) {
            if bytes <= room.free_bytes {
                let guest = room.remove(self.host, own).ok_or(Evicted)?;
                room.insert(self.host, own, Guest { bytes: guest.bytes + bytes, ..guest });
                return Ok(());
            }
            let (rank, host) = room.first_with_memory().unwrap_or((own, self.host));
            room.evict(host, rank);
        }
        Err(Evicted)
    }

    /// Its message is whole, so it now waits for us, and outlasts those that we wait for.
    pub fn has_spoken(&self) {
        let mut room = self.lobby.room();
        if let Some(guest) = room.remove(self.host, self.rank(false)) {
            room.insert(self.host, self.rank(true), guest);
        }
    }

    fn rank(&self, has_spoken: bool) -> Rank {
        Rank { has_spoken, arrival: self.arrival }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut room = self.lobby.room();
        for has_spoken in [false, true] {
            room.remove(self.host, self.rank(has_spoken));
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
        let room = lobby.room();
        assert_eq!((room.free_places, room.free_bytes, room.hosts.len()), (9, 10, 0));
    }
}

//! Finds boards, sockets, cores, threads and NUMA nodes in sysfs.

#![allow(clippy::disallowed_methods, reason = "sysfs does not hang")]

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use slurmd_placement::{Counting, Geometry, IdSet, Machine, NumaNode, SocketKind};

#[derive(Debug, thiserror::Error)]
pub enum HardwareError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{} holds {text:?}, which is not a list of numbers", path.display())]
    Malformed { path: PathBuf, text: String },
    #[error("{} describes {count} usable CPUs; Slurm needs 1 to 65535", path.display())]
    CpuCount { path: PathBuf, count: usize },
}

/// The online CPUs of the machine whose `sys` is below `root`, whatever this process may run on.
pub fn machine(root: &Path, counting: Counting) -> Result<Machine, HardwareError> {
    let devices = root.join("sys/devices");
    let directory = devices.join("system/cpu");
    let mut usable = read_set(&directory.join("online"))?.unwrap_or_default();
    if !counting.efficiency_cores
        && let Some(fast) = read_set(&devices.join("cpu_core/cpus"))?
        && fast.intersects(&usable)
    {
        usable = &usable & &fast;
    }

    let sharing = |list: &str| {
        partition(&directory, &usable, |cpu| read_set(&cpu.join("topology").join(list)))
    };
    let mut cores = sharing("thread_siblings_list")?;
    if cores.is_empty() {
        cores = usable.iter().map(|cpu| IdSet::from_iter([cpu])).collect();
    }
    let packages = sharing("core_siblings_list")?;
    let caches = partition(&directory, &usable, l3_siblings)?;
    let (numa_nodes, domains) = read_numa_nodes(&devices.join("system/node"), &usable)?;
    let numa_sockets = distinct_cpu_sets(&domains).len();
    let count_sockets = |kind| match kind {
        SocketKind::Package => packages.len().max(1),
        SocketKind::L3Cache => caches.len().max(1),
        SocketKind::NumaNode => numa_sockets.max(1),
    };
    let sockets = count_sockets(counting.socket);
    let neighbourhoods = neighbourhoods(domains);

    let unfit = || HardwareError::CpuCount { path: directory.clone(), count: usable.len() };
    let figure = |count: usize| u16::try_from(count).ok().filter(|&n| n > 0).ok_or_else(unfit);
    let geometry = Geometry {
        cpus: figure(usable.len())?,
        boards: figure(count_boards(&neighbourhoods, &packages, &usable))?,
        sockets: figure(sockets)?,
        cores_per_socket: figure((cores.len() / sockets).max(1))?,
        threads_per_core: figure(usable.len() / cores.len())?,
    };
    let kinds = [SocketKind::Package, SocketKind::NumaNode, SocketKind::L3Cache];
    let sockets = kinds.into_iter().map(|kind| Ok((kind, figure(count_sockets(kind))?)));
    let sockets = sockets.collect::<Result<_, _>>()?;
    let shared = [packages, caches, sharing("die_cpus_list")?, sharing("cluster_cpus_list")?];
    let groups = shared.into_iter().flatten().chain(neighbourhoods.into_iter().flatten()).collect();
    cores.sort_by_cached_key(|core| place(core, &groups));
    Ok(Machine { geometry, sockets, cores, numa_nodes })
}

/// Orders cores as hwloc does: by the lowest CPU of each group around them, from the widest inwards.
fn place(core: &IdSet, groups: &BTreeSet<IdSet>) -> Vec<Option<usize>> {
    let mut around: Vec<_> = groups.iter().filter(|group| group.intersects(core)).collect();
    around.sort_by_key(|group| Reverse(group.len()));
    around.into_iter().chain([core]).map(IdSet::first).collect()
}

/// The groups of usable CPUs that share something. `siblings` reads one group from a CPU's directory.
fn partition(
    directory: &Path,
    usable: &IdSet,
    siblings: impl Fn(&Path) -> Result<Option<IdSet>, HardwareError>,
) -> Result<Vec<IdSet>, HardwareError> {
    let mut groups = Vec::new();
    let mut left = usable.clone();
    while let Some(cpu) = left.first() {
        let found = siblings(&directory.join(format!("cpu{cpu}")))?;
        let mut group = found.as_ref().map(|siblings| siblings & &left).unwrap_or_default();
        group.insert(cpu);
        left = &left - &group;
        groups.extend(found.and(Some(group)));
    }
    Ok(groups)
}

fn l3_siblings(cpu: &Path) -> Result<Option<IdSet>, HardwareError> {
    for index in 0..10 {
        let cache = cpu.join(format!("cache/index{index}"));
        if read(&cache.join("level"))?.as_deref() == Some("3") {
            return read_set(&cache.join("shared_cpu_list"));
        }
    }
    Ok(None)
}

/// One NUMA node, or several that lie close together.
struct Domain {
    cpus: IdSet,
    /// Positions of its nodes in each row of distances.
    members: Vec<usize>,
    /// One row for each member.
    distances: Vec<Vec<u32>>,
}

impl Domain {
    /// The mean over all pairs of members.
    fn distance_to(&self, other: &Self) -> u64 {
        let pairs =
            self.distances.iter().flat_map(|row| other.members.iter().map(|&to| row.get(to)));
        let sum: u64 = pairs.map(|distance| u64::from(*distance.unwrap_or(&u32::MAX))).sum();
        sum / (self.members.len() * other.members.len()) as u64
    }

    fn absorb(&mut self, other: Self) {
        self.cpus.extend(other.cpus.iter());
        self.members.extend(other.members);
        self.distances.extend(other.distances);
    }
}

/// A kernel without NUMA gives one node that has everything.
fn read_numa_nodes(
    directory: &Path,
    usable: &IdSet,
) -> Result<(Vec<NumaNode>, Vec<Domain>), HardwareError> {
    let Some(online) = read_set(&directory.join("online"))? else {
        return Ok((vec![NumaNode { id: 0, cpus: usable.clone(), has_memory: true }], Vec::new()));
    };
    let with_memory = read_set(&directory.join("has_memory"))?.unwrap_or_else(|| online.clone());
    let read_node = |(position, id)| {
        let node = directory.join(format!("node{id}"));
        let cpus = &read_set(&node.join("cpulist"))?.unwrap_or_default() & usable;
        let row = read(&node.join("distance"))?.unwrap_or_default();
        let row = row.split_whitespace().map_while(|distance| distance.parse().ok()).collect();
        let domain = Domain { cpus: cpus.clone(), members: vec![position], distances: vec![row] };
        Ok((NumaNode { id, cpus, has_memory: with_memory.contains(id) }, domain))
    };
    online.iter().enumerate().map(read_node).collect()
}

fn distinct_cpu_sets(domains: &[Domain]) -> BTreeSet<IdSet> {
    domains.iter().map(|domain| domain.cpus.clone()).filter(|cpus| !cpus.is_empty()).collect()
}

/// The NUMA nodes' CPUs, then those of ever wider groups of nodes, short of the whole machine.
fn neighbourhoods(mut domains: Vec<Domain>) -> Vec<BTreeSet<IdSet>> {
    let mut levels = Vec::new();
    while domains.len() > 1 {
        levels.push(distinct_cpu_sets(&domains));
        domains = merge_nearest(domains);
    }
    levels
}

/// A board is the widest NUMA neighbourhood that holds several packages but not the whole machine.
fn count_boards(levels: &[BTreeSet<IdSet>], packages: &[IdSet], usable: &IdSet) -> usize {
    let Some(first) = packages.first() else { return 1 };
    let is_board = |cpus: &IdSet| first.is_subset(cpus) && cpus != first && cpus != usable;
    levels.iter().rfind(|level| level.iter().any(is_board)).map_or(1, BTreeSet::len)
}

/// Joins all domains that are linked by the least distance between any two.
fn merge_nearest(domains: Vec<Domain>) -> Vec<Domain> {
    let pairs = domains.iter().enumerate().flat_map(|(position, from)| {
        domains.iter().take(position).map(move |to| from.distance_to(to))
    });
    let least = pairs.min();
    let mut clusters: Vec<Vec<Domain>> = Vec::new();
    for domain in domains {
        let linked = |cluster: &mut Vec<Domain>| {
            cluster.iter().any(|to| Some(domain.distance_to(to)) == least)
        };
        let mut cluster: Vec<Domain> = clusters.extract_if(.., linked).flatten().collect();
        cluster.push(domain);
        clusters.push(cluster);
    }
    let join = |mut all: Domain, next| {
        all.absorb(next);
        all
    };
    clusters.into_iter().filter_map(|cluster| cluster.into_iter().reduce(join)).collect()
}

/// `None` if the kernel does not offer the file.
fn read(path: &Path) -> Result<Option<String>, HardwareError> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_matches(['\n', '\0']).to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(source) => Err(HardwareError::Read { path: path.into(), source }),
    }
}

/// Reads a list such as `0-3,8`.
fn read_set(path: &Path) -> Result<Option<IdSet>, HardwareError> {
    let Some(text) = read(path)? else { return Ok(None) };
    text.parse().map(Some).map_err(|_| HardwareError::Malformed { path: path.into(), text })
}

#[cfg(test)]
mod tests;

//! Counts boards, sockets, cores and threads in sysfs.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use slurmd_placement::{Counting, Geometry, SocketKind};

use super::HardwareError;

/// Operating system numbers of CPUs or of NUMA nodes.
type Set = BTreeSet<u16>;

/// The online CPUs of the machine whose `sys` is below `root`, whatever this process may run on.
pub fn geometry(root: &Path, counting: Counting) -> Result<Geometry, HardwareError> {
    let devices = root.join("sys/devices");
    let folder = devices.join("system/cpu");
    let mut usable = read_set(&folder.join("online"))?.unwrap_or_default();
    if !counting.efficiency_cores
        && let Some(fast) = read_set(&devices.join("cpu_core/cpus"))?
        && !fast.is_disjoint(&usable)
    {
        usable = &usable & &fast;
    }

    let cores =
        partition(&folder, &usable, |cpu| read_set(&cpu.join("topology/thread_siblings_list")))?;
    let packages =
        partition(&folder, &usable, |cpu| read_set(&cpu.join("topology/core_siblings_list")))?;
    let numa = read_numa_nodes(&devices.join("system/node"), &usable)?;
    let sockets = match counting.socket {
        SocketKind::Package => packages.len(),
        SocketKind::L3Cache => partition(&folder, &usable, l3_siblings)?.len(),
        SocketKind::NumaNode => distinct_cpu_sets(&numa).len(),
    }
    .max(1);
    let cores = if cores.is_empty() { usable.len() } else { cores.len() };

    let unfit = || HardwareError::CpuCount { path: folder.clone(), count: usable.len() };
    let figure = |count: usize| u16::try_from(count).ok().filter(|&n| n > 0).ok_or_else(unfit);
    Ok(Geometry {
        cpus: figure(usable.len())?,
        boards: figure(count_boards(numa, &packages, &usable))?,
        sockets: figure(sockets)?,
        cores_per_socket: figure((cores / sockets).max(1))?,
        threads_per_core: figure(usable.len() / cores)?,
    })
}

/// The groups of usable CPUs that share something. `siblings` reads one group from a CPU's folder.
fn partition(
    folder: &Path,
    usable: &Set,
    siblings: impl Fn(&Path) -> Result<Option<Set>, HardwareError>,
) -> Result<Vec<Set>, HardwareError> {
    let mut groups = Vec::new();
    let mut left = usable.clone();
    while let Some(cpu) = left.pop_first() {
        if let Some(mut group) = siblings(&folder.join(format!("cpu{cpu}")))? {
            group.retain(|sibling| left.remove(sibling));
            group.insert(cpu);
            groups.push(group);
        }
    }
    Ok(groups)
}

fn l3_siblings(cpu: &Path) -> Result<Option<Set>, HardwareError> {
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
    cpus: Set,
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
        self.cpus.extend(other.cpus);
        self.members.extend(other.members);
        self.distances.extend(other.distances);
    }
}

fn read_numa_nodes(folder: &Path, usable: &Set) -> Result<Vec<Domain>, HardwareError> {
    let online = read_set(&folder.join("online"))?.unwrap_or_default();
    let mut nodes = Vec::new();
    for (position, number) in online.iter().enumerate() {
        let node = folder.join(format!("node{number}"));
        let cpus = &read_set(&node.join("cpulist"))?.unwrap_or_default() & usable;
        let row = read(&node.join("distance"))?.unwrap_or_default();
        let row = row.split_whitespace().map_while(|distance| distance.parse().ok()).collect();
        nodes.push(Domain { cpus, members: vec![position], distances: vec![row] });
    }
    Ok(nodes)
}

fn distinct_cpu_sets(domains: &[Domain]) -> BTreeSet<&Set> {
    domains.iter().map(|domain| &domain.cpus).filter(|cpus| !cpus.is_empty()).collect()
}

/// A board is the widest NUMA neighbourhood that holds several packages but not the whole machine.
fn count_boards(mut domains: Vec<Domain>, packages: &[Set], usable: &Set) -> usize {
    let Some(first) = packages.first() else { return 1 };
    let is_board = |cpus: &&Set| cpus.is_superset(first) && *cpus != first && *cpus != usable;
    let mut boards = 1;
    while domains.len() > 1 {
        let level = distinct_cpu_sets(&domains);
        if level.iter().any(is_board) {
            boards = level.len();
        }
        domains = merge_nearest(domains);
    }
    boards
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
fn read_set(path: &Path) -> Result<Option<Set>, HardwareError> {
    let Some(text) = read(path)? else { return Ok(None) };
    let mut set = Set::new();
    for range in text.split_terminator(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (Ok(low), Ok(high)) = (low.parse::<u16>(), high.parse()) else {
            return Err(HardwareError::Malformed { path: path.into(), text });
        };
        set.extend(low..=high);
    }
    Ok(Some(set))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A made-up sysfs. Threads of a core are numbered side by side.
    struct Machine(tempfile::TempDir);

    impl Machine {
        /// Each size is in CPUs.
        fn new(cpus: u16, package: u16, numa: u16, l3: u16, core: u16) -> Self {
            let machine = Self(tempfile::tempdir().unwrap());
            let around = |cpu: u16, size: u16| {
                format!("{}-{}", cpu / size * size, cpu / size * size + size - 1)
            };
            machine.write("system/cpu/online", &around(0, cpus));
            machine.write("system/node/online", &around(0, cpus / numa));
            for cpu in 0..cpus {
                let write =
                    |file, text: &str| machine.write(&format!("system/cpu/cpu{cpu}/{file}"), text);
                write("topology/thread_siblings_list", &around(cpu, core));
                write("topology/core_siblings_list", &around(cpu, package));
                write("cache/index2/level", "2");
                write("cache/index3/level", "3");
                write("cache/index3/shared_cpu_list", &around(cpu, l3));
                machine
                    .write(&format!("system/node/node{}/cpulist", cpu / numa), &around(cpu, numa));
            }
            machine
        }

        fn write(&self, file: &str, text: &str) {
            let path = self.0.path().join("sys/devices").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }

        fn set_distances(&self, rows: [&str; 4]) {
            for (node, row) in rows.iter().enumerate() {
                self.write(&format!("system/node/node{node}/distance"), row);
            }
        }

        fn count(&self, socket: SocketKind, efficiency_cores: bool) -> [u16; 5] {
            let found = geometry(self.0.path(), Counting { socket, efficiency_cores }).unwrap();
            [
                found.cpus,
                found.boards,
                found.sockets,
                found.cores_per_socket,
                found.threads_per_core,
            ]
        }
    }

    #[test]
    fn a_socket_is_a_package_a_numa_node_or_a_cache() {
        let machine = Machine::new(32, 16, 8, 4, 2);
        machine.set_distances(["10 12 32 32", "12 10 32 32", "32 32 10 12", "32 32 12 10"]);
        assert_eq!(machine.count(SocketKind::Package, false), [32, 1, 2, 8, 2]);
        assert_eq!(machine.count(SocketKind::NumaNode, false), [32, 1, 4, 4, 2]);
        assert_eq!(machine.count(SocketKind::L3Cache, false), [32, 1, 8, 2, 2]);
    }

    #[test]
    fn offline_cpus_do_not_count() {
        let machine = Machine::new(8, 4, 4, 4, 2);
        machine.write("system/cpu/online", "0,2,4,6");
        assert_eq!(machine.count(SocketKind::Package, false), [4, 1, 2, 2, 1]);
        machine.write("system/cpu/online", "0-6");
        assert_eq!(machine.count(SocketKind::Package, false), [7, 1, 2, 2, 1]);
        machine.write("system/cpu/online", "0-3");
        assert_eq!(machine.count(SocketKind::NumaNode, false), [4, 1, 1, 2, 2]);
    }

    #[test]
    fn efficiency_cores_count_only_when_allowed() {
        let machine = Machine::new(20, 20, 20, 20, 2);
        machine.write("cpu_core/cpus", "0-15");
        for cpu in 16..20 {
            let file = format!("system/cpu/cpu{cpu}/topology/thread_siblings_list");
            machine.write(&file, &cpu.to_string());
        }
        assert_eq!(machine.count(SocketKind::Package, false), [16, 1, 1, 8, 2]);
        assert_eq!(machine.count(SocketKind::Package, true), [20, 1, 1, 12, 1]);
    }

    #[test]
    fn packages_that_lie_close_make_a_board() {
        let machine = Machine::new(8, 2, 2, 2, 1);
        machine.set_distances(["10 16 50 50", "16 10 50 50", "50 50 10 16", "50 50 16 10"]);
        assert_eq!(machine.count(SocketKind::Package, false), [8, 2, 4, 2, 1]);
        machine.set_distances(["10 21 31 21", "21 10 21 31", "31 21 10 21", "21 31 21 10"]);
        assert_eq!(machine.count(SocketKind::Package, false), [8, 1, 4, 2, 1]);
        assert_eq!(Machine::new(8, 2, 4, 2, 1).count(SocketKind::Package, false), [8, 2, 4, 2, 1]);
    }

    #[test]
    fn a_broken_tree_is_named() {
        let machine = Machine::new(2, 2, 2, 2, 1);
        let failure = |online| {
            machine.write("system/cpu/online", online);
            geometry(machine.0.path(), Counting::default()).unwrap_err().to_string()
        };
        assert!(failure("0-x").ends_with("online holds \"0-x\", which is not a list of numbers"));
        assert!(failure("").contains("describes 0 usable CPUs"));
    }
}

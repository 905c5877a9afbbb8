use super::*;

/// A made-up sysfs. Threads of a core are numbered side by side.
struct Sysfs(tempfile::TempDir);

impl Sysfs {
    /// Each size is in CPUs.
    fn new(cpus: u16, package: u16, numa: u16, l3: u16, core: u16) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        let around =
            |cpu: u16, size: u16| format!("{}-{}", cpu / size * size, cpu / size * size + size - 1);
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
            machine.write(&format!("system/node/node{}/cpulist", cpu / numa), &around(cpu, numa));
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
        let found = machine(self.0.path(), Counting { socket, efficiency_cores }).unwrap().geometry;
        [found.cpus, found.boards, found.sockets, found.cores_per_socket, found.threads_per_core]
    }
}

#[test]
fn a_socket_is_a_package_a_numa_node_or_a_cache() {
    let machine = Sysfs::new(32, 16, 8, 4, 2);
    machine.set_distances(["10 12 32 32", "12 10 32 32", "32 32 10 12", "32 32 12 10"]);
    assert_eq!(machine.count(SocketKind::Package, false), [32, 1, 2, 8, 2]);
    assert_eq!(machine.count(SocketKind::NumaNode, false), [32, 1, 4, 4, 2]);
    assert_eq!(machine.count(SocketKind::L3Cache, false), [32, 1, 8, 2, 2]);
}

#[test]
fn offline_cpus_do_not_count() {
    let machine = Sysfs::new(8, 4, 4, 4, 2);
    machine.write("system/cpu/online", "0,2,4,6");
    assert_eq!(machine.count(SocketKind::Package, false), [4, 1, 2, 2, 1]);
    machine.write("system/cpu/online", "0-6");
    assert_eq!(machine.count(SocketKind::Package, false), [7, 1, 2, 2, 1]);
    machine.write("system/cpu/online", "0-3");
    assert_eq!(machine.count(SocketKind::NumaNode, false), [4, 1, 1, 2, 2]);
}

#[test]
fn efficiency_cores_count_only_when_allowed() {
    let machine = Sysfs::new(20, 20, 20, 20, 2);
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
    let machine = Sysfs::new(8, 2, 2, 2, 1);
    machine.set_distances(["10 16 50 50", "16 10 50 50", "50 50 10 16", "50 50 16 10"]);
    assert_eq!(machine.count(SocketKind::Package, false), [8, 2, 4, 2, 1]);
    machine.set_distances(["10 21 31 21", "21 10 21 31", "31 21 10 21", "21 31 21 10"]);
    assert_eq!(machine.count(SocketKind::Package, false), [8, 1, 4, 2, 1]);
    assert_eq!(Sysfs::new(8, 2, 4, 2, 1).count(SocketKind::Package, false), [8, 2, 4, 2, 1]);
}

#[test]
fn a_broken_tree_is_named() {
    let machine = Sysfs::new(2, 2, 2, 2, 1);
    let failure = |online| {
        machine.write("system/cpu/online", online);
        super::machine(machine.0.path(), Counting::default()).unwrap_err().to_string()
    };
    assert!(failure("0-x").ends_with("online holds \"0-x\", which is not a list of numbers"));
    assert!(failure("").contains("describes 0 usable CPUs"));
}

/// Firmware that deals CPU numbers out to packages and NUMA nodes in turn. The order is stock's.
#[test]
fn cores_are_ordered_by_what_they_share() {
    let sysfs = Sysfs::new(16, 8, 4, 8, 2);
    let every =
        |step: usize, cpu: usize| IdSet::from_iter((cpu % step..16).step_by(step)).to_string();
    for cpu in 0..16 {
        let write =
            |file, step| sysfs.write(&format!("system/cpu/cpu{cpu}/{file}"), &every(step, cpu));
        write("topology/thread_siblings_list", 8);
        write("topology/core_siblings_list", 2);
        write("cache/index3/shared_cpu_list", 2);
        sysfs.write(&format!("system/node/node{}/cpulist", cpu % 4), &every(4, cpu));
    }
    sysfs.set_distances(["10 32 12 32", "32 10 32 12", "12 32 10 32", "32 12 32 10"]);
    sysfs.write("system/node/has_memory", "0-2");
    let found = machine(sysfs.0.path(), Counting::default()).unwrap();
    let order: Vec<_> = found.cores.iter().flat_map(IdSet::iter).collect();
    assert_eq!(order, [0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15]);
    let last = NumaNode { id: 3, cpus: "3,7,11,15".parse().unwrap(), has_memory: false };
    assert_eq!(found.numa_nodes.last(), Some(&last));
}

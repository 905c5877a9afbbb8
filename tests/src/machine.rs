//! A made-up sysfs, so that tests of binding see the same two CPUs on every host.

use crate::{Cluster, root, run, skip, write};

/// A command that prints the CPUs which it may run on.
pub const ALLOWED_CPUS: &str = "sed -n 's/^Cpus_allowed_list:\\s*//p' /proc/self/status";

const DIRECTORY: &str = "/var/machine";

/// What CPUs 0 and 1 are to each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pair {
    Threads,
    Cores,
    /// Cores of one package, each with its own L3 cache and NUMA node.
    Dies,
    Sockets,
}

impl Pair {
    /// For the `NodeName` line.
    pub fn keys(self) -> &'static str {
        match self {
            Self::Threads => "CPUs=2 Sockets=1 CoresPerSocket=1 ThreadsPerCore=2",
            Self::Cores | Self::Dies => "CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=1",
            Self::Sockets => "CPUs=2 Sockets=2 CoresPerSocket=1 ThreadsPerCore=1",
        }
    }

    /// Puts this machine in the sandbox's `/sys`.
    pub fn install(self) {
        if run(&format!("taskset -c 0,1 {ALLOWED_CPUS}")).stdout.trim() != "0-1" {
            skip("this needs the host's CPUs 0 and 1");
        }
        self.describe();
        for part in ["cpu", "node"] {
            root(&format!("mount --bind {DIRECTORY}/{part} /sys/devices/system/{part}"));
        }
    }

    /// Installs this machine, and configures one node on it, with task/affinity.
    pub fn cluster(self) -> Cluster {
        self.install();
        let cluster = Cluster::new(1).unset("SlurmdParameters").set("TaskPlugin", "task/affinity");
        cluster.node_keys(self.keys())
    }

    fn describe(self) {
        let put =
            |file: &str, text: &str| write(&format!("{DIRECTORY}/{file}"), &format!("{text}\n"));
        let has_two_nodes = matches!(self, Self::Dies | Self::Sockets);
        for file in ["online", "possible", "present"] {
            put(&format!("cpu/{file}"), "0-1");
        }
        put("node/online", if has_two_nodes { "0-1" } else { "0" });
        for cpu in 0..2 {
            // The number of the CPU's group, and its members as a mask and as a list.
            let group = |is_alone: bool| match (is_alone, cpu) {
                (false, _) => ("0", "3", "0-1"),
                (true, 0) => ("0", "1", "0"),
                (true, _) => ("1", "2", "1"),
            };
            let own = |file: &str, text: &str| put(&format!("cpu/cpu{cpu}/{file}"), text);
            for (id, siblings, is_alone) in [
                ("core_id", "thread_siblings", self != Self::Threads),
                ("physical_package_id", "core_siblings", self == Self::Sockets),
            ] {
                let (number, mask, list) = group(is_alone);
                own(&format!("topology/{id}"), number);
                own(&format!("topology/{siblings}"), mask);
                own(&format!("topology/{siblings}_list"), list);
            }
            let (node, mask, list) = group(has_two_nodes);
            own("cache/index0/level", "3");
            own("cache/index0/type", "Unified");
            own("cache/index0/shared_cpu_map", mask);
            own("cache/index0/shared_cpu_list", list);
            put(&format!("node/node{node}/cpumap"), mask);
            put(&format!("node/node{node}/cpulist"), list);
        }
    }
}

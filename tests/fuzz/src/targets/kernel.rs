//! Files in /proc and /sys. A process chooses its own name in some of them.

#[path = "../../../../daemons/slurmd/src/config/hardware/cpus/mod.rs"]
mod cpus;

use slurmd_cgroup::text::{Table, is_subset, path_in};
use slurmd_conf::Config;
use slurmd_placement::{Counting, SocketKind};
use slurmd_sys::processes::Status;
use slurmd_usage::process::sum_of;
use slurmd_wire::Version;

use super::{siblings, slurm_conf};
use crate::fixtures::{parts, pick, with_files};
use crate::{Parser, Target, samples};

pub const TARGET: Target = Target {
    name: "kernel",
    sources: &["crates/gres/src/discovery/nvidia.rs"],
    parsers: &[
        Parser { read: process_name, seeds: || samples::of(&["a) R 1 (b"]) },
        Parser {
            read: tables,
            seeds: || samples::of(&["anon 5\nPss: 4 kB\n", "0::/a\n3:cpu,memory:/b\n"]),
        },
        Parser { read: cpuset, seeds: || samples::of(&["0-3,8"]) },
        Parser {
            read: hardware,
            seeds: || {
                samples::of(&["\x000-3|0-1|0-1|2-3|0-1|2-3|3|0-3|0-1|0-1|0-1|2-3|10 20|20 10"])
            },
        },
        Parser {
            read: nvidia,
            seeds: || samples::of(&["0-1|Model: A 100\nGPU UUID: GPU-1\nDevice Minor: 0\n"]),
        },
    ],
};

/// Each number is its own place in the line.
fn stat_line(name: &[u8]) -> Vec<u8> {
    let numbers: String = (4..=52).map(|number| format!(" {number}")).collect();
    [b"7 (", name, b") S", numbers.as_bytes(), b"\n"].concat()
}

fn process_name(name: &[u8]) {
    let text = String::from_utf8_lossy(&stat_line(name)).into_owned();
    let status = Status::parse(7, &text).expect("any name will do");
    assert_eq!((status.state, status.parent, status.start_ticks), ('S', 4, 22));
}

fn tables(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).into_owned();
    sum_of(&text, "Pss:");
    path_in(&text, "memory");
    Table(text).get("anon");
}

fn cpuset(bytes: &[u8]) {
    let list = String::from_utf8_lossy(bytes);
    assert!(is_subset(&list, &list));
}

/// What counts as a socket, then the files' contents with bars between them.
fn hardware(bytes: &[u8]) {
    const FILES: [&str; 14] = [
        "sys/devices/system/cpu/online",
        "sys/devices/cpu_core/cpus",
        "sys/devices/system/cpu/cpu0/topology/thread_siblings_list",
        "sys/devices/system/cpu/cpu2/topology/thread_siblings_list",
        "sys/devices/system/cpu/cpu0/topology/core_siblings_list",
        "sys/devices/system/cpu/cpu2/topology/core_siblings_list",
        "sys/devices/system/cpu/cpu0/cache/index0/level",
        "sys/devices/system/cpu/cpu0/cache/index0/shared_cpu_list",
        "sys/devices/system/node/online",
        "sys/devices/system/node/has_memory",
        "sys/devices/system/node/node0/cpulist",
        "sys/devices/system/node/node1/cpulist",
        "sys/devices/system/node/node0/distance",
        "sys/devices/system/node/node1/distance",
    ];
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    // Every CPU and node that is online costs a look into its directory.
    if bytes.windows(3).any(|digits| digits.iter().all(u8::is_ascii_digit)) {
        return;
    }
    let socket = pick(&[SocketKind::Package, SocketKind::L3Cache, SocketKind::NumaNode], choice);
    let files: Vec<_> = FILES.into_iter().zip(parts::<14>(bytes, b'|')).collect();
    let counting = Counting { socket, efficiency_cores: choice % 2 == 0 };
    if let Ok(machine) = with_files(&files, |root| cpus::machine(root, counting)) {
        assert!(machine.geometry.cpus > 0 && !machine.cores.is_empty());
    }
}

/// A GPU's CPUs, a bar, and what the driver says of it.
fn nvidia(bytes: &[u8]) {
    let [cpus, information] = parts(bytes, b'|');
    let files = [
        ("gres.conf", &b"AutoDetect=nvidia"[..]),
        ("proc/driver/nvidia/gpus/0/information", information),
        ("sys/bus/pci/drivers/nvidia/0/local_cpulist", cpus),
    ];
    with_files(&files, |root| {
        let text = ["GresTypes=gpu\nNodeName=n1 CPUs=4 Gres=gpu:1", slurm_conf::REQUIRED].concat();
        let config = Config::parse(text, root.join("slurm.conf")).expect("valid").config;
        siblings::discover(&config, Version::NEWEST);
    });
}

//! A stand-in for the kernel's cpufreq files: plain files, which take whatever is written.

use crate::machine::Pair;
use crate::{Cluster, read, write};

pub const UNTOUCHED: &str = "schedutil 1000000-3000000";

/// One node with two cores whose frequencies can be set.
pub fn cluster() -> Cluster {
    let cluster = Pair::Cores.cluster();
    install();
    cluster
}

/// Adds the files to a [`Pair`] that is installed.
pub fn install() {
    for cpu in 0..2 {
        for (name, text) in [
            ("available_governors", "conservative ondemand userspace performance schedutil"),
            ("available_frequencies", "3000000 2500000 2000000 1000000"),
            ("governor", "schedutil"),
            ("min_freq", "1000000"),
            ("max_freq", "3000000"),
            ("cur_freq", "2000000"),
            ("setspeed", "<unsupported>"),
        ] {
            write(&file(cpu, name), &format!("{text}\n"));
        }
    }
}

/// The governor with its range, or userspace with its rate.
pub fn frequency(cpu: u32) -> String {
    let value = |name| read(file(cpu, name)).trim().to_owned();
    match value("governor").as_str() {
        "userspace" => format!("userspace {}", value("setspeed")),
        governor => format!("{governor} {}-{}", value("min_freq"), value("max_freq")),
    }
}

fn file(cpu: u32, name: &str) -> String {
    format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_{name}")
}

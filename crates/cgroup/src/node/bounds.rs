//! The limits that slurmd was started under, as in a container. Its jobs cannot get past them either.

use slurmd_conf::CgroupConf;

use super::v2::group_in;
use crate::group::Group;
use crate::layout::SYSTEM;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// A list of the kernel's CPU numbers.
    pub cpus: Option<String>,
    pub memory_mib: Option<u64>,
}

impl Bounds {
    pub fn of_slurmd(conf: &CgroupConf) -> Self {
        let mount = Group::at(&conf.mountpoint);
        let is_v2 = mount.has("cgroup.controllers");
        let values = |controller: &str, v1_file: &str, v2_file: &str| -> Vec<String> {
            let (name, file) = if is_v2 { ("", v2_file) } else { (controller, v1_file) };
            let top = if is_v2 { mount.clone() } else { mount.child(name) };
            let mut groups = group_in("self", name, &top).lineage(&top);
            // What holds slurmd alone is no limit for jobs, and may be an earlier reservation.
            groups.pop_if(|own| own.name() == SYSTEM || own.name().starts_with("slurmd"));
            [&top].into_iter().chain(&groups).filter_map(|group| group.read(file).ok()).collect()
        };
        let limits = values("memory", "memory.limit_in_bytes", "memory.max");
        Self {
            cpus: values("cpuset", "cpuset.effective_cpus", "cpuset.cpus.effective").pop(),
            memory_mib: limits
                .iter()
                .filter_map(|bytes| Some(bytes.parse::<u64>().ok()? >> 20))
                .min(),
        }
    }
}

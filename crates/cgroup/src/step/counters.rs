//! What the kernel has counted for a task or a job.

use std::time::Duration;

use super::StepCgroups;
use crate::group::Group;
use crate::layout::Controller;

/// Memory is in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub user_time: Duration,
    pub system_time: Duration,
    pub major_faults: u64,
    /// Resident pages that no file backs.
    pub anonymous: u64,
    /// Resident pages of files, those of tmpfs too.
    pub cached: u64,
    pub swapped: u64,
    /// All that the group is charged for. Only v2 has an exact figure.
    pub charge: Option<u64>,
    /// The part of the charge that the kernel can drop and read again.
    pub reclaimable: u64,
    /// The highest charge so far. In v2, from Linux 5.19.
    pub peak: Option<u64>,
}

impl StepCgroups {
    /// `None` unless the step is measured by its cgroups.
    pub fn task_counters(&self, task: usize) -> Option<Counters> {
        let group = |controller| self.task_group(controller, task);
        self.counters(&group(Controller::Memory)?, &group(Controller::Cpuacct)?)
    }

    /// For all of the job's steps on this node.
    pub fn job_counters(&self) -> Option<Counters> {
        self.counters(&self.branch(Controller::Memory).job, &self.branch(Controller::Cpuacct).job)
    }

    fn counters(&self, memory: &Group, cpu: &Group) -> Option<Counters> {
        let readable = self.plan.measured && memory.exists();
        readable.then(|| if self.is_v1() { read_v1(memory, cpu) } else { read_v2(memory) })
    }
}

fn read_v1(memory: &Group, cpu: &Group) -> Counters {
    let (pages, times) = (memory.table("memory.stat"), cpu.table("cpuacct.stat"));
    let time = |key| {
        let per_second = rustix::param::clock_ticks_per_second().max(1);
        Duration::from_millis(times.get(key).saturating_mul(1000) / per_second)
    };
    Counters {
        user_time: time("user"),
        system_time: time("system"),
        major_faults: pages.get("total_pgmajfault"),
        anonymous: pages.get("total_rss"),
        cached: pages.get("total_cache"),
        swapped: pages.get("total_swap"),
        charge: None,
        reclaimable: pages.get("total_active_file") + pages.get("total_inactive_file"),
        peak: memory.number("memory.max_usage_in_bytes"),
    }
}

fn read_v2(group: &Group) -> Counters {
    let (pages, times) = (group.table("memory.stat"), group.table("cpu.stat"));
    Counters {
        user_time: Duration::from_micros(times.get("user_usec")),
        system_time: Duration::from_micros(times.get("system_usec")),
        major_faults: pages.get("pgmajfault"),
        anonymous: pages.get("anon") + pages.get("swapcached"),
        cached: pages.get("file"),
        swapped: group.number("memory.swap.current").unwrap_or(0),
        charge: group.number("memory.current"),
        reclaimable: pages.get("active_file") + pages.get("inactive_file"),
        peak: group.number("memory.peak"),
    }
}

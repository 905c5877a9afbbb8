//! Stock's names for a job's cgroups, which monitoring tools read.

use std::path::Path;

use slurmd_link::{CgroupHome, Cgroups};
use slurmd_wire::StepId;

use crate::group::Group;

/// In a v2 scope, the group of the stepds that are in no job's.
pub const SYSTEM: &str = "system";

/// The v1 hierarchies. In v2 they are all one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    Freezer,
    Memory,
    Devices,
    Cpuacct,
    Cpuset,
}

impl Controller {
    pub const ALL: [Self; 5] =
        [Self::Freezer, Self::Memory, Self::Devices, Self::Cpuacct, Self::Cpuset];

    pub fn name(self) -> &'static str {
        match self {
            Self::Freezer => "freezer",
            Self::Memory => "memory",
            Self::Devices => "devices",
            Self::Cpuacct => "cpuacct",
            Self::Cpuset => "cpuset",
        }
    }
}

pub fn is_v1(home: &CgroupHome) -> bool {
    matches!(home, CgroupHome::V1 { .. })
}

/// The group that holds the node's jobs.
pub fn base(home: &CgroupHome, controller: Controller) -> Group {
    match home {
        CgroupHome::V1 { mount, name } => {
            Group::at(Path::new(mount).join(controller.name()).join(name))
        }
        CgroupHome::V2 { scope, .. } => Group::at(scope),
    }
}

/// Every job's group, with the controller of its hierarchy.
pub fn jobs(home: &CgroupHome) -> Vec<(Controller, Group)> {
    let in_hierarchy = |&controller| {
        let mut groups = base(home, controller).children();
        if is_v1(home) {
            groups.retain(|user| user.name().starts_with("uid_"));
            groups = groups.iter().flat_map(Group::children).collect();
        }
        groups.retain(|job| job.name().starts_with("job_") || is_sluid(job.name()));
        groups.into_iter().map(move |job| (controller, job))
    };
    hierarchies(home).iter().flat_map(in_hierarchy).collect()
}

pub fn hierarchies(home: &CgroupHome) -> &'static [Controller] {
    if is_v1(home) { &Controller::ALL } else { &[Controller::Freezer] }
}

pub fn job_name(id: StepId) -> String {
    format!("job_{}", id.job)
}

/// `s` and 13 digits of Crockford's base 32.
pub fn sluid_name(id: StepId) -> String {
    const DIGITS: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    let digit = |place: u32| char::from(DIGITS[(id.sluid >> (5 * place) & 31) as usize]);
    std::iter::once('s').chain((0..13).rev().map(digit)).collect()
}

pub fn is_sluid(name: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    name.strip_prefix('s').is_some_and(|digits| digits.len() == 13 && digits.bytes().all(is_digit))
}

pub fn step_name(id: StepId) -> String {
    format!("step_{}", id.to_string().split_once('.').map_or("", |(_, step)| step))
}

/// One step's groups in one hierarchy.
#[derive(Clone)]
pub struct Branch {
    pub base: Group,
    pub job: Group,
    pub step: Group,
    /// Holds the user's processes and the step's limits. In v1 this is the step's own group.
    pub user: Group,
    pub has_task_groups: bool,
}

impl Branch {
    pub fn new(plan: &Cgroups, controller: Controller) -> Self {
        let v1 = is_v1(&plan.home);
        let base = base(&plan.home, controller);
        let job = base.child(&plan.job);
        let step = job.child(&plan.step);
        let user = if v1 { step.clone() } else { step.child("user") };
        let has_task_groups = match controller {
            Controller::Freezer => !v1,
            Controller::Cpuset => !v1 || plan.task_cpusets,
            _ => true,
        };
        Self { base, job, step, user, has_task_groups }
    }

    /// See [`Group::anchored`]. The job's group stays for as long as the step's exists.
    pub fn anchored(self) -> Self {
        let job = self.job.anchored();
        let moved = |group: Group| match group.0.strip_prefix(&job.0) {
            Ok(rest) => job.child(rest),
            Err(_) => group,
        };
        let (step, user) = (moved(self.step), moved(self.user));
        Self { job, step, user, ..self }
    }

    pub fn task(&self, id: u32) -> Group {
        if self.has_task_groups { self.user.child(format!("task_{id}")) } else { self.user.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_stock_s() {
        let id = StepId { sluid: 33, ..StepId::new(7, StepId::BATCH) };
        assert_eq!([job_name(id), step_name(id)], ["job_7", "step_batch"]);
        assert_eq!(step_name(StepId { het_component: Some(1), ..StepId::new(7, 0) }), "step_0+1");
        assert_eq!(sluid_name(id), "s0000000000011");
        assert!(is_sluid(&sluid_name(id)) && !is_sluid("system") && !is_sluid("slurmd"));
    }
}

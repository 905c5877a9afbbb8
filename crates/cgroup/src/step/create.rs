//! Making a step's groups and setting their limits.

use slurmd_link::{CgroupHome, Cpuset, DeviceNumber};

use super::{StepCgroups, move_self_v1};
use crate::Error;
use crate::devices::{deny_v1, deny_v2};
use crate::group::Group;
use crate::layout::{Branch, Controller};
use crate::memory::Limits;
use crate::text::is_subset;

impl StepCgroups {
    /// Makes every group with its limits, and moves the caller to a slurmstepd's place. Call
    /// [`remove`](Self::remove) even if this fails.
    pub fn create(&self) -> Result<(), Error> {
        for controller in self.hierarchies() {
            let branch = Branch::new(&self.plan, controller);
            branch.step.make_new().or_else(|_| self.make_afresh(&branch))?;
            self.anchored.borrow_mut().push((controller, branch.anchored()));
        }
        if let CgroupHome::V2 { controllers, .. } = &self.plan.home {
            let Branch { base, job, step, user, .. } = self.branch(Controller::Freezer);
            user.make()?;
            [base, job, step, user].iter().try_for_each(|group| group.delegate(controllers))?;
        }
        self.limit_cpus()?;
        self.limit_memory(self.job_mib.get())?;
        self.set_memory_conduct()?;
        let branches = self.hierarchies().map(|each| self.branch(each));
        for branch in branches.filter(|branch| branch.has_task_groups) {
            self.plan.tasks.iter().try_for_each(|id| branch.task(*id).make())?;
        }
        self.limit_devices()?;
        self.settle()
    }

    fn make_afresh(&self, branch: &Branch) -> Result<(), Error> {
        // An earlier run of a requeued job may have left its limits and counters.
        let cleared = branch.step.remove_tree();
        // What is in an extern step's groups is its prolog's, under RunInJob.
        if self.plan.step != "step_extern" {
            cleared?;
        }
        make_step(branch)
    }

    /// Lowers the job's memory, and the step's to no more than that.
    pub fn lower_memory(&self, job_mib: u64) -> Result<(), Error> {
        let Some(memory) = &self.plan.memory else { return Ok(()) };
        let or_node = |mib| if mib == 0 { memory.rules.node_mib } else { mib };
        let (old, new) = (or_node(self.job_mib.get()), or_node(job_mib));
        if new > old {
            return Err(Error::MemoryRaised { old, new });
        }
        self.limit_memory(job_mib)?;
        self.job_mib.set(job_mib);
        Ok(())
    }

    fn limit_memory(&self, job_mib: u64) -> Result<(), Error> {
        let Some(memory) = &self.plan.memory else { return Ok(()) };
        let branch = self.branch(Controller::Memory);
        let step_mib = if job_mib == 0 { memory.step_mib } else { memory.step_mib.min(job_mib) };
        let apply = if self.is_v1() { Limits::apply_v1 } else { Limits::apply_v2 };
        apply(Limits::new(&memory.rules, job_mib), &branch.job)?;
        apply(Limits::new(&memory.rules, step_mib), &branch.user)
    }

    fn set_memory_conduct(&self) -> Result<(), Error> {
        let Some(memory) = &self.plan.memory else { return Ok(()) };
        let Branch { job, user, .. } = self.branch(Controller::Memory);
        if self.is_v1() {
            for swappiness in memory.rules.swappiness.iter().filter(|_| memory.rules.constrain_swap)
            {
                job.write("memory.swappiness", swappiness)?;
                user.write("memory.swappiness", swappiness)?;
            }
        } else if memory.oom_kills_step && user.has("memory.oom.group") {
            user.write("memory.oom.group", 1)?;
        }
        Ok(())
    }

    fn limit_cpus(&self) -> Result<(), Error> {
        let Some(cpusets) = &self.plan.cpusets else { return Ok(()) };
        let Branch { job, user, .. } = self.branch(Controller::Cpuset);
        if !self.is_v1() {
            self.set_cpuset(&job, &cpusets.job)?;
            return self.set_cpuset(&user, &cpusets.step);
        }
        // A job's group has memory nodes only once the groups above it are ready.
        let known = job.read("cpuset.mems").ok().filter(|nodes| !nodes.is_empty());
        if known.is_none() {
            job.parent().inherit_cpuset()?;
        }
        self.set_cpuset(&job, &cpusets.job)?;
        let of_job = cpusets.job.memory_nodes.clone().or(known);
        let of_job = of_job.map_or_else(|| job.inherit("cpuset.mems"), Ok)?;
        self.set_cpuset(&user, &cpusets.step)?;
        if cpusets.step.memory_nodes.is_none() {
            user.write("cpuset.mems", of_job)?;
        }
        // The tasks' groups then start with the step's set.
        user.write("cgroup.clone_children", 1)
    }

    fn set_cpuset(&self, group: &Group, set: &Cpuset) -> Result<(), Error> {
        let unusable = |reason| Err(Error::Unusable { setting: "ConstrainCores", reason });
        if set.cpus.is_empty() {
            return unusable(format!("{} is given no CPU", group.0.display()));
        }
        group.write("cpuset.cpus", &set.cpus)?;
        set.memory_nodes.iter().try_for_each(|nodes| group.write("cpuset.mems", nodes))?;
        if self.is_v1() {
            return Ok(());
        }
        // Where the parent has none of these CPUs, v2 quietly grants all that it has.
        match group.read("cpuset.cpus.effective") {
            Ok(granted) if !is_subset(&granted, &set.cpus) => unusable(format!(
                "{} should have CPUs {}, but the kernel offers only {granted}",
                group.0.display(),
                set.cpus
            )),
            _ => Ok(()),
        }
    }

    fn limit_devices(&self) -> Result<(), Error> {
        let Some(grant) = &self.plan.devices else { return Ok(()) };
        let branch = self.branch(Controller::Devices);
        let deny = |group: &Group, above: &[DeviceNumber], own: &[DeviceNumber], is_leaf| {
            let added: Vec<_> = own.iter().filter(|each| !above.contains(each)).copied().collect();
            let all = [above, &added].concat();
            match added[..] {
                [] => Ok(all),
                _ if self.is_v1() => deny_v1(group, &added).map(|()| all),
                _ => deny_v2(group, &all, is_leaf).map(|()| all),
            }
        };
        let job = deny(&branch.job, &[], &grant.denied_to_job, false)?;
        let step = deny(&branch.user, &job, &grant.denied_to_step, false)?;
        for (id, own) in self.plan.tasks.iter().zip(&grant.denied_to_tasks) {
            deny(&branch.task(*id), &step, own, true)?;
        }
        Ok(())
    }

    /// The stepd runs on the job's CPUs, so that it disturbs no other job.
    fn settle(&self) -> Result<(), Error> {
        if !self.is_v1() {
            let own = self.branch(Controller::Freezer).step.child("slurm");
            own.make()?;
            self.inside.set(true);
            return own.write("cgroup.procs", 0);
        }
        if self.plan.memory.is_some() {
            // Out of slurmd's group, which MemSpecLimit may have made too small for many stepds.
            move_self_v1(&self.branch(Controller::Memory).base)?;
        }
        if self.plan.cpusets.is_some() {
            self.inside.set(true);
            move_self_v1(&self.branch(Controller::Cpuset).step)?;
        }
        Ok(())
    }
}

/// The last of the job's other steps may remove the groups above at any moment. Once the step's
/// own group exists the kernel refuses that, so no lock is needed.
fn make_step(branch: &Branch) -> Result<(), Error> {
    const ATTEMPTS: usize = 100;
    let whole_lineage =
        |_| branch.step.lineage(&branch.base.parent()).iter().try_for_each(Group::make);
    let attempt = || branch.step.make().or_else(whole_lineage);
    let lost_race = |error: &Error| error.is(libc::ENOENT) || error.is(libc::ENODEV);
    let mut outcomes = std::iter::repeat_with(attempt).take(ATTEMPTS);
    outcomes.find(|outcome| !outcome.as_ref().is_err_and(lost_race)).unwrap_or_else(attempt)
}

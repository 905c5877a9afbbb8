//! Putting processes in a step's groups, and reaching them there.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use slurmd_link::CgroupTracking;
use slurmd_sys::processes;

use super::StepCgroups;
use crate::Error;
use crate::group::Group;
use crate::layout::Controller;

/// Who is to be in a step's groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    /// A forked child, by its task's place on this node.
    Task(usize),
    /// A forked child that joins the step at large.
    Step,
    /// The process that runs plugins. It has the step's limits, but is not measured, frozen or killed
    /// with it. As under stock, on v2 it stays beside the slurmstepd, which has the job's limits.
    Plugins { has_threads: bool },
}

/// Moves the caller through [`StepCgroups::entrances`]. This resets its CPU affinity.
pub fn enter(entrances: &[impl AsFd]) -> io::Result<()> {
    Ok(entrances.iter().try_for_each(|entrance| rustix::io::write(entrance, b"0").map(drop))?)
}

impl StepCgroups {
    /// Open files by which a process can [`enter`] the groups, whatever its root and mounts are.
    pub fn entrances(&self, member: Member) -> Result<Vec<OwnedFd>, Error> {
        let is_wanted = |controller: &Controller| {
            !matches!(member, Member::Plugins { .. })
                || ![Controller::Freezer, Controller::Cpuacct].contains(controller)
        };
        // A thread that moves itself takes microseconds, and a process 10 ms.
        let by_thread = self.is_v1() && member != Member::Plugins { has_threads: true };
        let file = if by_thread { "tasks" } else { "cgroup.procs" };
        let groups = self.hierarchies().filter(is_wanted).map(|each| self.group_of(member, each));
        groups.map(|group| Ok(group?.open_to_write(file)?.into())).collect()
    }

    /// Takes in a process from elsewhere. Where tasks are measured, it counts as part of the first.
    pub fn adopt(&self, pid: u32) -> Result<(), Error> {
        // To the kernel 0 would mean the caller.
        if pid <= 1 || pid == std::process::id() {
            let cause = io::Error::from_raw_os_error(libc::EINVAL);
            return Err(self.members().failure(&format!("move process {pid} to"), cause));
        }
        let member = if self.plan.measured { Member::Task(0) } else { Member::Step };
        self.hierarchies()
            .try_for_each(|each| self.group_of(member, each)?.write("cgroup.procs", pid))
    }

    fn group_of(&self, member: Member, controller: Controller) -> Result<Group, Error> {
        let user = self.branch(controller).user;
        match member {
            Member::Task(task) => Ok(self.task_group(controller, task).unwrap_or(user)),
            _ if self.is_v1() => Ok(user),
            _ => {
                let special = user.child("task_special");
                special.make().map(|()| special)
            }
        }
    }

    /// Never includes the caller. Unless the groups [track](Self::is_tracking) the step, they may
    /// hold its plugins' process too.
    pub fn pids(&self) -> Vec<u32> {
        self.members().pids()
    }

    /// As proctrack/cgroup does it: SIGSTOP freezes the step, SIGCONT also thaws it, and SIGKILL
    /// reaches everything. Unless configured otherwise, other signals go only to the `tasks`.
    pub fn signal(&self, number: i32, tasks: &[u32]) -> Result<(), Error> {
        match number {
            libc::SIGKILL => self.kill(),
            libc::SIGSTOP => return self.set_frozen(true),
            _ => {
                let everything = self.plan.tracking == Some(CgroupTracking::SignalEverything);
                for pid in self.pids().iter().filter(|pid| everything || tasks.contains(pid)) {
                    let _ = processes::signal(*pid, number);
                }
            }
        }
        if number == libc::SIGCONT { self.set_frozen(false) } else { Ok(()) }
    }

    /// Sends SIGKILL to every process, frozen or being forked.
    pub fn kill(&self) {
        let members = self.members();
        // Only v2 has the file, from Linux 5.14.
        if self.is_v1() || members.write("cgroup.kill", 1).is_err() {
            members.kill();
        } else {
            // So that a task's epilog can still run.
            let _ = self.set_frozen(false);
        }
    }

    /// Returns once no process is left, the stepd's descendant or not.
    pub async fn emptied(&self) {
        Self::until_empty(self.members()).await;
    }

    /// The same for what one task has started.
    pub async fn task_emptied(&self, task: usize) {
        if let Some(group) = self.task_group(Controller::Freezer, task) {
            Self::until_empty(group).await;
        }
    }

    async fn until_empty(group: Group) {
        let mut last = None;
        while let Some(&pid) = group.pids().first() {
            // Some kernels list a process until it is reaped.
            if last.replace(pid) == Some(pid) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            processes::exited(pid).await;
        }
    }

    fn set_frozen(&self, frozen: bool) -> Result<(), Error> {
        let user = self.branch(Controller::Freezer).user;
        if self.is_v1() {
            user.write("freezer.state", if frozen { "FROZEN" } else { "THAWED" })
        } else {
            user.write("cgroup.freeze", u8::from(frozen))
        }
    }

    fn members(&self) -> Group {
        self.branch(self.hierarchies().next().unwrap_or(Controller::Freezer)).user
    }
}

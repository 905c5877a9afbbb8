//! Putting processes in a step's groups, and reaching them there.

use std::time::Duration;

use slurmd_link::CgroupTracking;
use slurmd_sys::processes;

use super::StepCgroups;
use crate::Error;
use crate::group::Group;
use crate::layout::{Branch, Controller};

impl StepCgroups {
    /// For a forked child, while it is root and before it sets its CPU affinity, which this resets.
    /// With no task, it joins the step at large.
    pub fn enter(&self, task: Option<usize>) -> Result<(), Error> {
        self.place(task, if self.is_v1() { "tasks" } else { "cgroup.procs" }, 0)
    }

    /// Takes in a process from elsewhere. Where tasks are measured, it counts as part of the first.
    pub fn adopt(&self, pid: u32) -> Result<(), Error> {
        // To the kernel 0 would mean the caller.
        if pid <= 1 || pid == std::process::id() {
            let cause = std::io::Error::from_raw_os_error(libc::EINVAL);
            return Err(self.members().failure(&format!("move process {pid} to"), cause));
        }
        self.place(self.plan.measured.then_some(0), "cgroup.procs", pid)
    }

    fn place(&self, task: Option<usize>, file: &str, pid: u32) -> Result<(), Error> {
        self.hierarchies().try_for_each(|controller| {
            let branch = Branch::new(&self.plan, controller);
            let group = match task.and_then(|task| self.plan.tasks.get(task)) {
                Some(id) => branch.task(*id),
                None if self.is_v1() => branch.user,
                None => {
                    let special = branch.user.child("task_special");
                    special.make()?;
                    special
                }
            };
            group.write(file, pid)
        })
    }

    /// Never includes the caller.
    pub fn pids(&self) -> Vec<u32> {
        if self.holds_helpers() { Vec::new() } else { self.members().pids() }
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
        if self.holds_helpers() {
            return;
        }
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

    /// Whether the only group is a v1 cpuset that the slurmstepd is in, with its plugins and its PAM
    /// session. Those must outlive the tasks, so the group cannot say what belongs to the step.
    fn holds_helpers(&self) -> bool {
        self.inside.get() && self.hierarchies().next() == Some(Controller::Cpuset)
    }

    fn members(&self) -> Group {
        self.branch(self.hierarchies().next().unwrap_or(Controller::Freezer)).user
    }
}

//! What happens in a forked child, between the fork and the user's program.
//!
//! Nothing here may log or touch the runtime. The user is told through standard error, in stock's words.

mod directive;
mod hooks;
mod limits;
mod plugins;
mod program;
mod surroundings;

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::{env, io};

use nix::unistd::{self, Gid, Uid};
use rustix::fs::{Access, Mode};
use slurmd_link::{MemoryPolicy, Step, Task, User, Variable};
use slurmd_sys::child::{Child, set_oom_score};
use slurmd_sys::{affinity, error_text};

pub use self::plugins::{StepHost, become_host};
pub use self::surroundings::Surroundings;
use crate::children::set_group;
use crate::step::{TaskShare, Wording};

/// Above the descriptors that shell scripts name.
const MPI_DESCRIPTOR: i32 = 10;

/// How a task stands to the others and to a terminal.
#[derive(Clone, Copy)]
pub enum Group {
    Lead,
    Join(u32),
    /// The slurmstepd's, as under stock for the tasks beside a terminal.
    Stay,
    /// A session of its own, controlled by its standard input.
    Terminal,
}

impl Group {
    /// `leader` is the node's first task, once that exists.
    pub fn of(step: &Step, task: &Task, leader: Option<u32>) -> Self {
        match step.terminal {
            Some(_) if task.id == 0 => Self::Terminal,
            Some(_) => Self::Stay,
            None => leader.map_or(Self::Lead, Self::Join),
        }
    }
}

pub struct TaskProcess<'a> {
    pub step: &'a Step,
    pub task: &'a Task,
    /// The task's place on this node.
    pub index: usize,
    pub mpi: Option<&'a TaskShare>,
    pub surroundings: &'a Surroundings,
    pub plugins: Option<&'a plugins::Hosted<'a>>,
    /// Below the job's own variables.
    pub login_environment: &'a [Variable],
    pub wording: &'a Wording,
}

/// Drops root for the job's user, with the job's umask.
pub fn become_owner(child: &Child, step: &Step) -> io::Result<()> {
    // A task must not inherit the stepd's immunity to the out-of-memory killer.
    let _ = set_oom_score(0);
    if let Some(umask) = step.program.umask {
        rustix::process::umask(Mode::from_bits_truncate(umask));
    }
    child.become_user(step.user.uid, step.user.gid, &step.user.groups)
}

/// Changes only the effective ids, for every thread, and changes them back. As under stock, later
/// callbacks keep the user's groups.
fn acting_as<T>(user: &User, body: impl FnOnce() -> T) -> io::Result<T> {
    let (uid, gid) = (Uid::effective(), Gid::effective());
    if !uid.is_root() {
        return Ok(body());
    }
    unistd::setgroups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from_raw)))?;
    unistd::setegid(user.gid.into())?;
    unistd::seteuid(user.uid.into())?;
    let result = body();
    unistd::seteuid(uid)?;
    unistd::setegid(gid)?;
    Ok(result)
}

struct Environment(Vec<Variable>);

impl Environment {
    fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_os_str())
    }

    fn set(&mut self, name: impl AsRef<OsStr>, value: impl Into<OsString>) {
        match self.0.iter_mut().find(|(known, _)| known == name.as_ref()) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((name.as_ref().into(), value.into())),
        }
    }

    fn unset(&mut self, name: &OsStr) {
        self.0.retain(|(known, _)| known != name);
    }
}

impl TaskProcess<'_> {
    /// Becomes the task. Returns its exit code if it cannot.
    pub fn run(
        &self,
        child: &Child,
        streams: [BorrowedFd<'_>; 3],
        first_stderr: BorrowedFd<'_>,
        group: Group,
    ) -> i32 {
        let placed = self.take_place(child, first_stderr);
        if self.plugins.is_some_and(|plugins| !plugins.init_privileged(self, placed.is_ok())) {
            return 1;
        }
        if let Err(error) = self
            .take_descriptors(child, streams)
            .and(placed)
            .and_then(|()| self.set_up(child, group))
        {
            self.say(format!("cannot start the task: {}", error_text(&error)));
            return 1;
        }
        if let Some(refusal) = &self.step.refusal {
            self.say(refusal);
            return 1;
        }
        if !self.bind_memory() {
            self.say("Failed to invoke task plugins: task_p_pre_launch error");
            return 1;
        }
        if let Some(remarks) = self.step.remarks.as_ref().and_then(|all| all.get(self.index)) {
            for line in &remarks.lines {
                let _ = rustix::io::write(io::stderr(), format!("{line}\n").as_bytes());
            }
            remarks.errors.iter().for_each(|error| self.say(error));
        }
        let mut environment = self.environment(std::process::id(), self.task.environment.iter());
        if self.plugins.is_some_and(|plugins| !plugins.init(self.index, &mut environment)) {
            return 1;
        }
        if let Err(code) = self.run_prologs(&mut environment) {
            return code;
        }
        self.settle_tmpdir(&mut environment);
        self.apply_limits(&mut environment);
        self.execute(child, &environment)
    }

    /// Becomes the process that keeps an extern step's cgroups in use. It stays root's, so that
    /// the job's user cannot end it.
    pub fn hold_place(&self, child: &Child, streams: [BorrowedFd<'_>; 3]) -> i32 {
        let _ = (set_oom_score(0), rustix::process::setsid());
        if self
            .surroundings
            .enter_cgroups(Some(self.index))
            .and_then(|()| child.take_streams(streams))
            .is_ok()
        {
            child.exec("/bin/sleep".as_ref(), &["sleep".into(), "100000000".into()], &[]);
        }
        1
    }

    fn take_descriptors(&self, child: &Child, streams: [BorrowedFd<'_>; 3]) -> io::Result<()> {
        if let Some(plugins) = self.plugins {
            return plugins.take_streams(streams);
        }
        match self.mpi.and_then(|share| share.descriptor.as_ref()) {
            Some((_, socket)) => child.take_streams_and(streams, socket.as_fd(), MPI_DESCRIPTOR),
            None => child.take_streams(streams),
        }
    }

    /// A move between cgroups resets the CPU mask, so that comes second.
    fn take_place(&self, child: &Child, first_stderr: BorrowedFd<'_>) -> io::Result<()> {
        self.surroundings.enter(child, Some(self.index))?;
        self.set_priority(first_stderr)?;
        let Some(binding) = self.step.bindings.as_ref().and_then(|all| all.get(self.index)) else {
            return Ok(());
        };
        binding.cpus.iter().try_for_each(|mask| affinity::set_cpus(0, mask))?;
        if let Some(line) = &binding.cpu_line {
            let text = line.text(std::process::id(), || affinity::cpus(0).unwrap_or_default());
            let _ = rustix::io::write(first_stderr, text.as_bytes());
        }
        Ok(())
    }

    /// Before the plugins' callbacks, which have the last word.
    fn set_priority(&self, first_stderr: BorrowedFd<'_>) -> io::Result<()> {
        let least = rustix::process::getpriority_process(None)?.saturating_add(1);
        let Some(nice) = self.step.nicer.map(|nice| nice.max(least)).or(self.step.program.nice)
        else {
            return Ok(());
        };
        // The value is the user's word, so it is set with the user's rights.
        let set = || rustix::process::setpriority_process(None, nice);
        if let Err(error) = acting_as(&self.step.user, set)? {
            let text = format!("setpriority(PRIO_PROCESS, {nice}): {}", error_text(&error.into()));
            let _ = rustix::io::write(first_stderr, &self.wording.line(text.as_ref()));
        }
        Ok(())
    }

    /// False if the task must not run.
    fn bind_memory(&self) -> bool {
        let Some(binding) = self.step.bindings.as_ref().and_then(|all| all.get(self.index)) else {
            return true;
        };
        let set = match &binding.memory {
            Some(MemoryPolicy::Bind(nodes)) => affinity::bind_memory(nodes),
            Some(MemoryPolicy::Prefer(nodes)) => affinity::prefer_memory(nodes),
            None | Some(MemoryPolicy::Impossible(_)) => Ok(()),
        };
        // The kernel refuses a NUMA node that has no memory. As under stock, the task then runs unbound.
        if let Err(cause) = set {
            let line = format!("set_mempolicy: {}\n", error_text(&cause));
            let _ = rustix::io::write(io::stderr(), line.as_bytes());
        }
        let mut bound = true;
        if let Some(MemoryPolicy::Impossible(reason)) = &binding.memory {
            self.say(reason);
            bound = false;
        }
        if let Some(line) = &binding.memory_line {
            let _ =
                rustix::io::write(io::stderr(), line.text(std::process::id(), Vec::new).as_bytes());
        }
        bound
    }

    fn set_up(&self, child: &Child, group: Group) -> io::Result<()> {
        match group {
            Group::Lead => set_group(None, None),
            Group::Join(leader) => set_group(None, Some(leader)),
            Group::Stay => {}
            Group::Terminal => slurmd_sys::terminal::make_controlling(io::stdin())?,
        }
        let user = &self.step.user;
        match self.plugins {
            // The umask and the OOM score were set earlier, so that plugins have the last word.
            Some(_) => child.become_user(user.uid, user.gid, &user.groups)?,
            None => become_owner(child, self.step)?,
        }
        let folder = Path::new(&self.step.program.folder);
        env::set_current_dir(folder).or_else(|error| {
            self.say(format!(
                "couldn't chdir to `{}': {}: going to /tmp instead",
                folder.display(),
                error_text(&error)
            ));
            env::set_current_dir("/tmp")
                .inspect_err(|_| self.say("couldn't chdir to /tmp either. dying."))
        })
    }

    /// What the tasks have in common.
    fn step_environment(&self) -> Environment {
        let mut environment = Environment(self.step.program.environment.clone());
        for (name, value) in self.login_environment {
            if !self.step.program.environment.iter().any(|(known, _)| known == name) {
                environment.set(name, value);
            }
        }
        environment
    }

    /// `own` are those of the task's own variables that count.
    fn environment<'v>(&self, pid: u32, own: impl Iterator<Item = &'v Variable>) -> Environment {
        let mut environment = self.step_environment();
        for (name, value) in self.surroundings.plugin_variables.borrow().iter() {
            match value {
                Some(value) => environment.set(name, value),
                None => environment.unset(name),
            }
        }
        own.for_each(|(name, value)| environment.set(name, value));
        if let Some(TaskShare { variables, withheld, descriptor }) = self.mpi {
            withheld.iter().for_each(|name| environment.unset(name.as_ref()));
            variables.iter().for_each(|(name, value)| environment.set(name, value));
            descriptor
                .iter()
                .for_each(|(name, _)| environment.set(name, MPI_DESCRIPTOR.to_string()));
        }
        for (name, value) in self.surroundings.display.get().into_iter().flatten() {
            environment.set(name, value);
        }
        environment.set("SLURM_TASK_PID", pid.to_string());
        environment
    }

    /// What an epilog or `task_exit` is told of the task. They have the step's devices, not the task's.
    fn exit_variables(&self) -> Vec<Variable> {
        let is_rank = |(name, _): &&Variable| name == "SLURM_PROCID" || name == "SLURM_LOCALID";
        let context = ("SLURM_SCRIPT_CONTEXT".into(), "epilog_task".into());
        self.task.environment.iter().filter(is_rank).cloned().chain([context]).collect()
    }

    /// As under stock, only the node's first task complains, or gets a `TMPDIR` where there is none.
    fn settle_tmpdir(&self, environment: &mut Environment) {
        let is_first = self.index == 0;
        match environment.get("TMPDIR").map(|directory| make_tmpdir(directory.as_ref())) {
            Some(Ok(())) => return,
            None if !is_first => return,
            Some(Err(complaint)) if is_first => {
                self.say(complaint);
                self.say("Setting TMPDIR to /tmp");
            }
            _ => {}
        }
        environment.set("TMPDIR", "/tmp");
    }

    fn say(&self, text: impl AsRef<OsStr>) {
        let _ = rustix::io::write(io::stderr(), &self.wording.line(text.as_ref()));
    }
}

fn make_tmpdir(directory: &Path) -> Result<(), String> {
    let Err(error) = DirBuilder::new().mode(0o700).create(directory) else { return Ok(()) };
    let name = directory.display();
    match fs::metadata(directory) {
        Err(_) => Err(format!("Unable to create TMPDIR [{name}]: {}", error_text(&error))),
        Ok(found) if !found.is_dir() => Err(format!("TMPDIR [{name}] is not a directory")),
        Ok(_) => rustix::fs::access(directory, Access::WRITE_OK | Access::EXEC_OK)
            .map_err(|_| format!("TMPDIR [{name}] is not writeable")),
    }
}

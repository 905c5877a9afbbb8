//! What happens in a forked child, between the fork and the user's program.
//!
//! Nothing here may log or touch the runtime. The user is told through standard error, in stock's words.

mod hooks;
mod program;

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::{env, io};

use rustix::fs::{Access, Mode};
use slurmd_link::{Limit, Step, Task, Variable};
use slurmd_sys::child::{Child, set_oom_score};
use slurmd_sys::{error_text, limits};

use crate::children::set_group;
use crate::step::Wording;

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

pub struct TaskProcess<'a> {
    pub step: &'a Step,
    pub task: &'a Task,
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
    pub fn run(&self, child: &Child, streams: [BorrowedFd<'_>; 3], group: Group) -> i32 {
        if let Err(error) = self.set_up(child, streams, group) {
            self.say(format!("cannot start the task: {}", error_text(&error)));
            return 1;
        }
        let mut environment = self.environment(std::process::id());
        if let Err(code) = self.run_prologs(&mut environment) {
            return code;
        }
        if self.step.tasks.first().is_some_and(|first| first.id == self.task.id) {
            self.make_temporary_folder(&mut environment);
        }
        self.step.program.limits.iter().for_each(|limit| self.apply(limit));
        self.execute(child, &environment)
    }

    fn set_up(&self, child: &Child, streams: [BorrowedFd<'_>; 3], group: Group) -> io::Result<()> {
        child.take_streams(streams)?;
        match group {
            Group::Lead => set_group(None, None),
            Group::Join(leader) => set_group(None, Some(leader)),
            Group::Stay => {}
            Group::Terminal => slurmd_sys::terminal::make_controlling(io::stdin())?,
        }
        become_owner(child, self.step)?;
        // The value is the user's word, so it is set with the user's rights.
        if let Some(nice) = self.step.program.nice
            && let Err(error) = rustix::process::setpriority_process(None, nice)
        {
            self.say(format!("setpriority(PRIO_PROCESS, {nice}): {}", error_text(&error.into())));
        }
        let folder = Path::new(&self.step.program.folder);
        env::set_current_dir(folder).or_else(|error| {
            self.say(format!(
                "couldn't chdir to `{}': {}: going to /tmp instead",
                folder.display(),
                error_text(&error)
            ));
            env::set_current_dir("/tmp")
        })
    }

    fn environment(&self, pid: u32) -> Environment {
        let mut environment = Environment(self.step.program.environment.clone());
        for (name, value) in self.login_environment {
            if !self.step.program.environment.iter().any(|(known, _)| known == name) {
                environment.set(name, value);
            }
        }
        self.task.environment.iter().for_each(|(name, value)| environment.set(name, value));
        environment.set("SLURM_TASK_PID", pid.to_string());
        environment
    }

    fn make_temporary_folder(&self, environment: &mut Environment) {
        if let Some(folder) = environment.get("TMPDIR").map(Path::new) {
            let Err(error) = DirBuilder::new().mode(0o700).create(folder) else { return };
            let name = folder.display();
            self.say(match fs::metadata(folder) {
                Err(_) => format!("Unable to create TMPDIR [{name}]: {}", error_text(&error)),
                Ok(found) if !found.is_dir() => format!("TMPDIR [{name}] is not a directory"),
                Ok(_) if rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok() => {
                    return;
                }
                Ok(_) => format!("TMPDIR [{name}] is not writeable"),
            });
            self.say("Setting TMPDIR to /tmp");
        }
        environment.set("TMPDIR", "/tmp");
    }

    fn apply(&self, limit: &Limit) {
        let (Limit::Soft { name, value, .. } | Limit::Ceiling { name, value }) = limit;
        let applied = limits::get(name).and_then(|old| {
            let new = match limit {
                Limit::Soft { insists: true, .. } => limits::Limit { soft: *value, ..old },
                Limit::Soft { insists: false, .. } => {
                    limits::Limit { soft: old.hard.min(*value), ..old }
                }
                Limit::Ceiling { .. } if old.hard > *value => {
                    limits::Limit { soft: *value, hard: *value }
                }
                Limit::Ceiling { .. } => old,
            };
            limits::set(name, new)
        });
        if let Err(error) = applied {
            let value =
                if *value == limits::UNLIMITED { "'unlimited'".into() } else { value.to_string() };
            self.say(format!(
                "Can't propagate RLIMIT_{name} of {value} from submit host: {}",
                error_text(&error)
            ));
        }
    }

    fn say(&self, text: impl AsRef<OsStr>) {
        let _ = rustix::io::write(io::stderr(), &self.wording.line(text.as_ref()));
    }
}

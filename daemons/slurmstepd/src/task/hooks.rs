//! Task prologs and epilogs: the site's and the user's scripts around each task.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use slurmd_sys::child::Child;
use slurmd_sys::error_text;
use slurmd_sys::processes::signal_group;

use super::directive::Directive;
use super::{Environment, TaskProcess, become_owner};
use crate::children::{SIGKILL, set_group};

impl TaskProcess<'_> {
    /// On failure, returns the task's exit code.
    pub(super) fn run_prologs(&self, environment: &mut Environment) -> Result<(), i32> {
        let hooks = &self.step.hooks;
        for (name, path) in
            [("TaskProlog", &hooks.site_prolog), ("--task-prolog", &hooks.user_prolog)]
        {
            let Some(path) = path else { continue };
            environment.set("SLURM_SCRIPT_CONTEXT", "prolog_task");
            let code = run_prolog(path, environment).unwrap_or_else(|error| {
                self.say(format!(
                    "{name} can not be executed ({}) {}",
                    path.display(),
                    error_text(&error)
                ));
                1
            });
            if code != 0 {
                self.say(format!("{name} failed status={code}"));
                return Err(code);
            }
        }
        Ok(())
    }

    /// Becomes an epilog of the task, which had the process id `pid`.
    pub fn run_epilog(
        &self,
        child: &Child,
        streams: [BorrowedFd<'_>; 3],
        path: &OsStr,
        pid: u32,
    ) -> i32 {
        set_group(None, None);
        let entered = self.surroundings.enter(child, None);
        let error = match child
            .take_streams(streams)
            .and(entered)
            .and_then(|()| become_owner(child, self.step))
        {
            Ok(()) => {
                let _ = std::env::set_current_dir(&self.step.program.folder);
                let mut environment = self.environment(pid);
                environment.set("SLURM_SCRIPT_CONTEXT", "epilog_task");
                child.exec(path, &[path.into()], &environment.0)
            }
            Err(error) => error,
        };
        self.say(format!("execve({}): {}", path.display(), error_text(&error)));
        127
    }
}

fn run_prolog(path: &OsStr, environment: &mut Environment) -> io::Result<i32> {
    if !path.as_bytes().starts_with(b"/") {
        return Err(io::Error::other("it is not an absolute path"));
    }
    let (mut reader, writer) = io::pipe()?;
    let mut prolog = Command::new(path)
        .env_clear()
        .envs(environment.0.iter().cloned())
        .stdin(File::options().read(true).write(true).open("/dev/null")?)
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let mut output = Vec::new();
    reader.read_to_end(&mut output)?;
    let status = prolog.wait()?;
    let _ = signal_group(prolog.id(), SIGKILL);
    let Some(code) = status.code() else { return Ok(1) };
    for directive in output.split(|byte| *byte == b'\n').filter_map(Directive::parse) {
        match directive {
            Directive::Print(text) => {
                let _ = rustix::io::write(io::stdout(), &[text, b"\n"].concat());
            }
            Directive::Export { name, value } => {
                environment.set(OsStr::from_bytes(name), OsStr::from_bytes(value))
            }
            Directive::Unset(name) => environment.unset(OsStr::from_bytes(name)),
        }
    }
    Ok(code)
}

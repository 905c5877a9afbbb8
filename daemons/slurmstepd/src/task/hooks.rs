//! Task prologs and epilogs: the site's and the user's scripts around each task.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use rustix::fs::Access;
use slurmd_release::HookOwner;
use slurmd_sys::child::{self, Child};
use slurmd_sys::error_text;
use slurmd_sys::processes::signal_group;

use super::directive::Directive;
use super::{Environment, TaskProcess, become_owner};
use crate::children::{SIGKILL, set_group};

/// The exit code of a script that cannot be started, as in a shell.
const NOT_EXECUTED: i32 = 127;

impl TaskProcess<'_> {
    /// On failure, returns the task's exit code.
    pub(super) fn run_prologs(&self, environment: &mut Environment) -> Result<(), i32> {
        let hooks = &self.step.hooks;
        for (owner, path) in
            [(HookOwner::Site, &hooks.site_prolog), (HookOwner::User, &hooks.user_prolog)]
        {
            let Some(path) = path else { continue };
            environment.set("SLURM_SCRIPT_CONTEXT", "prolog_task");
            let code =
                self.run_prolog(owner, path.as_ref(), environment).unwrap_or_else(|reason| {
                    let mut line = OsString::from(owner.prolog_name());
                    line.extend([OsStr::new(" did not exit normally. reason: "), &reason]);
                    self.say(line);
                    1
                });
            if code != 0 {
                self.say(owner.prolog_failure(code));
                return Err(code);
            }
        }
        Ok(())
    }

    /// Its exit code, or what there is to say for its having none.
    fn run_prolog(
        &self,
        owner: HookOwner,
        path: &Path,
        environment: &mut Environment,
    ) -> Result<i32, OsString> {
        let complaint = if path.is_relative() {
            Some(self.wording.release.relative_prolog_complaint(owner, path))
        } else {
            check_access(path).err().map(|error| {
                let (name, path, error) = (owner.prolog_name(), path.display(), error_text(&error));
                format!("run_command: {name} can not be executed ({path}) {error}")
            })
        };
        if let Some(complaint) = complaint {
            self.say(complaint);
            return Err("Run command failed - configuration error".into());
        }
        match output_of(path, environment) {
            Ok((Some(code), output)) => {
                follow(&output, environment);
                Ok(code)
            }
            Ok((None, output)) => Err(OsStr::from_bytes(&output).into()),
            Err(_) => Ok(NOT_EXECUTED),
        }
    }

    /// Becomes an epilog of the task, which had the process id `pid`.
    pub fn run_epilog(
        &self,
        child: &Child,
        streams: [BorrowedFd<'_>; 3],
        (owner, path): (HookOwner, &Path),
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
                if self.wording.release.checks_task_epilog_first
                    && (path.is_relative() || check_access(path).is_err())
                {
                    // No wait status stands for -1, so the report is made here.
                    self.say(owner.epilog_denial(path));
                    self.say(owner.epilog_failure(-1));
                    return 0;
                }
                let directory = Path::new(&self.step.program.folder);
                if let Err(error) = std::env::set_current_dir(directory) {
                    let (directory, error) = (directory.display(), error_text(&error));
                    self.say(format!(
                        "run_script_as_user: couldn't change working dir to {directory}: {error}"
                    ));
                }
                let environment = self.environment(pid, self.exit_variables().iter());
                child.exec(path.as_ref(), &[path.into()], &environment.0)
            }
            Err(error) => error,
        };
        self.say(format!("execve({}): {}", path.display(), error_text(&error)));
        if error.raw_os_error() == Some(nix::libc::EACCES)
            && !self.wording.release.checks_task_epilog_first
        {
            self.say(owner.epilog_denial(path));
        }
        NOT_EXECUTED
    }
}

fn check_access(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, Access::READ_OK | Access::EXEC_OK)?)
}

/// With the exit code, unless it was killed.
fn output_of(path: &Path, environment: &Environment) -> io::Result<(Option<i32>, Vec<u8>)> {
    let (mut reader, writer) = io::pipe()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    // It gets none of the task's descriptors: not the PMI socket, nor what a plugin has opened.
    let prolog = child::fork(|child| {
        set_group(None, None);
        if child.take_streams([null.as_fd(), writer.as_fd(), writer.as_fd()]).is_ok() {
            child.exec(path.as_ref(), &[path.into()], &environment.0);
        }
        NOT_EXECUTED
    })?;
    drop(writer);
    let mut output = Vec::new();
    reader.read_to_end(&mut output)?;
    let status = waitpid(Pid::from_raw(prolog.cast_signed()), None)?;
    let _ = signal_group(prolog, SIGKILL);
    Ok((if let WaitStatus::Exited(_, code) = status { Some(code) } else { None }, output))
}

fn follow(output: &[u8], environment: &mut Environment) {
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
}

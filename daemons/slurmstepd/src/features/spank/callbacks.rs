//! Calling a step's plugins, in the prepared process and in the tasks that are forked from it.

use std::cell::{OnceCell, RefCell};
use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{env, process};

use nix::sys::stat::{Mode, umask};
use slurmd_link::Cause;
use slurmd_spank::{Callback, Change, Refusal, Stack, log_error};
use slurmd_sys::child::Child;
use slurmd_sys::processes::signal;
use slurmd_sys::{WaitStatus, mounts};

use crate::lifecycle::Kind;
use crate::process::{Phase, PreparedProcess};
use crate::step::Step;
use crate::task::{self, Environment, Notes};
use crate::waiting::Awaited;

/// Between two looks at the tasks of a slurmstepd that has died.
const ORPHAN_POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Callbacks {
    /// Only while the plugins have started and not ended.
    stack: RefCell<Option<Stack<'static>>>,
    /// Under `contain_spank`, the job's mount namespace.
    mounts: OnceCell<OwnedFd>,
    /// Each task closes its copy of the writer once it is in its cgroups and on its CPUs.
    placing: RefCell<Option<(PipeReader, PipeWriter)>>,
    /// Has a byte for each task after `task_post_fork`. If it never does, the slurmstepd kills them.
    approval: OnceCell<(PipeReader, PipeWriter)>,
    /// The tasks for which `task_exit` is still due, with their pids.
    running: RefCell<Vec<(usize, u32)>>,
    notes: OnceCell<&'static Notes>,
}

impl Callbacks {
    pub fn serve(
        &self,
        step: &'static Step,
        process: PreparedProcess<'_>,
        phase: &Phase,
        descriptors: &[OwnedFd],
    ) -> Result<(), Refusal> {
        match phase {
            Phase::Prepare => self.load(step, process, descriptors.first()),
            Phase::BeforeTasks => self.user_init(step, process.child, descriptors.first()),
            Phase::Started(pids) => self.post_fork(step, process.child, pids),
            &Phase::TaskExit { task, status } => self.task_exit(step, process.child, task, status),
            Phase::CleanUp => self.exit(),
            Phase::Orphaned => {
                // An extern step goes on under another slurmstepd, and what its plugins have made must stay.
                for (task, pid) in self.running.take() {
                    while signal(pid, 0).is_ok() {
                        std::thread::sleep(ORPHAN_POLL);
                    }
                    if step.kind != Kind::Extern {
                        let _ = self.task_exit(step, process.child, task, WaitStatus::KILLED.0);
                    }
                }
                self.exit()
            }
        }
    }

    fn load(
        &self,
        step: &'static Step,
        process: PreparedProcess<'_>,
        mounts: Option<&OwnedFd>,
    ) -> Result<(), Refusal> {
        let Some(plugins) = &step.spec.plugins else { return Ok(()) };
        if let Some(mounts) = mounts {
            let _ = self.mounts.set(mounts.try_clone()?);
        }
        let _ = self.notes.set(&step.notes);
        let environment = Environment::of_step(step).0;
        slurmd_spank::introduce_node(process.child, &environment);
        let id = (step.id.job, step.id.step);
        self.stack.replace(Some(Stack::for_step(
            process.line,
            id,
            &step.spec,
            plugins,
            environment,
        )?));
        Ok(())
    }

    fn call(&self, callback: Callback, task: Option<usize>) -> Result<(), Refusal> {
        self.stack.borrow().iter().try_for_each(|stack| stack.call(callback, task))
    }

    fn contained(
        &self,
        child: &Child,
        call: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let Some(namespace) = self.mounts.get() else { return call() };
        let home = mounts::current_namespace()?;
        mounts::enter(child, namespace.as_fd())?;
        let result = call();
        mounts::enter(child, home.as_fd())?;
        result
    }

    fn user_init(
        &self,
        step: &'static Step,
        child: &Child,
        stderr: Option<&OwnedFd>,
    ) -> Result<(), Refusal> {
        let (wording, program) = (&step.io.messages.wording, &step.spec.program);
        stderr.into_iter().try_for_each(nix::unistd::dup2_stderr).map_err(io::Error::from)?;
        slurmd_spank::show_errors(|text| wording.line(OsStr::from_bytes(text)));
        program.umask.map(Mode::from_bits_truncate).map(umask);
        self.contained(child, || {
            task::acting_as(&step.spec.user, || {
                // Each task says so, if the directory cannot be entered.
                let _ = env::set_current_dir(&program.directory)
                    .or_else(|_| env::set_current_dir("/tmp"));
                self.call(Callback::UserInit, None)
            })?
        })?;
        // Only now, so that no child of a plugin holds them.
        self.placing.replace(Some(io::pipe()?));
        let _ = self.approval.set(io::pipe()?);
        Ok(())
    }

    fn post_fork(&self, step: &Step, child: &Child, pids: &[u32]) -> Result<(), Refusal> {
        self.running.replace(pids.iter().copied().enumerate().collect());
        let post_fork = |task| self.contained(child, || self.call(Callback::TaskPostFork, task));
        if step.kind == Kind::Extern {
            return post_fork(None);
        }
        for stack in self.stack.borrow().iter() {
            pids.iter().enumerate().for_each(|(task, pid)| stack.note_pid(task, *pid));
        }
        if let Some((mut reader, writer)) = self.placing.take() {
            drop(writer);
            reader.read_to_end(&mut Vec::new())?;
        }
        // The job's directory may be on a file system that an epilog unmounts.
        let _ = env::set_current_dir("/");
        for task in 0..pids.len() {
            post_fork(Some(task)).map_err(|refusal| Refusal {
                text: format!("{}\nspank task {task} post-fork failed", refusal.text),
                ..refusal
            })?;
        }
        // Acting as the user has cost a plugin that crashes its core file.
        let _ = nix::sys::prctl::set_dumpable(true);
        let approve = |(_, writer): &(_, PipeWriter)| (&*writer).write_all(&vec![0; pids.len()]);
        Ok(self.approval.get().into_iter().try_for_each(approve)?)
    }

    fn task_exit(
        &self,
        step: &Step,
        child: &Child,
        task: usize,
        status: u32,
    ) -> Result<(), Refusal> {
        self.running.borrow_mut().retain(|(running, _)| *running != task);
        for stack in self.stack.borrow().iter() {
            stack.note_exit(task, status, &task::exit_variables(&step.spec.tasks[task]));
        }
        self.contained(child, || self.call(Callback::TaskExit, Some(task)))
    }

    /// Plugins that have not started are not ended either.
    fn exit(&self) -> Result<(), Refusal> {
        let answer = self.call(Callback::Exit, None);
        self.stack.take().into_iter().for_each(Stack::unload);
        answer
    }

    pub fn changes(&self) -> Vec<Change> {
        self.stack.borrow().iter().flat_map(Stack::changes).collect()
    }

    pub fn has_decided(&self, name: &OsStr) -> bool {
        self.stack.borrow().iter().any(|stack| stack.has_decided(name))
    }

    pub fn init_task_as_root(&self, task: usize) -> bool {
        self.placing.take();
        self.stack.borrow().iter().for_each(|stack| stack.note_pid(task, process::id()));
        let init = || self.call(Callback::TaskInitPrivileged, Some(task));
        self.allows(task, "task_init_privileged", init, "spank_task_init_privileged failed")
    }

    pub fn init_task(&self, task: usize, environment: &mut Environment) -> bool {
        let init = || {
            self.approval
                .get()
                .into_iter()
                .try_for_each(|(reader, _)| (&*reader).read_exact(&mut [0]))?;
            for stack in self.stack.borrow().iter() {
                environment.0 = stack.init_task(task, &environment.0)?;
            }
            Ok(())
        };
        self.allows(task, "task_init", init, "Failed to invoke spank plugin stack")
    }

    fn allows(
        &self,
        task: usize,
        callback: &str,
        call: impl FnOnce() -> Result<(), Refusal>,
        sequel: &str,
    ) -> bool {
        let (notes, text) = (self.notes.get(), format!("{callback} of its SPANK plugins"));
        let wait = notes.map(|notes| notes.during(task, Awaited::Setup, &text));
        let Err(refusal) = call() else { return true };
        drop(wait);
        notes.inspect(|notes| notes.fail(task, Cause::Plugin, &refusal.text));
        [&refusal.text, sequel].into_iter().for_each(log_error);
        false
    }

    pub fn replace_command(&self, own: Option<&[OsString]>, command: &mut Vec<OsString>) {
        self.stack.borrow().iter().for_each(|stack| *command = stack.command(own));
    }
}

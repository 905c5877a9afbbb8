//! The process that hosts a step's SPANK plugins, and what they do in each task.
//!
//! Tasks are forked from here, so that they inherit whatever the plugins have made of this
//! process. They pass to the slurmstepd at once, which is their parent as in any other step.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{env, process};

use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use rustix::fs::Mode;
use rustix::process::DumpableBehavior;
use slurmd_link::{Step, StepPlugins};
use slurmd_spank::{Callback, Ends, Line, Refusal, Request, Stack, log_error};
use slurmd_sys::child::{self, Child};

use super::{Environment, Group, MPI_DESCRIPTOR, Surroundings, TaskProcess, acting_as};
use crate::step::Wording;

/// For a child of the slurmstepd that is to load plugins. It keeps none of its parent's descriptors.
pub fn become_host(child: &Child, ends: &Ends) -> io::Result<Line> {
    use nix::sys::signal::Signal::SIGPIPE;
    child.take_streams([io::stdin().as_fd(), ends.control.as_fd(), ends.log.as_fd()])?;
    SigSet::from_iter(crate::UNHEEDED.into_iter().chain([SIGPIPE])).thread_set_mask()?;
    Line::from_streams()
}

pub struct StepHost<'a> {
    pub child: &'a Child,
    pub line: &'a Line,
    /// The job's number and the step's.
    pub id: (u32, u32),
    pub step: &'a Step,
    pub plugins: &'a StepPlugins,
    pub surroundings: &'a Surroundings,
    pub wording: &'static Wording,
    /// By its place on this node.
    pub task: &'a dyn Fn(usize) -> TaskProcess<'a>,
}

/// What the host and its tasks share.
struct Loaded<'a> {
    stack: Stack<'a>,
    /// Opens once every task exists, and before `task_post_fork`.
    forked: Gate,
    /// Opens after that.
    approved: Gate,
    /// Keeps plugins from taking the number that the PMI socket gets.
    mpi_slot: RefCell<OwnedFd>,
}

impl<'a> StepHost<'a> {
    /// Until the step ends, or the slurmstepd does.
    pub fn serve(&self) {
        let loaded = self.load();
        self.line.answer(loaded.as_ref().map(|_| 0).map_err(Refusal::clone));
        let Ok(loaded) = loaded else {
            // Plugins that have not started are not ended either.
            return self.line.request().iter().for_each(|_| self.line.answer(Ok(0)));
        };
        let stack = &loaded.stack;
        while let Some((request, descriptors)) = self.line.request() {
            let answer = match request {
                Request::UserInit => self.user_init(stack, &descriptors).map(|()| 0),
                Request::Fork { task, leader } => {
                    self.fork(&loaded, task as usize, leader, &descriptors).map_err(Refusal::from)
                }
                Request::Release => self.release(&loaded).map(|()| 0),
                Request::TaskExit { task, status } => {
                    stack.note_exit(
                        task as usize,
                        status,
                        &(self.task)(task as usize).exit_variables(),
                    );
                    self.contained(|| stack.call(Callback::TaskExit, Some(task as usize)))
                        .map(|()| 0)
                }
                Request::Exit => {
                    let answer = stack.call(Callback::Exit, None);
                    loaded.stack.unload();
                    return self.line.answer(answer.map(|()| 0));
                }
            };
            drop(descriptors);
            self.line.answer(answer);
        }
    }

    fn load(&self) -> Result<Loaded<'a>, Refusal> {
        let mpi_slot = rustix::io::fcntl_dupfd_cloexec(io::stdin(), MPI_DESCRIPTOR);
        let mpi_slot = RefCell::new(mpi_slot.map_err(io::Error::from)?);
        self.surroundings.enter_to_host_plugins(self.child)?;
        keep_orphans(true)?;
        let environment = (self.task)(0).step_environment().0;
        slurmd_spank::introduce_node(self.child, &environment);
        let stack = Stack::for_step(self.line, self.id, self.step, self.plugins, environment)?;
        Ok(Loaded { stack, forked: Gate::new()?, approved: Gate::new()?, mpi_slot })
    }

    fn contained(&self, call: impl FnOnce() -> Result<(), Refusal>) -> Result<(), Refusal> {
        if self.plugins.contained {
            self.surroundings.visit_mounts(self.child, call)?
        } else {
            call()
        }
    }

    fn user_init(&self, stack: &Stack<'_>, stderr: &[OwnedFd]) -> Result<(), Refusal> {
        let wording = self.wording;
        stderr.iter().try_for_each(rustix::stdio::dup2_stderr).map_err(io::Error::from)?;
        slurmd_spank::show_errors(|text| {
            wording.line(std::os::unix::ffi::OsStrExt::from_bytes(text))
        });
        if let Some(umask) = self.step.program.umask {
            rustix::process::umask(Mode::from_bits_truncate(umask));
        }
        self.contained(|| {
            acting_as(&self.step.user, || {
                // Each task says so, if the folder cannot be entered.
                let _ = env::set_current_dir(&self.step.program.folder)
                    .or_else(|_| env::set_current_dir("/tmp"));
                stack.call(Callback::UserInit, None)
            })?
        })?;
        self.line.tell_changes(stack.changes());
        Ok(())
    }

    /// Through a process that ends at once. `clone` could name another parent, but would leave the
    /// C library with the wrong thread id, which robust mutexes go by.
    fn fork(
        &self,
        loaded: &Loaded<'_>,
        index: usize,
        leader: Option<u32>,
        descriptors: &[OwnedFd],
    ) -> io::Result<u32> {
        let [input, output, error, mpi @ ..] = descriptors else {
            return Err(io::Error::other("too many open files for the task's streams"));
        };
        let ((mut pids, mut pid_writer), (mut placed, placing)) = (io::pipe()?, io::pipe()?);
        let become_task = |child: &Child| {
            self.line.hang_up();
            loaded.stack.note_pid(index, process::id());
            let hosted = Hosted { loaded, placing: Some(placing).into(), mpi: mpi.first() };
            let process = TaskProcess { plugins: Some(&hosted), ..(self.task)(index) };
            let group = Group::of(self.step, process.task, leader);
            process.run(child, [input, output, error].map(AsFd::as_fd), io::stderr().as_fd(), group)
        };
        keep_orphans(false)?;
        let middle = child::fork(|_| {
            // A pid, or an error's number with a minus.
            let forked = child::fork(become_task)
                .map_or_else(|error| -error.raw_os_error().unwrap_or(1), u32::cast_signed);
            pid_writer.write_all(&forked.to_ne_bytes()).is_err().into()
        });
        let middle = middle.map(|pid| Pid::from_raw(pid.cast_signed()));
        while middle
            .as_ref()
            .is_ok_and(|pid| nix::sys::wait::waitpid(*pid, None) == Err(nix::errno::Errno::EINTR))
        {
        }
        keep_orphans(true).and(middle)?;
        drop(pid_writer);
        let mut forked = [0; 4];
        pids.read_exact(&mut forked)?;
        let forked = i32::from_ne_bytes(forked);
        let pid = u32::try_from(forked).map_err(|_| io::Error::from_raw_os_error(-forked))?;
        loaded.stack.note_pid(index, pid);
        // `task_post_fork` must find the task in its cgroups and on its CPUs.
        let _ = placed.read_exact(&mut [0]);
        Ok(pid)
    }

    fn release(&self, loaded: &Loaded<'_>) -> Result<(), Refusal> {
        let post_fork = |task| self.contained(|| loaded.stack.call(Callback::TaskPostFork, task));
        if self.step.container.is_some() {
            return post_fork(None);
        }
        let count = self.step.tasks.len();
        // The job's folder may be on a file system that an epilog unmounts.
        let _ = env::set_current_dir("/");
        loaded.forked.open(count)?;
        for task in 0..count {
            post_fork(Some(task)).map_err(|refusal| Refusal {
                text: format!("{}\nspank task {task} post-fork failed", refusal.text),
                ..refusal
            })?;
        }
        // Acting as the user has cost a plugin that crashes its core file.
        let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable);
        Ok(loaded.approved.open(count)?)
    }
}

/// A plugin's daemons stay below the host, where the end of the tasks passes them by.
fn keep_orphans(keep: bool) -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(keep.then(rustix::process::getpid))?)
}

/// Holds tasks back. If it never opens, the slurmstepd kills them.
struct Gate(PipeReader, PipeWriter);

impl Gate {
    fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }

    fn open(&self, tasks: usize) -> io::Result<()> {
        (&self.1).write_all(&vec![0; tasks])
    }

    fn pass(&self) -> io::Result<()> {
        (&self.0).read_exact(&mut [0])
    }
}

/// The plugins, as one task has them.
pub struct Hosted<'a> {
    loaded: &'a Loaded<'a>,
    /// Closed once the task has taken its place.
    placing: Cell<Option<PipeWriter>>,
    mpi: Option<&'a OwnedFd>,
}

impl Hosted<'_> {
    /// As root, in the task's cgroups and mounts. False if the task must not run.
    pub(super) fn init_privileged(&self, task: &TaskProcess<'_>, placed: bool) -> bool {
        let Loaded { stack, forked, .. } = self.loaded;
        let _ = child::set_oom_score(0);
        drop(self.placing.take());
        let call = || stack.call(Callback::TaskInitPrivileged, Some(task.index));
        let called = forked
            .pass()
            .map_err(Refusal::from)
            .and_then(|()| if placed { call() } else { Ok(()) });
        task.surroundings.plugin_variables.replace(stack.changes());
        if let Err(refusal) = &called {
            log_error(&refusal.text);
            log_error("spank_task_init_privileged failed");
        }
        called.is_ok()
    }

    /// Descriptors that plugins have opened stay open.
    pub(super) fn take_streams(
        &self,
        [input, output, error]: [BorrowedFd<'_>; 3],
    ) -> io::Result<()> {
        rustix::stdio::dup2_stdin(input)?;
        rustix::stdio::dup2_stdout(output)?;
        rustix::stdio::dup2_stderr(error)?;
        let slot = &mut self.loaded.mpi_slot.borrow_mut();
        Ok(self.mpi.iter().try_for_each(|socket| rustix::io::dup2(socket, slot))?)
    }

    /// As the user, with the task's variables. False if the task must not run.
    pub(super) fn init(&self, index: usize, environment: &mut Environment) -> bool {
        let Loaded { stack, approved, .. } = self.loaded;
        match approved
            .pass()
            .map_err(Refusal::from)
            .and_then(|()| stack.init_task(index, &environment.0))
        {
            Ok(changed) => environment.0 = changed,
            Err(refusal) => {
                log_error(&refusal.text);
                log_error("Failed to invoke spank plugin stack");
                return false;
            }
        }
        true
    }

    pub(super) fn command(&self, own: Option<&[OsString]>) -> Vec<OsString> {
        self.loaded.stack.command(own)
    }
}

//! From a task that is the user's, and ready to execute its program, to the runtime's command.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use slurmd_link::{Container, ContainerConfig, Stream, Variable};
use slurmd_oci::{Bundle, CONFIG_FILE, Changes, Mount, VARIABLES_FILE, Values};
use slurmd_sys::child::Child;

use super::runtime::{Runtime, read_bundle};
use super::{about, supervisor};
use crate::features::spank;
use crate::lifecycle::Kind;
use crate::step::Step;
use crate::task::{Environment, find_program, say};

/// Where a batch job's container has its script and its streams.
const BATCH_SCRIPT: &str = "/tmp/slurm/startup";
const BATCH_STREAMS: [&str; 3] = ["/tmp/slurm/stdin", "/tmp/slurm/stdout", "/tmp/slurm/stderr"];

/// Reads the bundle's config.json, if that is used, and takes over its variables.
pub fn load(
    step: &Step,
    container: &Container,
    environment: &mut Environment,
) -> io::Result<Option<Bundle>> {
    let work_dir = Path::new(&step.spec.program.directory);
    // The task has gone to /tmp instead, where anyone may have a bundle of that name.
    if Path::new(&container.bundle).is_relative() {
        fs::metadata(work_dir.join(".")).map_err(|cause| about(work_dir, &cause))?;
    }
    let Some(config) = &container.config else { return Ok(None) };
    let bundle = read_bundle(&path::absolute(&container.bundle)?)?;
    let submitted = Environment(step.spec.program.environment.clone());
    let has_login = step.spec.batch.as_ref().is_some_and(|it| it.login_environment.is_some());
    // What Slurm, PAM or a plugin has set on this node stands above the bundle.
    let gives_way = |name: &OsString| match (environment.get(name), submitted.get(name)) {
        _ if spank::has_decided(step, name) => false,
        (None, _) => true,
        _ if !config.overrides_variables || slurmd_oci::is_slurms(name) => false,
        (_, None) => has_login,
        (current, submitted) => current == submitted,
    };
    let taken = Vec::from_iter(bundle.variables.iter().filter(|(name, _)| gives_way(name)));
    taken.into_iter().for_each(|(name, value)| environment.set(name, value));
    Ok(Some(bundle))
}

pub struct Task<'a> {
    pub step: &'a Step,
    pub container: &'a Container,
    pub index: usize,
    pub bundle: Option<&'a Bundle>,
}

impl Task<'_> {
    /// Returns the task's exit code, unless it has become the runtime.
    pub fn run(
        &self,
        child: &Child,
        command: &[OsString],
        environment: &Environment,
    ) -> io::Result<i32> {
        let Self { step, container, index, bundle } = *self;
        let mut environment = Environment(environment.0.clone());
        let announces_socket = self.offer_pmi_socket(child, &mut environment)?;
        let arguments = self.arguments(command, &environment);
        let mut runtime = Runtime::new(step, container, (index, &arguments), bundle)?;
        let variables = slurmd_oci::without(container.excluded.as_deref(), environment.0)?;
        let directory = Path::new(&container.directories.tasks[index]);
        if let Some(terminator) = container.variable_terminator {
            write(&directory.join(VARIABLES_FILE), &slurmd_oci::file_of(&variables, terminator))?;
        }
        if let Some((bundle, config)) = bundle.zip(container.config.as_ref()) {
            let text = self.config(bundle, config, &runtime.values, (&command[0], &variables))?;
            write(&directory.join(CONFIG_FILE), &text)?;
        }
        if container.runtime_gets_variables {
            runtime.environment = variables;
        }
        if container.starts_in_directory {
            std::env::set_current_dir(directory)?;
        }
        match &container.start {
            Some(start) => supervisor::run((step, child), &runtime, start, announces_socket),
            None => Err(runtime.exec(child, &container.launch, announces_socket)),
        }
    }

    fn arguments(&self, command: &[OsString], environment: &Environment) -> Vec<OsString> {
        let mut arguments = command.to_vec();
        let is_bare = !command[0].as_encoded_bytes().contains(&b'/');
        match self.bundle {
            Some(_) if self.step.kind == Kind::Batch => arguments[0] = BATCH_SCRIPT.into(),
            // The runtime searches the same `PATH`, and among the container's files.
            Some(_) if is_bare => {}
            _ => arguments[0] = find_program(&command[0], environment.get("PATH")).into(),
        }
        arguments
    }

    /// An OCI runtime passes on only descriptors that follow the standard ones, and only if it is
    /// asked to. Says whether that is still to be done.
    fn offer_pmi_socket(&self, child: &Child, environment: &mut Environment) -> io::Result<bool> {
        let Some(config) = &self.container.config else { return Ok(false) };
        let is_asked = self.container.launch.contains("--preserve-fds");
        let has_pmi2 = self.step.spec.mpi.as_ref().is_some_and(|mpi| mpi.pmix.is_none());
        let number = environment.get("PMI_FD").and_then(|text| text.to_str()?.parse().ok());
        match number.filter(|_| has_pmi2) {
            Some(socket) => {
                child.pass_as_fourth(socket)?;
                environment.set("PMI_FD", "3");
                Ok(config.announces_pmi_socket && !is_asked)
            }
            // runc fails for a descriptor that is not there.
            None if is_asked => {
                child.pass_as_fourth(File::open("/dev/null")?.into_raw_fd()).map(|()| false)
            }
            None => Ok(false),
        }
    }

    fn config(
        &self,
        bundle: &Bundle,
        config: &ContainerConfig,
        values: &Values,
        (program, variables): (&OsStr, &[Variable]),
    ) -> io::Result<Vec<u8>> {
        let spec = &self.step.spec;
        let mounts = self.mounts(bundle, config, values, program);
        let spool: &Path = &self.step.stepd.spool_dir;
        let is_in_spool = |it: &Mount| Path::new(&it.destination).parent() == Some(spool);
        let changes = Changes {
            arguments: &values.arguments,
            variables,
            has_terminal: config.allows_terminal
                && spec.terminal.is_some()
                && spec.tasks[self.index].id == 0,
            mounts: &mounts,
            // Or each step would leave a directory in the image.
            for_mount_points: (mounts.iter().any(is_in_spool) && !bundle.has_mount_over(spool))
                .then_some(spool),
            disabled_hooks: &config.disabled_hooks,
        };
        let (text, left_out) = bundle.for_task(&changes).map_err(io::Error::other)?;
        for name in left_out.iter().filter(|_| self.index == 0) {
            say(self.step, format!("the container does not get {name:?}, which is not UTF-8"));
        }
        Ok(text)
    }

    fn mounts(
        &self,
        bundle: &Bundle,
        config: &ContainerConfig,
        values: &Values,
        program: &OsStr,
    ) -> Vec<Mount> {
        let bind = |source: &OsStr, destination: &OsStr| Mount {
            source: source.into(),
            destination: destination.into(),
            is_read_only: false,
        };
        // As under stock, it is the same in every task.
        let point =
            config.mount_point.as_ref().map(|it| Values { task: 0, ..values.clone() }.path(it));
        let mut mounts = Vec::from_iter(point.iter().map(|point| bind(&values.spool, point)));
        // libpmix tells its clients the paths that it has itself.
        let has_pmix = self.step.spec.mpi.as_ref().is_some_and(|mpi| mpi.pmix.is_some());
        if let Some(shared) = self.container.directories.shared().filter(|_| has_pmix)
            && !mounts.iter().any(|it| it.source == *shared && it.destination == *shared)
            && self.has_room(bundle, shared.as_ref())
        {
            mounts.push(bind(shared, shared));
        }
        if self.step.kind == Kind::Batch {
            let task = &self.step.spec.tasks[self.index];
            for (stream, point) in
                [&task.stdin, &task.stdout, &task.stderr].iter().zip(BATCH_STREAMS)
            {
                let Stream::File(path) = stream else { continue };
                let path = Path::new(&values.work_dir).join(path);
                // One in the host's /tmp is out of sight in a job that has its own.
                if path != Path::new("/dev/null") && path.exists() {
                    mounts.push(bind(path.as_ref(), point.as_ref()));
                }
            }
            mounts.push(Mount { is_read_only: true, ..bind(program, BATCH_SCRIPT.as_ref()) });
        }
        mounts
    }

    /// Whether the runtime can make that mount point. Under `MpiDefault=pmix`, a program without MPI
    /// must still start in an image that the user cannot write.
    fn has_room(&self, bundle: &Bundle, point: &Path) -> bool {
        let spool = point.parent().filter(|parent| *parent == self.step.stepd.spool_dir);
        let needed = bundle.root.join(PathBuf::from_iter(spool.unwrap_or(point).iter().skip(1)));
        let existing = needed.ancestors().find(|it| it.exists());
        bundle.has_mount_over(point)
            || existing.is_some_and(|it| it == needed || access(it, AccessFlags::W_OK).is_ok())
    }
}

/// An earlier run of the job may have left one.
fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let _ = fs::remove_file(path);
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(content)).map_err(|cause| about(path, &cause))
}

//! The plugins' process where there is no step: a trial, slurmd's context, and a job's scripts.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use slurmd_link::{Plugin, ScriptPlugins, SiteSlurm, Variable};
use slurmd_sys::child::Child;

use crate::callback::{Callback, Context};
use crate::host::{Fault, Host};
use crate::library::Library;
use crate::line::Line;
use crate::packet::{Note, Refusal, exit_request};
use crate::stack::Stack;
use crate::state::{Owner, state};
use crate::strings::lasting;

/// With `SLURM_CONF`, it stands for [`SiteSlurm`], which the frozen command line has no room for.
const DIRECTORIES_VARIABLE: &str = "SLURMD_RS_PLUGIN_DIR";

/// What slurmd starts `slurmstepd spank` for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Loads one plugin, and calls none of its callbacks. See [`Verdict`].
    Trial,
    /// Calls `init`, and `slurmd_exit` on [`exit_request`].
    Node,
}

impl Mode {
    /// Makes `stepd` host these plugins.
    pub fn instruct(self, stepd: &mut Command, plugins: &[Plugin]) {
        stepd.args(self.arguments(plugins));
        if let Some(SiteSlurm { path, directories }) =
            plugins.iter().find_map(|it| it.slurm.as_ref())
        {
            stepd.env("SLURM_CONF", path).env(DIRECTORIES_VARIABLE, directories.join(":".as_ref()));
        }
    }

    /// Each plugin is three words: its kind, its paths and its arguments.
    fn arguments(self, plugins: &[Plugin]) -> Vec<OsString> {
        let mode = if self == Self::Trial { "trial" } else { "node" };
        let words = |plugin: &Plugin| {
            let kind = if plugin.required { "required" } else { "optional" };
            [kind.into(), plugin.paths.join("\n".as_ref()), plugin.arguments.join(" ".as_ref())]
        };
        ["spank".into(), mode.into()].into_iter().chain(plugins.iter().flat_map(words)).collect()
    }

    fn parse(arguments: &[OsString]) -> Option<(Self, Vec<Plugin>)> {
        let [_, mode, plugins @ ..] = arguments else { return None };
        let mode = match mode.to_str()? {
            "trial" => Self::Trial,
            "node" => Self::Node,
            _ => return None,
        };
        let split = |text: &OsString, separator: u8| {
            let parts = text.as_bytes().split(|byte| *byte == separator);
            parts
                .filter(|part| !part.is_empty())
                .map(|part| OsStr::from_bytes(part).into())
                .collect()
        };
        let site = env::var_os("SLURM_CONF").zip(env::var_os(DIRECTORIES_VARIABLE));
        let slurm = site
            .map(|(path, directories)| SiteSlurm { path, directories: split(&directories, b':') });
        let plugin = |words: &[OsString]| Plugin {
            slurm: slurm.clone(),
            required: words[0] == "required",
            paths: split(&words[1], b'\n'),
            arguments: split(&words[2], b' '),
        };
        Some((mode, plugins.chunks_exact(3).map(plugin).collect()))
    }
}

/// Where a plugin has something to do, other than in steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities {
    pub node: bool,
    pub prolog: bool,
    pub epilog: bool,
}

impl Abilities {
    fn of(library: &Library) -> Self {
        let has = |callback| library.function(callback).is_some();
        Self {
            node: has(Callback::Init) || has(Callback::SlurmdExit),
            prolog: has(Callback::JobProlog),
            epilog: has(Callback::JobEpilog),
        }
    }

    fn to_bits(self) -> u32 {
        u32::from(self.node) | u32::from(self.prolog) << 1 | u32::from(self.epilog) << 2
    }

    fn from_bits(bits: u32) -> Self {
        Self { node: bits & 1 != 0, prolog: bits & 2 != 0, epilog: bits & 4 != 0 }
    }
}

/// Whether a plugin loads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `unresolved` names the functions that it refers to and the node lacks.
    Loads {
        abilities: Abilities,
        unresolved: Option<String>,
    },
    Refused(String),
    /// It crashed or hung.
    Broken(String),
}

impl Verdict {
    /// From a process in [`Mode::Trial`].
    pub async fn of(trial: &Host, patience: Duration) -> Self {
        let answer = tokio::time::timeout(patience, trial.answer_with_remark()).await;
        match answer.unwrap_or_else(|_| Err(trial.kill("hangs"))) {
            Ok((bits, remark)) => Self::Loads {
                abilities: Abilities::from_bits(bits),
                unresolved: Some(remark).filter(|remark| !remark.is_empty()),
            },
            Err(Fault::Refused(refusal)) => Self::Refused(refusal.text),
            Err(Fault::Lost { text, .. }) => Self::Broken(text),
        }
    }
}

/// All of `slurmstepd spank`, whose `arguments` come from [`Mode::instruct`].
pub fn run_helper(arguments: &[OsString]) -> io::Result<()> {
    let (mode, plugins) = Mode::parse(arguments).ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: the program has just started, and has one thread.
    unsafe { env::remove_var(DIRECTORIES_VARIABLE) };
    let line = Line::from_streams()?;
    // Tools take any process named slurmstepd for a step.
    rustix::thread::set_name(c"spank-host")?;
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    match mode {
        Mode::Trial => plugins.iter().for_each(|plugin| try_out(&line, plugin)),
        Mode::Node => {
            serve_node(&line, &plugins).unwrap_or_else(|refusal| line.answer(Err(refusal)))
        }
    }
    Ok(())
}

fn try_out(line: &Line, plugin: &Plugin) {
    let loaded = Library::find(plugin, |doing| line.entering(None, doing));
    line.send(&match &loaded {
        Ok(library) => Note::Done {
            value: Abilities::of(library).to_bits(),
            remark: library.lacks.clone().unwrap_or_default(),
        },
        Err(text) => Note::Refused(Refusal { code: -1, text: text.clone() }),
    });
}

fn serve_node(line: &Line, plugins: &[Plugin]) -> Result<(), Refusal> {
    let stack = Stack::load(line, Context::Slurmd, plugins)?;
    // A slurmd that has stopped waiting reads only the log.
    stack.call(Callback::Init, None).inspect_err(|refusal| crate::log_error(&refusal.text))?;
    line.answer(Ok(0));
    if line.request().is_some_and(|(request, _)| request == exit_request()) {
        stack.call(Callback::SlurmdExit, None)?;
        stack.unload();
        line.answer(Ok(0));
    }
    Ok(())
}

/// For a child that has loaded no plugin yet.
fn export<'a>(_: &Child, variables: impl Iterator<Item = &'a Variable>) {
    for (name, value) in variables {
        // SAFETY: a forked child has one thread. This takes no lock that the parent could hold.
        unsafe { libc::setenv(lasting(name.as_bytes()), lasting(value.as_bytes()), 1) };
    }
}

/// Gives the process of a step's plugins, and so the programs that they run, the node's own among the
/// step's variables.
pub fn introduce_node(child: &Child, step: &[Variable]) {
    export(
        child,
        step.iter().filter(|(name, _)| name == "SLURMD_NODENAME" || name == "SLURM_CONF"),
    );
}

/// Calls `job_prolog` or `job_epilog`, with the script's `environment` as the process's own.
pub fn run_script(
    child: &Child,
    line: &Line,
    plugins: &ScriptPlugins,
    environment: &[Variable],
) -> Result<(), Refusal> {
    // SAFETY: a forked child has one thread. This takes no lock that the parent could hold.
    unsafe { libc::clearenv() };
    export(child, environment.iter());
    let number = |wanted: &str| {
        environment.iter().find(|(name, _)| name == wanted)?.1.to_str()?.parse().ok()
    };
    if let [Some(job), Some(uid), Some(gid)] =
        ["SLURM_JOB_ID", "SLURM_JOB_UID", "SLURM_JOB_GID"].map(number)
    {
        state().owner = Some(Owner { job, uid, gid });
    }
    let stack = Stack::load(line, Context::JobScript, &plugins.stack)?;
    stack.call(if plugins.epilog { Callback::JobEpilog } else { Callback::JobProlog }, None)?;
    stack.unload();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_between_builds_is_frozen() {
        let words = |words: &[&str]| words.iter().map(OsString::from).collect::<Vec<_>>();
        let plugins = vec![
            Plugin {
                required: true,
                paths: words(&["/a b/p", "p"]),
                arguments: words(&["x", "y"]),
                slurm: None,
            },
            Plugin { required: false, paths: words(&["/q"]), arguments: Vec::new(), slurm: None },
        ];
        let line = words(&["spank", "node", "required", "/a b/p\np", "x y", "optional", "/q", ""]);
        assert_eq!(Mode::Node.arguments(&plugins), line);
        assert_eq!(Mode::parse(&line), Some((Mode::Node, plugins)));
    }
}

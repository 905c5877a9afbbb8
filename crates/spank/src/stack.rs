//! The loaded plugins of one context, and calling them in order.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use slurmd_link::{Plugin, StepPlugins, Variable};

use crate::callback::{Callback, Context};
use crate::environment::{Change, Environment};
use crate::library::Library;
use crate::line::Line;
use crate::log::{DEBUG2, ERROR, VERBOSE, log};
use crate::options;
use crate::packet::{Note, Refusal};
use crate::state::{self, Call, Owner, Task, state};
use crate::strings::Strings;
use slurmd_installation::Version;

/// From this release a positive result is a failure too, and srun is told the plugin's own code.
const OWN_FAILURE_CODES: Version = Version::release(25, 5);
/// Slurm's "Plugin initialization failed".
const INITIALIZATION_FAILED: i32 = 1011;

struct Loaded {
    library: Library,
    required: bool,
    arguments: Strings,
    /// Among all that are configured.
    place: usize,
}

/// A process has at most one.
pub struct Stack<'a> {
    /// Unloading is for [`Stack::unload`] alone, since a failed plugin may have left a thread.
    plugins: ManuallyDrop<Vec<Loaded>>,
    line: &'a Line,
    first_environment: Vec<Variable>,
}

impl<'a> Stack<'a> {
    pub(crate) fn load(
        line: &'a Line,
        context: Context,
        plugins: &[Plugin],
    ) -> Result<Self, Refusal> {
        state().context = Some(context);
        let mut stack =
            Self { plugins: ManuallyDrop::default(), line, first_environment: Vec::new() };
        for (place, plugin) in plugins.iter().enumerate() {
            let entering = |doing| line.entering(Some(place), doing);
            let started = |library: Library| {
                if let Some(text) = library.lacks.clone() {
                    line.send(&Note::Lacks { plugin: place, text });
                }
                entering(format!("{} while loading", plugin.name().display()));
                started(library)
            };
            match Library::find(plugin, entering).and_then(started) {
                Ok(library) => stack.add(library, plugin, place),
                Err(cause) if plugin.required => {
                    let text = format!("spank: cannot load a required plugin: {cause}");
                    return Err(Refusal { code: INITIALIZATION_FAILED, text });
                }
                Err(cause) => log(VERBOSE, format!("spank: skipping an optional plugin: {cause}")),
            }
        }
        Ok(stack)
    }

    fn add(&mut self, library: Library, plugin: &Plugin, place: usize) {
        for option in library.option_table() {
            // SAFETY: it is the plugin's own table. A refusal has been logged.
            let _ = unsafe { options::register(&mut state(), library.identity, option) };
        }
        let arguments = Strings::new(plugin.arguments.iter().map(|word| word.as_bytes()));
        self.plugins.push(Loaded { library, required: plugin.required, arguments, place });
    }

    /// Loads a step's plugins, and takes them through `init`, their options and `init_post_opt`.
    pub fn for_step(
        line: &'a Line,
        (job, step): (u32, u32),
        spec: &slurmd_link::Step,
        facts: &StepPlugins,
        environment: Vec<Variable>,
    ) -> Result<Self, Refusal> {
        let task = |task: &slurmd_link::Task| Task { id: task.id, pid: None, status: None };
        state().owner = Some(Owner { job, uid: spec.user.uid, gid: spec.user.gid });
        state().step = Some(state::Step {
            id: step,
            facts: facts.clone(),
            groups: spec.user.groups.clone(),
            memory_mib: spec.memory.unwrap_or_default(),
            arguments: Strings::new(spec.program.arguments.iter().map(|word| word.as_bytes())),
            wrapper: Vec::new(),
            environment: Environment::new(&environment),
            decided: BTreeSet::new(),
            tasks: spec.tasks.iter().map(task).collect(),
        });
        let mut stack = Self::load(line, Context::Remote, &facts.stack)?;
        stack.first_environment = environment;
        stack.call(Callback::Init, None)?;
        line.entering(None, "an option's callback".into());
        options::deliver(&facts.options);
        stack.call(Callback::InitPostOpt, None)?;
        Ok(stack)
    }

    /// Stops at the first required plugin that fails. `task` is a place on this node.
    pub fn call(&self, callback: Callback, task: Option<usize>) -> Result<(), Refusal> {
        for Loaded { library, required, arguments, place } in self.plugins.iter() {
            let Some(function) = library.function(callback) else { continue };
            let (plugin, name) = (library.identity, callback.name());
            self.line.entering(Some(*place), format!("{}: {name}()", plugin.file));
            state().call = Some(Call { plugin, callback, task });
            // SAFETY: the arguments are what the header promises a callback.
            let result =
                unsafe { function(state::handle(), arguments.count(), arguments.as_ptr()) };
            log(DEBUG2, format!("spank: {}: {name} = {result}", plugin.file));
            if result == 0 || !required {
                continue;
            }
            let text =
                format!("spank: required plugin {}: {name}() failed with rc={result}", plugin.file);
            let code = match plugin.version >= OWN_FAILURE_CODES {
                true if callback == Callback::Init => library.failure_mode().unwrap_or(result),
                true => result,
                false if result < 0 => INITIALIZATION_FAILED,
                false => 0,
            };
            if code != 0 {
                return Err(Refusal { code, text });
            }
            log(ERROR, text);
            break;
        }
        Ok(())
    }

    /// Runs the plugins' destructors, and writes out what they have printed.
    pub fn unload(self) {
        for plugin in ManuallyDrop::into_inner(self.plugins) {
            plugin.library.call_bare("fini");
        }
        // SAFETY: a null pointer means every stream.
        unsafe { libc::fflush(std::ptr::null_mut()) };
    }

    fn with_step<T: Default>(&self, body: impl FnOnce(&mut state::Step) -> T) -> T {
        state().step.as_mut().map(body).unwrap_or_default()
    }

    pub fn note_pid(&self, task: usize, pid: u32) {
        self.with_step(|step| step.tasks.get_mut(task).map(|task| task.pid = Some(pid)));
    }

    /// `variables` tell `task_exit` which task it is called for.
    pub fn note_exit(&self, task: usize, status: u32, variables: &[Variable]) {
        self.with_step(|step| {
            for (name, value) in variables {
                step.environment.set(name.as_bytes(), value.as_bytes());
            }
            step.tasks.get_mut(task).map(|task| task.status = Some(status))
        });
    }

    /// What plugins have done to the step's variables so far.
    pub fn changes(&self) -> Vec<Change> {
        self.with_step(|step| step.environment.changes_since(&self.first_environment))
    }

    /// Whether a plugin has set or unset the variable.
    pub fn has_decided(&self, name: &OsStr) -> bool {
        self.with_step(|step| step.decided.contains(name.as_bytes()))
    }

    /// In a task: calls `task_init` with the task's own variables, and returns them changed.
    pub fn init_task(&self, task: usize, own: &[Variable]) -> Result<Vec<Variable>, Refusal> {
        // A plugin may have kept a pointer to the old array.
        self.with_step(|step| {
            std::mem::forget(std::mem::replace(&mut step.environment, Environment::new(own)))
        });
        self.call(Callback::TaskInit, Some(task))?;
        Ok(self.with_step(|step| step.environment.variables()))
    }

    /// In a task: its command as plugins have left it. `own` replaces the step's.
    pub fn command(&self, own: Option<&[OsString]>) -> Vec<OsString> {
        self.with_step(|step| {
            let shared = || step.arguments.iter().map(|word| OsString::from_vec(word.into()));
            [step.wrapper.clone(), own.map_or_else(|| shared().collect(), Vec::from)].concat()
        })
    }
}

fn started(library: Library) -> Result<Library, String> {
    match library.call_bare("init") {
        0 => Ok(library),
        code => Err(format!("{}: init() returned {code}", library.identity.file)),
    }
}

//! What the functions that plugins call can see. The lock is never held while a plugin runs.

use std::collections::BTreeSet;
use std::ffi::{OsString, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use slurmd_link::StepPlugins;

use crate::callback::{Callback, Context};
use crate::environment::Environment;
use crate::library::Identity;
use crate::options::Known;
use crate::strings::Strings;

/// `spank_err_t`, without success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Error {
    Generic = 3000,
    BadArgument,
    NotTask,
    VariableExists,
    NoVariable,
    NoSpace,
    NotRemote,
    NoTask,
    NotStarted,
    NotAvailable,
    NotLocal,
}

pub(crate) struct State {
    pub context: Option<Context>,
    /// The latest, since a plugin may keep its handle for an option's callback or a thread.
    pub call: Option<Call>,
    pub owner: Option<Owner>,
    pub step: Option<Step>,
    pub options: Vec<Known>,
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub plugin: &'static Identity,
    pub callback: Callback,
    pub task: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub job: u32,
    pub uid: u32,
    pub gid: u32,
}

pub(crate) struct Step {
    pub id: u32,
    pub facts: StepPlugins,
    pub groups: Vec<u32>,
    /// The job's and the step's.
    pub memory_mib: (u64, u64),
    pub arguments: Strings,
    /// What plugins have put before the task's command.
    pub wrapper: Vec<OsString>,
    pub environment: Environment,
    /// The variables that plugins have set or unset, also where that changed nothing.
    pub decided: BTreeSet<Vec<u8>>,
    pub tasks: Vec<Task>,
}

pub(crate) struct Task {
    pub id: u32,
    pub pid: Option<u32>,
    pub status: Option<u32>,
}

static STATE: Mutex<State> =
    Mutex::new(State { context: None, call: None, owner: None, step: None, options: Vec::new() });

pub(crate) fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Every `spank_t` is this address.
pub(crate) fn handle() -> *const c_void {
    (&raw const STATE).cast()
}

/// Runs the body of a function that takes a handle and returns a `spank_err_t`.
pub(crate) fn answer(
    given: *const c_void,
    body: impl FnOnce(&mut State, Call) -> Result<(), Error>,
) -> c_int {
    let mut state = state();
    let call = state.call.filter(|_| given == handle()).ok_or(Error::BadArgument);
    call.and_then(|call| body(&mut state, call)).map_or_else(|error| error as c_int, |()| 0)
}

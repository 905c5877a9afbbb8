//! The functions of `<slurm/spank.h>`, other than items, options and logging.
//!
//! Each takes its pointers to be null or valid, as that header demands.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use crate::callback::{Callback, Context};
use crate::state::{self, Error, State, Step, answer, state};
use crate::strings::{LONGEST_TEXT, borrowed};

#[unsafe(no_mangle)]
extern "C" fn spank_strerror(code: c_int) -> *const c_char {
    // Plugins print these, and sites search their logs for them.
    const TEXTS: [&CStr; 13] = [
        c"Generic error",
        c"Bad argument",
        c"Not in task context",
        c"Environment variable exists",
        c"No such environment variable",
        c"Buffer too small",
        c"Valid only in remote context",
        c"Id/PID does not exist on this node",
        c"Lookup by PID requested, but no tasks running",
        c"Item not available from this callback",
        c"Valid only in local or allocator context",
        c"Spank plugin failure, node failed",
        c"Spank plugin failure, job failed",
    ];
    let place = usize::try_from(code.saturating_sub(Error::Generic as c_int));
    match (code, place.ok().and_then(|place| TEXTS.get(place))) {
        (_, Some(text)) => text.as_ptr(),
        (0, _) => c"No error".as_ptr(),
        (-1, _) => c"Unspecified error".as_ptr(),
        // SAFETY: it takes any number.
        _ => unsafe { libc::strerror(code) },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spank_symbol_supported(name: *const c_char) -> c_int {
    // SAFETY: see the top of the file.
    let Some(name) = (unsafe { borrowed(name) }) else { return -1 };
    Callback::known_symbols().any(|known| known.as_bytes() == name).into()
}

#[unsafe(no_mangle)]
extern "C" fn spank_context() -> c_int {
    state().context.map_or(0, |context| context as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn spank_remote(handle: *const c_void) -> c_int {
    if handle == state::handle() { (state().context == Some(Context::Remote)).into() } else { -1 }
}

fn step(state: &mut State) -> Result<&mut Step, Error> {
    state.step.as_mut().ok_or(Error::NotRemote)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spank_getenv(
    handle: *const c_void,
    name: *const c_char,
    buffer: *mut u8,
    size: c_int,
) -> c_int {
    // SAFETY: see the top of the file.
    let name = unsafe { borrowed(name) };
    answer(handle, |state, _| {
        let environment = &step(state)?.environment;
        let size = usize::try_from(size).map_err(|_| Error::BadArgument)?;
        let value = name.and_then(|name| environment.get(name)).ok_or(Error::NoVariable)?;
        if let Some(room) = size.checked_sub(1).filter(|_| !buffer.is_null()) {
            let length = value.len().min(room);
            // SAFETY: the buffer holds `size` bytes, which is more than `length`.
            unsafe {
                buffer.copy_from(value.as_ptr(), length);
                buffer.add(length).write(0);
            }
        }
        if value.len() < size { Ok(()) } else { Err(Error::NoSpace) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spank_setenv(
    handle: *const c_void,
    name: *const c_char,
    value: *const c_char,
    overwrite: c_int,
) -> c_int {
    // SAFETY: see the top of the file.
    let variable = unsafe { borrowed(name).zip(borrowed(value)) };
    answer(handle, |state, _| {
        let Step { environment, decided, .. } = step(state)?;
        match variable.ok_or(Error::BadArgument)? {
            ([], _) => Err(Error::BadArgument),
            (name, _) if overwrite == 0 && environment.get(name).is_some() => {
                Err(Error::VariableExists)
            }
            (name, value) if name.len() + value.len() >= LONGEST_TEXT => Err(Error::Generic),
            (name, value) => {
                environment.set(name, value);
                decided.insert(name.into());
                Ok(())
            }
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spank_unsetenv(handle: *const c_void, name: *const c_char) -> c_int {
    // SAFETY: see the top of the file.
    let name = unsafe { borrowed(name) };
    answer(handle, |state, _| {
        let (step, name) = (step(state)?, name.ok_or(Error::BadArgument)?);
        step.environment.unset(name);
        step.decided.insert(name.into());
        Ok(())
    })
}

/// Only clients have a job-control environment. Each context of a node has its own refusal.
fn refuse_job_control(handle: *const c_void, in_script: Error) -> c_int {
    answer(handle, |state, _| match state.context {
        Some(Context::Remote) => Err(Error::NotLocal),
        Some(Context::JobScript) => Err(in_script),
        _ => Err(Error::NotAvailable),
    })
}

#[unsafe(no_mangle)]
extern "C" fn spank_job_control_getenv(
    handle: *const c_void,
    _name: *const c_char,
    _buffer: *mut c_char,
    _size: c_int,
) -> c_int {
    refuse_job_control(handle, Error::NoVariable)
}

#[unsafe(no_mangle)]
extern "C" fn spank_job_control_setenv(
    handle: *const c_void,
    _name: *const c_char,
    _value: *const c_char,
    _overwrite: c_int,
) -> c_int {
    refuse_job_control(handle, Error::BadArgument)
}

#[unsafe(no_mangle)]
extern "C" fn spank_job_control_unsetenv(handle: *const c_void, _name: *const c_char) -> c_int {
    refuse_job_control(handle, Error::BadArgument)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spank_prepend_task_argv(
    handle: *const c_void,
    count: c_int,
    words: *const *const c_char,
) -> c_int {
    answer(handle, |state, call| {
        if words.is_null() {
            return Err(Error::BadArgument);
        }
        let in_task = matches!(call.callback, Callback::TaskInitPrivileged | Callback::TaskInit);
        let step = state.step.as_mut().filter(|_| in_task).ok_or(Error::NotTask)?;
        let places = 0..usize::try_from(count).unwrap_or_default();
        // SAFETY: the array has `count` entries, or a null pointer before that.
        let words = places.map_while(|place| unsafe { borrowed(*words.add(place)) });
        step.wrapper.splice(..0, words.map(|word| OsStr::from_bytes(word).into()));
        Ok(())
    })
}

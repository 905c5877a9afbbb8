//! The options that plugins add to srun, sbatch and salloc, and the values that users gave them.

use std::ffi::{OsStr, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

use crate::callback::Callback;
use crate::environment::{OPTION_PREFIX, SCRIPT_PREFIX, carries_option};
use crate::library::Identity;
use crate::log::{ERROR, INFO, log};
use crate::state::{Error, State, answer, state};
use crate::strings::{LONGEST_TEXT, borrowed, lasting};
use slurmd_installation::Version;

const LONGEST_NAME: usize = 75;
/// Of a user's text in the log.
const LONGEST_QUOTE: usize = 200;
const NEEDS_ARGUMENT: c_int = 1;
/// Before this release, an option that came both ways reached its plugin twice.
const TAKES_OPTIONS_ONCE: Version = Version::release(24, 5);

type Handler = unsafe extern "C" fn(value: c_int, argument: *const c_char, remote: c_int) -> c_int;

/// `struct spank_option`.
#[repr(C)]
pub(crate) struct Declared {
    pub name: *const c_char,
    argument_name: *const c_char,
    usage: *const c_char,
    has_argument: c_int,
    value: c_int,
    handler: Option<Handler>,
}

#[derive(Clone)]
pub(crate) struct Known {
    plugin: &'static Identity,
    name: Vec<u8>,
    has_argument: c_int,
    value: c_int,
    handler: Option<Handler>,
    /// With its argument, once the user is known to have given it.
    given: Option<Option<Vec<u8>>>,
}

/// # Safety
/// The option's name is null or a string.
pub(crate) unsafe fn register(
    state: &mut State,
    plugin: &'static Identity,
    option: &Declared,
) -> Result<(), Error> {
    // SAFETY: the caller's promise.
    let name = unsafe { borrowed(option.name) }.ok_or(Error::BadArgument)?.to_vec();
    if name.len() > LONGEST_NAME {
        log(ERROR, format!("spank: {}: the option name {} is too long", plugin.file, quote(&name)));
        return Err(Error::NoSpace);
    }
    let &Declared { has_argument, value, handler, .. } = option;
    state.options.push(Known { plugin, name, has_argument, value, handler, given: None });
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spank_option_register(
    handle: *const c_void,
    option: *const Declared,
) -> c_int {
    answer(handle, |state, call| {
        // SAFETY: the plugin passes null or an option.
        let option = unsafe { option.as_ref() }
            .filter(|option| call.callback == Callback::Init && !option.usage.is_null());
        // SAFETY: as above.
        unsafe { register(state, call.plugin, option.ok_or(Error::BadArgument)?) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spank_option_getopt(
    handle: *const c_void,
    option: *const Declared,
    argument: *mut *mut c_char,
) -> c_int {
    // SAFETY: the plugin passes null or valid pointers.
    let (option, mut argument) = unsafe { (option.as_ref(), argument.as_mut()) };
    argument.iter_mut().for_each(|argument| **argument = null_mut());
    answer(handle, |state, call| {
        if !call.callback.may_read_options() {
            return Err(Error::NotAvailable);
        }
        let option = option.filter(|option| option.has_argument == 0 || argument.is_some());
        let option = option.ok_or(Error::BadArgument)?;
        // SAFETY: as above.
        let name = unsafe { borrowed(option.name) }.ok_or(Error::BadArgument)?;
        let registered = state.options.iter().find(|known| known.name == name);
        // Nothing is parsed for a prolog or an epilog, whose own variables have the options.
        let given = registered.and_then(|known| known.given.clone()).or_else(|| {
            let plain = variable(call.plugin, name);
            let names = [[SCRIPT_PREFIX, &plain].concat(), plain];
            let value = names.iter().find_map(|name| std::env::var_os(OsStr::from_bytes(name)));
            value.map(|value| Some(value.as_bytes().to_vec()))
        });
        let text = given.ok_or(Error::Generic)?.filter(|_| option.has_argument != 0);
        if let Some((argument, text)) = argument.zip(text) {
            *argument = lasting(&text);
        }
        Ok(())
    })
}

/// In which a client passes the option on.
fn variable(plugin: &Identity, option: &[u8]) -> Vec<u8> {
    let name = plugin.name.iter().chain(b"_").chain(option);
    let name = name.map(|&byte| if byte.is_ascii_alphanumeric() { byte } else { b'_' });
    OPTION_PREFIX.iter().copied().chain(name).collect()
}

fn quote(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(LONGEST_QUOTE)]).into_owned()
}

/// Hands plugins the options of the launch, each named `option:plugin`, and then those in the
/// job's variables, which it removes.
pub(crate) fn deliver(launched: &[(OsString, Option<OsString>)]) {
    let options = state().options.clone();
    let mut delivered = vec![false; options.len()];
    for (name, argument) in launched {
        let name = name.as_bytes();
        let is_named = |known: &Known| [&known.name[..], b":", &known.plugin.name].concat() == name;
        match options.iter().position(is_named) {
            Some(index) => {
                delivered[index] = options[index].plugin.version >= TAKES_OPTIONS_ONCE;
                give(index, &options[index], argument.as_deref().map(OsStr::as_bytes));
            }
            None => log(INFO, format!("spank: no plugin here has the option {}", quote(name))),
        }
    }
    for (index, option) in options.iter().enumerate().filter(|(index, _)| !delivered[*index]) {
        let name = variable(option.plugin, &option.name);
        let value =
            state().step.as_ref().and_then(|step| Some(step.environment.get(&name)?.to_vec()));
        value.iter().for_each(|value| give(index, option, Some(value)));
    }
    if let Some(step) = &mut state().step {
        step.environment.0.remove_where(|entry| carries_option(OsStr::from_bytes(entry)));
    }
}

fn give(index: usize, option: &Known, argument: Option<&[u8]>) {
    // No client sends either, and plugins that run as root do not expect them.
    let fit =
        argument.map_or(option.has_argument != NEEDS_ARGUMENT, |text| text.len() <= LONGEST_TEXT);
    let taken = |handler: Handler| {
        // SAFETY: the plugin has declared the function, and the argument lasts.
        unsafe { handler(option.value, argument.map_or(null_mut(), lasting).cast_const(), 1) == 0 }
    };
    if fit && option.handler.is_none_or(taken) {
        state().options[index].given = Some(argument.map(<[u8]>::to_vec));
    } else {
        let (name, argument) = (quote(&option.name), quote(argument.unwrap_or_default()));
        log(ERROR, format!("spank: failed to process option {name}={argument}"));
    }
}

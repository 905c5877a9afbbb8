//! What plugins log. The daemon writes it, so it follows the daemon's level and its log rotation.

use std::ffi::{c_char, c_int};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use slurmd_sys::descriptors;

use crate::strings::borrowed;

pub(crate) const ERROR: u8 = 2;
pub(crate) const INFO: u8 = 3;
pub(crate) const VERBOSE: u8 = 4;
pub(crate) const DEBUG2: u8 = 6;
/// A packet is a level and a text, which is cut to fit.
pub(crate) const LONGEST_LINE: usize = 16 << 10;

type Wording = Box<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

/// Apart from the control socket, since tasks hold it after they have become the user.
pub(crate) static SOCKET: OnceLock<OwnedFd> = OnceLock::new();
static WORDING: OnceLock<Wording> = OnceLock::new();

/// From now on errors also go to standard error, as the lines that `wording` makes of them.
pub fn show_errors(wording: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static) {
    let _ = WORDING.set(Box::new(wording));
}

/// As a plugin's `slurm_error` would.
pub fn log_error(text: &str) {
    log(ERROR, text);
}

pub(crate) fn log(level: u8, text: impl AsRef<[u8]>) {
    write(level, false, text.as_ref());
}

fn write(level: u8, plain: bool, text: &[u8]) {
    if let Some(wording) = WORDING.get().filter(|_| level <= ERROR) {
        let line = if plain { [text, b"\n"].concat() } else { wording(text) };
        // SAFETY: a null pointer means every stream. What the plugin has printed comes first.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        let _ = rustix::io::write(io::stderr(), &line);
    }
    if let Some(socket) = SOCKET.get() {
        let level = if plain { INFO } else { level };
        let packet = [&[level], &text[..text.len().min(LONGEST_LINE - 1)]].concat();
        let _ = descriptors::send(socket, &packet, None);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurmd_rs_log(level: c_int, plain: c_int, text: *const c_char) {
    // SAFETY: `variadic.c` has just formatted it.
    let text = unsafe { borrowed(text) }.unwrap_or_default();
    write(level.try_into().unwrap_or(u8::MAX), plain != 0, text);
}

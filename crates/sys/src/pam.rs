//! A PAM session. libpam is loaded when one is opened, so nothing else needs it.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{io, ptr};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

const LIBRARY: &str = "libpam.so.0";
const SUCCESS: c_int = 0;
const BUF_ERR: c_int = 5;
const CONV_ERR: c_int = 19;
const RHOST: c_int = 4;
const RUSER: c_int = 8;
const ESTABLISH_CRED: c_int = 2;
const DELETE_CRED: c_int = 4;
const ERROR_MSG: c_int = 3;
const TEXT_INFO: c_int = 4;

type Handle = *mut c_void;
type Call = unsafe extern "C" fn(Handle, c_int) -> c_int;

#[repr(C)]
struct Message {
    style: c_int,
    text: *const c_char,
}

#[repr(C)]
struct Answer {
    text: *mut c_char,
    code: c_int,
}

#[repr(C)]
struct Conversation {
    converse: unsafe extern "C" fn(c_int, *const *const Message, *mut *mut Answer, Handle) -> c_int,
    data: Handle,
}

struct Functions {
    start: unsafe extern "C" fn(*const c_char, *const c_char, &Conversation, &mut Handle) -> c_int,
    set_item: unsafe extern "C" fn(Handle, c_int, *const c_char) -> c_int,
    describe: unsafe extern "C" fn(Handle, c_int) -> *const c_char,
    set_credentials: Call,
    open: Call,
    close: Call,
    end: Call,
}

impl Functions {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of Linux-PAM's stable interface, and the library is never
        // unloaded, so the pointers stay good.
        unsafe {
            let library = Library::open(Some(LIBRARY), RTLD_NOW | RTLD_GLOBAL)?;
            let library = std::mem::ManuallyDrop::new(library);
            Ok(Self {
                start: *library.get(b"pam_start")?,
                set_item: *library.get(b"pam_set_item")?,
                describe: *library.get(b"pam_strerror")?,
                set_credentials: *library.get(b"pam_setcred")?,
                open: *library.get(b"pam_open_session")?,
                close: *library.get(b"pam_close_session")?,
                end: *library.get(b"pam_end")?,
            })
        }
    }
}

/// Modules act on the calling process, and may block or fork.
pub struct Session {
    pam: Functions,
    handle: Handle,
    last: c_int,
    has_credentials: bool,
}

impl Session {
    /// Establishes the user's credentials and opens a session, without authenticating anyone.
    pub fn open(service: &CStr, user: &OsStr, host: &str) -> io::Result<Self> {
        static SILENT: Silent = Silent(Conversation { converse, data: ptr::null_mut() });
        let (user, host) = (CString::new(user.as_bytes())?, CString::new(host)?);
        let pam = Functions::load().map_err(io::Error::other)?;
        let mut handle = ptr::null_mut();
        // SAFETY: libpam copies the strings, and the conversation is static.
        let started =
            unsafe { (pam.start)(service.as_ptr(), user.as_ptr(), &SILENT.0, &mut handle) };
        let mut session = Self { pam, handle, last: started, has_credentials: false };
        session.check("pam_start", started)?;
        for (item, value) in [(RUSER, &user), (RHOST, &host)] {
            // SAFETY: the handle is live, and both items are strings, which libpam copies.
            let code = unsafe { (session.pam.set_item)(handle, item, value.as_ptr()) };
            session.check("pam_set_item", code)?;
        }
        session.call("pam_setcred", session.pam.set_credentials, ESTABLISH_CRED)?;
        session.has_credentials = true;
        session.call("pam_open_session", session.pam.open, 0)?;
        Ok(session)
    }

    pub fn close(mut self) -> io::Result<()> {
        self.call("pam_close_session", self.pam.close, 0)
    }

    fn call(&mut self, name: &str, function: Call, flags: c_int) -> io::Result<()> {
        // SAFETY: the handle is live until `drop`.
        let code = unsafe { function(self.handle, flags) };
        self.check(name, code)
    }

    fn check(&mut self, name: &str, code: c_int) -> io::Result<()> {
        self.last = code;
        if code == SUCCESS {
            return Ok(());
        }
        // SAFETY: `pam_strerror` ignores the handle and always returns a static string.
        let cause = unsafe { CStr::from_ptr((self.pam.describe)(self.handle, code)) };
        Err(io::Error::other(format!("{name}: {}", cause.to_string_lossy())))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.has_credentials {
            // SAFETY: credentials are only established on a live handle.
            unsafe { (self.pam.set_credentials)(self.handle, DELETE_CRED) };
        }
        if !self.handle.is_null() {
            // SAFETY: this is the handle's last use.
            unsafe { (self.pam.end)(self.handle, self.last) };
        }
    }
}

struct Silent(Conversation);

// SAFETY: its only pointer is null.
unsafe impl Sync for Silent {}

/// Nobody is there to read a notice or to answer a prompt.
unsafe extern "C" fn converse(
    count: c_int,
    messages: *const *const Message,
    answers: *mut *mut Answer,
    _: Handle,
) -> c_int {
    let Ok(count @ 1..) = usize::try_from(count) else { return CONV_ERR };
    // SAFETY: libpam passes `count` messages, and frees the answers with the C library.
    unsafe {
        let messages = std::slice::from_raw_parts(messages, count);
        if answers.is_null()
            || messages.iter().any(|&one| !matches!((*one).style, ERROR_MSG | TEXT_INFO))
        {
            return CONV_ERR;
        }
        *answers = libc::calloc(count, size_of::<Answer>()).cast();
        if (*answers).is_null() { BUF_ERR } else { SUCCESS }
    }
}

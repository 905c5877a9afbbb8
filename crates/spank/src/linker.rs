//! The dynamic linker.

use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::Library;

use crate::strings::borrowed;

pub(crate) fn open(path: &Path, flags: c_int) -> Result<Library, String> {
    // SAFETY: the site has asked for this code to run, and this process is there for it.
    unsafe { Library::open(Some(path), flags) }.map_err(|cause| cause.to_string())
}

/// In `library` or one that it needs.
pub(crate) fn address(library: &Library, name: &str) -> Option<*mut c_void> {
    // SAFETY: any symbol has an address.
    Some(*unsafe { library.get::<*mut c_void>(name.as_bytes()) }.ok()?)
}

pub(crate) fn file_of(address: *mut c_void) -> Option<PathBuf> {
    // SAFETY: all zeros is a valid `Dl_info`, which stays so if no file holds the address.
    let name = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &raw mut found);
        borrowed(found.dli_fname)
    };
    name.map(|name| OsStr::from_bytes(name).into())
}

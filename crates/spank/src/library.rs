//! One plugin's file, loaded.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::fmt;
use std::ops::Range;
use std::path::Path;

use libloading::os::unix;

use crate::callback::{Callback, FAILURE_MODE};
use crate::options::Declared;
use crate::strings::borrowed;

/// The interface has only grown since the first of these. The last is the newest release whose
/// controller can still serve this node.
const ACCEPTED: Range<Version> = Version::release(22, 5)..Version::release(27, 12);
const ACCEPTED_TEXT: &str = "22.05 to 27.11";

pub(crate) type Function = unsafe extern "C" fn(*const c_void, c_int, *mut *mut c_char) -> c_int;

/// Of the Slurm that a plugin was built for, whose behaviour it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    pub major: u8,
    pub minor: u8,
    pub micro: u8,
}

impl Version {
    pub const fn release(major: u8, minor: u8) -> Self {
        Self { major, minor, micro: 0 }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}.{}", self.major, self.minor, self.micro)
    }
}

pub(crate) struct Identity {
    pub name: Vec<u8>,
    /// Without its folder.
    pub file: String,
    pub version: Version,
}

pub(crate) struct Library {
    pub identity: &'static Identity,
    handle: unix::Library,
}

#[derive(Clone, Copy)]
pub(crate) enum Binding {
    /// A plugin may name functions that only srun has, and call them only there.
    Lazy = libc::RTLD_LAZY as isize,
    Now = libc::RTLD_NOW as isize,
}

impl Library {
    /// The first of `paths` that loads. Failing that, what is wrong with the first that exists.
    pub fn find(paths: &[impl AsRef<OsStr>], binding: Binding) -> Result<Self, String> {
        let mut causes = Vec::new();
        for path in paths.iter().map(Path::new) {
            match Self::open(path, binding) {
                Ok(library) => return Ok(library),
                Err(cause) => causes.push((path.is_absolute() && path.exists(), cause)),
            }
        }
        let telling = causes.iter().find(|(exists, _)| *exists).or(causes.last());
        Err(telling.map(|(_, cause)| cause.clone()).unwrap_or_default())
    }

    fn open(path: &Path, binding: Binding) -> Result<Self, String> {
        // SAFETY: the site has asked for this code to run, and this process is there for it.
        let handle = unsafe { unix::Library::open(Some(path), binding as c_int) };
        let handle = handle.map_err(|cause| cause.to_string())?;
        let refusal = |cause: &str| format!("{}: {cause}", path.display());
        let need = |name| {
            address(&handle, name).ok_or_else(|| refusal(&format!("no Slurm plugin: no {name}")))
        };
        let (name, _, version) =
            (need("plugin_name")?, need("plugin_type")?, need("plugin_version")?);
        // SAFETY: `SPANK_PLUGIN` defines them as a string and an unsigned int.
        let (name, version) = unsafe { (borrowed(name.cast()), version.cast::<u32>().read()) };
        let [_, major, minor, micro] = version.to_be_bytes();
        let version = Version { major, minor, micro };
        if !ACCEPTED.contains(&version) {
            return Err(refusal(&format!(
                "built for Slurm {version}, but this node takes plugins built for {ACCEPTED_TEXT}"
            )));
        }
        if !Callback::known_symbols().any(|name| address(&handle, &name).is_some()) {
            return Err(refusal("it has no SPANK callback"));
        }
        share_own_libslurm(&handle);
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let identity = Identity { name: name.unwrap_or_default().to_vec(), file, version };
        Ok(Self { identity: Box::leak(Box::new(identity)), handle })
    }

    pub fn function(&self, callback: Callback) -> Option<Function> {
        // SAFETY: the header declares every callback with this type.
        Some(*unsafe { self.handle.get::<Function>(callback.symbol().as_bytes()) }.ok()?)
    }

    /// Calls `init` or `fini`, which any Slurm plugin may have.
    pub fn call_bare(&self, name: &str) -> c_int {
        // SAFETY: they take nothing. What `fini` returns is not used.
        unsafe {
            let function = self.handle.get::<unsafe extern "C" fn() -> c_int>(name.as_bytes());
            function.map_or(0, |function| function())
        }
    }

    pub fn failure_mode(&self) -> Option<c_int> {
        // SAFETY: the header declares it as an int.
        address(&self.handle, FAILURE_MODE).map(|mode| unsafe { mode.cast::<c_int>().read() })
    }

    pub fn option_table(&self) -> impl Iterator<Item = &Declared> {
        let table = address(&self.handle, "spank_options").map(<*mut c_void>::cast::<Declared>);
        // SAFETY: the table ends with an entry that has no name, and nothing after that is read.
        let entry = move |index| table.map(|table| unsafe { &*table.add(index) });
        (0..usize::MAX).map_while(entry).take_while(|option| !option.name.is_null())
    }
}

/// A plugin may bring libslurm with it, whose own plugins look for its symbols in the whole process.
fn share_own_libslurm(plugin: &unix::Library) {
    let Some(function) = address(plugin, "slurm_init") else { return };
    // SAFETY: all zeros is a valid `Dl_info`, whose file name lasts as long as the library.
    // `RTLD_NOLOAD` runs no code.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(function, &raw mut found) != 0 {
            libc::dlopen(found.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL);
        }
    }
}

fn address(handle: &unix::Library, name: &str) -> Option<*mut c_void> {
    // SAFETY: any symbol has an address.
    Some(*unsafe { handle.get::<*mut c_void>(name.as_bytes()) }.ok()?)
}

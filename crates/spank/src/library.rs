//! One plugin's file, loaded.

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::path::Path;

use libc::{RTLD_LAZY, RTLD_NOW};
use libloading::os::unix;
use slurmd_link::{Plugin, SiteSlurm};

use crate::callback::{Callback, FAILURE_MODE};
use crate::imports::Imports;
use crate::libslurm::Libslurm;
use crate::linker::{address, file_of, open};
use crate::options::Declared;
use crate::strings::borrowed;
use slurmd_installation::Version;

/// The interface has only grown since the first of these. The last is the newest release whose
/// controller can still serve this node.
const ACCEPTED: Range<Version> = Version::release(22, 5)..Version::release(27, 12);
const ACCEPTED_TEXT: &str = "22.05 to 27.11";

pub(crate) type Function = unsafe extern "C" fn(*const c_void, c_int, *mut *mut c_char) -> c_int;

pub(crate) struct Identity {
    pub name: Vec<u8>,
    /// Without its directory.
    pub file: String,
    pub version: Version,
}

pub(crate) struct Library {
    pub identity: &'static Identity,
    /// The symbols that it names and this node lacks. A call of one ends the process.
    pub lacks: Option<String>,
    handle: unix::Library,
}

impl Library {
    /// The first of its paths that loads. Failing that, what is wrong with the first that exists.
    /// `entering` is told what the process is about to do, in case that ends it.
    pub fn find(plugin: &Plugin, entering: impl Fn(String)) -> Result<Self, String> {
        let name = plugin.name().display();
        let mut causes = Vec::new();
        for path in plugin.paths.iter().map(Path::new) {
            entering(format!("{name} while loading"));
            let starting = || entering(format!("{name} while starting libslurm"));
            match Self::open(path, plugin.slurm.as_ref(), starting) {
                Ok(library) => return Ok(library),
                Err(cause) => causes.push((path.is_absolute() && path.exists(), cause)),
            }
        }
        let telling = causes.iter().find(|(exists, _)| *exists).or(causes.last());
        Err(telling.map(|(_, cause)| cause.clone()).unwrap_or_default())
    }

    fn open(path: &Path, site: Option<&SiteSlurm>, starting: impl Fn()) -> Result<Self, String> {
        let (handle, lacks) = link(path, site)?;
        let refusal = |cause: &str| format!("{}: {cause}", path.display());
        let need = |name| {
            address(&handle, name).ok_or_else(|| refusal(&format!("no Slurm plugin: no {name}")))
        };
        let (name, _, number) =
            (need("plugin_name")?, need("plugin_type")?, need("plugin_version")?);
        // SAFETY: `SPANK_PLUGIN` defines them as a string and an unsigned int.
        let (name, version) = unsafe { (borrowed(name.cast()), number.cast::<u32>().read()) };
        let version = Version::from_number(version);
        if !ACCEPTED.contains(&version) {
            return Err(refusal(&format!(
                "built for Slurm {version}, but this node takes plugins built for {ACCEPTED_TEXT}"
            )));
        }
        if !Callback::known_symbols().any(|name| address(&handle, &name).is_some()) {
            return Err(refusal("it has no SPANK callback"));
        }
        if let Some(libslurm) = Libslurm::seen_by(&handle)
            && let Some(imports) = file_of(number).and_then(|file| Imports::read(&file))
            && libslurm.serves(&imports)
        {
            libslurm.fits(version).map_err(|cause| refusal(&cause))?;
            libslurm.start(site, starting);
        }
        let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let identity = Identity { name: name.unwrap_or_default().to_vec(), file, version };
        Ok(Self { identity: Box::leak(Box::new(identity)), lacks, handle })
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

/// Loads the file, after the site's libslurm if it needs that. Also says what it still lacks.
fn link(path: &Path, site: Option<&SiteSlurm>) -> Result<(unix::Library, Option<String>), String> {
    let cause = match open(path, RTLD_NOW) {
        Ok(handle) => return Ok((handle, None)),
        Err(cause) => cause,
    };
    // Only the dynamic linker knows where it has found a bare name.
    let Some((file, _)) = cause.split_once(": undefined symbol: ") else { return Err(cause) };
    let Some(imports) = Imports::read(if path.is_absolute() { path } else { file.as_ref() }) else {
        return Ok((open(path, RTLD_LAZY)?, Some(cause)));
    };
    let absence = Libslurm::offer(&imports, site).err().map(|why| format!(" ({why})"));
    let absence = absence.unwrap_or_default();
    // It may name functions that only srun has, and call them only there.
    let handle = open(path, RTLD_LAZY).map_err(|cause| cause + &absence)?;
    let process = unix::Library::this();
    let is_lacking = |name: &&str| address(&handle, name).or(address(&process, name)).is_none();
    let names = Vec::from_iter(imports.names().filter(is_lacking)).join(", ");
    let lacks = (!names.is_empty()).then(|| format!("{file}: undefined symbol: {names}{absence}"));
    Ok((handle, lacks))
}

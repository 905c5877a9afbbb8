//! The site's own libslurm, for a plugin that calls it.
//!
//! Stock's daemons have one in their process, configured, so plugins seldom link or start it. Its
//! structures differ in each release, and only the plugin's own release will do.

use std::ffi::{c_char, c_long};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use libc::{RTLD_GLOBAL, RTLD_LAZY, RTLD_NOLOAD};
use libloading::os::unix::Library;
use slurmd_link::SiteSlurm;

use crate::imports::Imports;
use crate::linker::{address, file_of, open};
use crate::strings::lasting;
use slurmd_installation::Version;

/// Every libslurm has it, and this program does not.
const MARK: &str = "slurm_api_version";

pub(crate) struct Libslurm {
    file: PathBuf,
    handle: Library,
}

impl Libslurm {
    /// The one that this plugin's calls reach: the process's, or else one that it has brought.
    pub fn seen_by(plugin: &Library) -> Option<Self> {
        let file = file_of(address(&Library::this(), MARK).or(address(plugin, MARK))?)?;
        Some(Self { handle: open(&file, RTLD_LAZY | RTLD_NOLOAD).ok()?, file })
    }

    /// Makes it the process's, if the plugin has a use for it. A process has only one.
    pub fn offer(imports: &Imports, site: Option<&SiteSlurm>) -> Result<(), String> {
        let (process, version) = (Library::this(), imports.built_for);
        if address(&process, MARK).is_some() {
            return Ok(());
        }
        // Stock's daemons link the first, which exports more. Slurm's plugin directory is below the second.
        let public = PathBuf::from(format!("libslurm.so.{}", version.api()));
        let directories = site.iter().flat_map(|site| &site.directories).map(Path::new);
        let full = directories.clone().map(|directory| directory.join("libslurmfull.so"));
        let beside = directories.map(|directory| directory.join("..").join(&public));
        let mut found = full.chain(beside).chain([public.clone()]).filter_map(|path| {
            Self::seen_by(&open(&path, RTLD_LAZY).ok()?).filter(|found| found.fits(version).is_ok())
        });
        let found = found.next().ok_or_else(|| {
            let public = public.display();
            format!("for Slurm {version} there is no {public}, nor a libslurmfull.so in PluginDir")
        })?;
        if found.serves(imports) {
            found.share();
        }
        Ok(())
    }

    /// Whether it has anything that the plugin names and this program lacks.
    pub fn serves(&self, imports: &Imports) -> bool {
        let process = Library::this();
        imports.names().any(|name| {
            let symbol = address(&process, name).or(address(&self.handle, name));
            symbol.and_then(file_of).is_some_and(|file| file == self.file)
        })
    }

    pub fn fits(&self, version: Version) -> Result<(), String> {
        // SAFETY: every release declares it so.
        let api = unsafe {
            self.handle.get::<unsafe extern "C" fn() -> c_long>(MARK.as_bytes()).map(|get| get())
        };
        if api.is_ok_and(|api| api >> 16 == version.api()) {
            return Ok(());
        }
        Err(format!("built for Slurm {version}, but {} is of another release", self.file.display()))
    }

    /// For good. Slurm's own plugins, too, look for its symbols in the whole process.
    fn share(&self) {
        let _ = ManuallyDrop::new(open(&self.file, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL));
    }

    /// Has it read slurm.conf, once. If it cannot, it ends the process.
    pub fn start(&self, site: Option<&SiteSlurm>, starting: impl Fn()) {
        static STARTED: Once = Once::new();
        self.share();
        let Some(site) = site else { return };
        STARTED.call_once(|| {
            starting();
            // SAFETY: every release declares it so, and the path lasts.
            let _ = unsafe {
                let init = self.handle.get::<unsafe extern "C" fn(*const c_char)>(b"slurm_init");
                init.map(|init| init(lasting(site.path.as_bytes())))
            };
        });
    }
}

//! Where Slurm's files may lie, and in which order to look.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::{Object, Slurm};

/// Where the packages keep it, then SchedMD's default for a build from source.
const USUAL_CONFIGS: [&str; 2] = ["/etc/slurm/slurm.conf", "/usr/local/etc/slurm.conf"];
const SYSTEM: &str = "/usr";
const USUAL_PREFIXES: [&str; 2] = [SYSTEM, "/usr/local"];
/// Often on a server, so it is touched only by a node that has no other Slurm.
const LAST_PREFIX: &str = "/opt/slurm";

#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// slurmd's file, under each name that it has.
    pub programs: Vec<PathBuf>,
    pub config: Option<PathBuf>,
    /// `PluginDir`, if it is set.
    pub plugin_dir: Vec<PathBuf>,
}

pub(crate) struct Places {
    plugin_dir: Vec<PathBuf>,
    /// slurmd's, unless that is the system's.
    own: Vec<PathBuf>,
    prefixes: Vec<PathBuf>,
}

impl Places {
    pub fn new(hints: &Hints, resolve: impl Fn(&Path) -> Option<PathBuf>) -> Self {
        let own = unique(hints.programs.iter().filter_map(|it| prefix(it, &["sbin", "bin"], 1)));
        let config = hints.config.clone().unwrap_or(USUAL_CONFIGS[0].into());
        let configs = [resolve(&config), Some(config)].into_iter().flatten();
        let named = configs.filter_map(|config| prefix(&config, &["etc"], 2));
        let prefixes =
            unique(own.iter().cloned().chain(named).chain(USUAL_PREFIXES.map(Into::into)));
        Self { plugin_dir: hints.plugin_dir.clone(), own, prefixes }
    }

    /// The directories that may hold Slurm's plugins. Its commands know the one of an unusual `--libdir`.
    pub fn search(&self) -> impl Iterator<Item = PathBuf> {
        let prefixes = self.prefixes.iter().cloned().chain([LAST_PREFIX.into()]);
        self.plugin_dir.iter().cloned().chain(prefixes.flat_map(|prefix| {
            let command = Object::open(&prefix.join("bin/scontrol"));
            let linked = command.map(|mut it| it.run_path()).unwrap_or_default();
            linked.into_iter().chain(directories_under(&prefix))
        }))
    }

    pub fn configs(&self, slurm: Option<&Slurm>) -> Vec<PathBuf> {
        let compiled = slurm.and_then(|slurm| Some(slurm.config.as_ref()?.value.clone()));
        let built_for = slurm.and_then(|slurm| slurm.plugin_dir.as_ref());
        let is_own =
            built_for.is_some_and(|it| self.own.iter().any(|own| it.value.starts_with(own)));
        let under =
            |prefix: &PathBuf| ["etc", "etc/slurm"].map(|it| prefix.join(it).join("slurm.conf"));
        // A tree that was moved after its build has the wrong paths compiled in.
        let moved = slurm.filter(|slurm| built_for.is_none_or(|it| it.value != slurm.directory));
        let moved = moved.and_then(|slurm| prefix(&slurm.directory, &["lib", "lib64"], 1));
        let first = compiled.clone().filter(|_| is_own).into_iter();
        let known = first.chain(self.own.iter().flat_map(under)).chain(compiled);
        unique(known.chain(moved.iter().flat_map(under)).chain(USUAL_CONFIGS.map(Into::into)))
    }

    pub fn plugin_directories(&self, slurm: Option<&Slurm>) -> Vec<PathBuf> {
        let found = slurm.iter().map(|slurm| slurm.directory.clone());
        let compiled = slurm.and_then(|slurm| Some(slurm.plugin_dir.as_ref()?.value.clone()));
        // It may be mounted later.
        let last = slurm.is_none().then(|| LAST_PREFIX.into());
        let usual = self.prefixes.iter().chain(&last).flat_map(|prefix| directories_under(prefix));
        unique(found.chain(compiled).chain(usual))
    }
}

/// What is above the directory of one of these `names`, which is at most `levels` above `file`.
fn prefix(file: &Path, names: &[&str], levels: usize) -> Option<PathBuf> {
    let mut directories = file.ancestors().skip(1).take(levels);
    let prefix = directories
        .find(|directory| names.iter().any(|name| directory.ends_with(name)))?
        .parent()?;
    let is_system = prefix.parent().is_none() || prefix == Path::new(SYSTEM);
    (prefix.is_absolute() && !is_system).then(|| prefix.into())
}

fn directories_under(prefix: &Path) -> Vec<PathBuf> {
    let debian = (prefix == Path::new(SYSTEM)).then(multiarch_directory);
    let debian = debian.into_iter().flat_map(|lib| ["slurm-wlm", "slurm"].map(|it| lib.join(it)));
    debian.chain(["lib64/slurm", "lib/slurm"].map(|directory| prefix.join(directory))).collect()
}

pub(crate) fn multiarch_directory() -> PathBuf {
    let arch = if cfg!(target_arch = "powerpc64") { "powerpc64le" } else { std::env::consts::ARCH };
    format!("/usr/lib/{arch}-linux-gnu").into()
}

pub(crate) fn unique(paths: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    paths.filter(|path| seen.insert(path.clone())).collect()
}

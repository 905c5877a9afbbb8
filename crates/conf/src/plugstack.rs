//! Finds the SPANK plugins that plugstack.conf asks for. Its syntax is not slurm.conf's.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use slurmd_sys::glob::{glob, literal};

use crate::Config;
use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::reader::{Allowance, MAX_DEPTH, is_absent};

#[derive(Clone, Debug)]
pub struct SpankLine {
    pub required: bool,
    /// Where to look, in order. The last is as the line has it.
    pub paths: Vec<PathBuf>,
    pub arguments: Vec<String>,
    pub at: Location,
}

/// What plugstack.conf says.
#[derive(Clone, Debug, Default)]
pub struct PlugStack {
    pub lines: Vec<SpankLine>,
    /// The files and directories, present or not, that must change for the lines to change.
    pub sources: Vec<PathBuf>,
}

pub(crate) fn directories(plugin_dir: Option<String>) -> Vec<PathBuf> {
    let list = plugin_dir.unwrap_or_default();
    list.split(':').filter(|directory| !directory.is_empty()).map(Into::into).collect()
}

impl Config {
    pub fn sets_plugin_dir(&self) -> bool {
        !directories(self.settings.text("PluginDir")).is_empty()
    }

    /// Slurm's default `PluginDir` is set when it is built, so the caller has to find it.
    pub fn default_plugin_directories(&mut self, directories: &[PathBuf]) {
        if self.sets_plugin_dir() {
            return;
        }
        self.plugin_directories = directories.into();
        for line in &mut self.spank_lines {
            line.paths =
                line.paths.pop().map(|name| candidates(name, directories)).unwrap_or_default();
        }
    }

    /// Reads plugstack.conf again.
    pub fn plug_stack_now(&self) -> Result<PlugStack, Error> {
        read(&self.plug_stack_config, &self.plugin_directories, &mut Vec::new())
    }
}

fn candidates(name: PathBuf, directories: &[PathBuf]) -> Vec<PathBuf> {
    let within =
        directories.iter().filter(|_| name.is_relative()).map(|directory| directory.join(&name));
    within.chain([name.clone()]).collect()
}

/// A missing file has no lines.
pub(crate) fn read(
    path: &Path,
    directories: &[PathBuf],
    warnings: &mut Vec<Warning>,
) -> Result<PlugStack, Error> {
    let (found, allowance) = Default::default();
    let mut stack = Stack { directories, found, allowance, warnings };
    stack.read(path, 0)?;
    Ok(stack.found)
}

struct Stack<'a> {
    directories: &'a [PathBuf],
    found: PlugStack,
    allowance: Allowance,
    warnings: &'a mut Vec<Warning>,
}

impl Stack<'_> {
    fn read(&mut self, path: &Path, depth: usize) -> Result<(), Error> {
        let file = Location::whole(path);
        self.found.sources.push(path.into());
        let bytes = match self.allowance.read(path) {
            Ok(bytes) => bytes,
            Err(e) if e.kind() == ErrorKind::NotFound && is_absent(path) => return Ok(()),
            Err(e) if e.kind() == ErrorKind::IsADirectory => {
                self.warnings.push(file.warning("Slurm reads no plugins from a directory"));
                return Ok(());
            }
            Err(e) => return Err(file.read_error("cannot read", &e)),
        };
        let text = String::from_utf8_lossy(&bytes);
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let at = Location { line: Some(number), ..file.clone() };
            let code = line.split('#').next().unwrap_or_default();
            let mut words = code.split_whitespace();
            let Some(kind) = words.next() else { continue };
            // In another case, srun and sbatch do not load the plugin either.
            match (kind, words.next()) {
                (kind @ ("required" | "optional"), Some(file)) => {
                    self.found.lines.push(SpankLine {
                        required: kind == "required",
                        paths: candidates(file.into(), self.directories),
                        arguments: words.map(Into::into).collect(),
                        at,
                    })
                }
                ("include", Some(pattern)) => self.include(pattern, &at, depth + 1)?,
                _ => self.warnings.push(at.warning(format!(
                    "ignoring `{}`: expected required, optional or include in lower case, and a path",
                    excerpt(code.trim())
                ))),
            }
        }
        Ok(())
    }

    fn include(&mut self, pattern: &str, at: &Location, depth: usize) -> Result<(), Error> {
        let what = format!("include {}", excerpt(pattern));
        if depth > MAX_DEPTH {
            return Err(at.error(format!("{what}: nested more than {MAX_DEPTH} deep")));
        }
        // glob takes a plain name that it cannot examine for one that is not there.
        let plain = at.file.with_file_name("").join(pattern);
        if let Err(e) = crate::reader::touching(&plain, || plain.symlink_metadata())
            && !is_absent(&plain)
        {
            return Err(at.read_error(what, &e));
        }
        let pattern = literal(&at.file.with_file_name("")).join(pattern);
        // A file that comes to match changes one of the directories on the way to it.
        self.found.sources.extend(pattern.ancestors().skip(1).flat_map(glob).flatten());
        for path in glob(&pattern).map_err(|e| at.read_error(&what, &e))? {
            if !path.is_dir() {
                self.read(&path, depth)?;
            }
        }
        Ok(())
    }
}

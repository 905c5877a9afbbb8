//! The files that a `Prolog` or `Epilog` pattern stands for.

use std::ffi::OsStr;
use std::path::PathBuf;

/// In reverse alphabetical order, as Slurm's manual promises.
pub fn matches(pattern: &OsStr) -> Result<Vec<PathBuf>, String> {
    let text = pattern.to_string_lossy();
    if !text.starts_with('/') {
        return Err(format!("{text} is not an absolute path"));
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let found = glob::glob_with(&text, options).map_err(|error| format!("{text}: {error}"))?;
    let mut paths =
        found.collect::<Result<Vec<_>, _>>().map_err(|error| format!("{text}: {error}"))?;
    paths.sort_by(|left, right| right.as_os_str().cmp(left.as_os_str()));
    if paths.is_empty() { Err(format!("no file matches {text}")) } else { Ok(paths) }
}

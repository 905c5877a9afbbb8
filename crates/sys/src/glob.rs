//! The files that a pattern stands for, such as that of a `Prolog` or of plugstack.conf's `include`.

use std::ffi::{CStr, CString, OsStr};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A prolog's or epilog's files, in reverse alphabetical order, as Slurm's manual promises.
pub fn matches(pattern: &OsStr) -> Result<Vec<PathBuf>, String> {
    let text = pattern.to_string_lossy();
    if !text.starts_with('/') {
        return Err(format!("{text} is not an absolute path"));
    }
    match glob(Path::new(pattern)) {
        Ok(paths) if paths.is_empty() => Err(format!("no file matches {text}")),
        Ok(paths) => Ok(paths.into_iter().rev().collect()),
        Err(error) => Err(format!("no file matches {text}: {error}")),
    }
}

/// By the C library's rules, in alphabetical order. A missing directory has no files.
pub fn glob(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = CString::new(pattern.as_os_str().as_bytes())?;
    // SAFETY: all zeros is an empty `glob_t`.
    let mut found: libc::glob_t = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers outlive the call.
    let paths = match unsafe { libc::glob(pattern.as_ptr(), libc::GLOB_ERR, None, &raw mut found) }
    {
        0 => Ok((0..found.gl_pathc)
            // SAFETY: the list has `gl_pathc` strings, which are copied before it is freed.
            .map(|index| unsafe { CStr::from_ptr(*found.gl_pathv.add(index)) })
            .map(|path| OsStr::from_bytes(path.to_bytes()).into())
            .collect()),
        libc::GLOB_NOMATCH => Ok(Vec::new()),
        _ => match io::Error::last_os_error() {
            error if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            error => Err(error),
        },
    };
    // SAFETY: `glob` has filled it in, and nothing points into it any more.
    unsafe { libc::globfree(&raw mut found) };
    paths
}

/// The pattern that stands for just this path.
pub fn literal(path: &Path) -> PathBuf {
    let mut pattern = Vec::new();
    for byte in path.as_os_str().as_bytes() {
        pattern.extend(br"\*?[".contains(byte).then_some(b'\\'));
        pattern.push(*byte);
    }
    OsStr::from_bytes(&pattern).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_the_c_library_s() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["10-a", "20-b", "README", ".hidden", "*"] {
            std::fs::write(directory.path().join(name), "").unwrap();
        }
        let found = |pattern: &str| matches(directory.path().join(pattern).as_os_str());
        for (pattern, names) in [
            ("*", &["README", "20-b", "10-a", "*"][..]),
            ("[[:digit:]]*", &["20-b", "10-a"]),
            ("[^12*]*", &["README"]),
            ("1**", &["10-a"]),
            (r"\*", &["*"]),
        ] {
            let paths = names.iter().map(|name| directory.path().join(name)).collect();
            assert_eq!(found(pattern), Ok(paths), "{pattern}");
        }
        for pattern in ["x*", "missing", "missing/*"] {
            assert!(found(pattern).unwrap_err().starts_with("no file matches"), "{pattern}");
        }
    }

    #[test]
    fn a_literal_directory_is_no_pattern() {
        let directory = tempfile::tempdir().unwrap();
        let files = [r"[a]\*", "a*", "[a]*"].map(|name| directory.path().join(name).join("file"));
        for file in &files {
            std::fs::create_dir(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        for file in files {
            assert_eq!(glob(&literal(file.parent().unwrap()).join("f*")).unwrap(), [file]);
        }
    }
}

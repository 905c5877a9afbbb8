//! The files that a `Prolog` or `Epilog` pattern stands for.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// By the C library's rules, and in reverse alphabetical order, as Slurm's manual promises.
pub fn matches(pattern: &OsStr) -> Result<Vec<PathBuf>, String> {
    let text = pattern.to_string_lossy();
    if !text.starts_with('/') {
        return Err(format!("{text} is not an absolute path"));
    }
    let pattern = CString::new(pattern.as_bytes()).map_err(|error| format!("{text}: {error}"))?;
    // SAFETY: all zeros is an empty `glob_t`.
    let mut found: libc::glob_t = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers outlive the call.
    let paths = match unsafe { libc::glob(pattern.as_ptr(), libc::GLOB_ERR, None, &raw mut found) }
    {
        0 => Ok((0..found.gl_pathc)
            .rev()
            // SAFETY: the list has `gl_pathc` strings, which are copied before it is freed.
            .map(|index| unsafe { CStr::from_ptr(*found.gl_pathv.add(index)) })
            .map(|path| OsStr::from_bytes(path.to_bytes()).into())
            .collect()),
        libc::GLOB_NOMATCH => Err(format!("no file matches {text}")),
        _ => Err(format!("no file matches {text}: {}", std::io::Error::last_os_error())),
    };
    // SAFETY: `glob` has filled it in, and nothing points into it any more.
    unsafe { libc::globfree(&raw mut found) };
    paths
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
}

//! Replacing a file so that a reader sees the old one or the new one.

#![expect(clippy::disallowed_methods, reason = "for the spool and /run")]

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tempfile::TempPath;

/// Has `make` create `draft`, and renames that to `path`. A failure leaves no draft. The caller names
/// it, since random names would pile up where slurmd is killed.
pub fn replace<T>(
    path: &Path,
    draft: &Path,
    make: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let _ = fs::remove_file(draft);
    let draft = TempPath::try_from_path(draft)?;
    let made = make(&draft)?;
    draft.persist(path)?;
    Ok(made)
}

/// The file has exactly that mode, whatever the umask.
pub fn write(path: &Path, draft: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
    replace(path, draft, |draft| {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(mode))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_the_old_file_and_no_draft_stays() {
        let directory = tempfile::tempdir().unwrap();
        let [path, draft] = ["file", "draft"].map(|name| directory.path().join(name));
        fs::write(&draft, "of a killed slurmd").unwrap();
        write(&path, &draft, 0o755, b"old").unwrap();
        let full =
            |draft: &Path| fs::write(draft, "ne").and(Err::<(), _>(io::Error::other("full")));
        replace(&path, &draft, full).unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o755);
        assert!(!draft.exists());
    }
}

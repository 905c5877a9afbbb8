//! `<spool>/conf-cache`, where the controller's files are kept for slurmd and for client commands.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use slurmd_conf::PathPattern;
use slurmd_wire::{ConfigFile, ConfigFiles};

use crate::base::atomic;

/// Where client commands look when there is no slurm.conf.
const LINK: &str = "/run/slurm/conf";
pub const DIRECTORY_NAME: &str = "conf-cache";
const MAIN_FILE: &str = "slurm.conf";

/// In `directory`, or else wherever the link leads.
pub fn existing(directory: Option<PathBuf>) -> Option<PathBuf> {
    Some(directory.or_else(|| fs::read_link(LINK).ok())?.join(MAIN_FILE))
        .filter(|path| path.exists())
}

pub fn directory(files: &ConfigFiles, node: &str, hostname: &str) -> Result<PathBuf, String> {
    let spool = files.spool_dir.as_ref().ok_or("the controller named no SlurmdSpoolDir")?;
    Ok(PathPattern::new(spool.to_string()).expand(node, hostname).join(DIRECTORY_NAME))
}

/// Returns the path of slurm.conf.
pub fn fill(directory: &Path, files: &ConfigFiles) -> Result<PathBuf, String> {
    let spool = directory.parent().unwrap_or(directory);
    public_directory(spool).map_err(|cause| format!("cannot make {}: {cause}", spool.display()))?;
    let path = write(directory, files)?;
    if let Err(cause) = link(directory) {
        tracing::warn!("client commands will not find the configuration at {LINK}: {cause}");
    }
    Ok(path)
}

/// The same, without offering them to client commands.
pub fn write(directory: &Path, files: &ConfigFiles) -> Result<PathBuf, String> {
    write_all(directory, &files.files)
        .map_err(|cause| format!("cannot write to {}: {cause}", directory.display()))?;
    Ok(directory.join(MAIN_FILE))
}

fn write_all(directory: &Path, files: &[ConfigFile]) -> io::Result<()> {
    public_directory(directory)?;
    for file in files {
        let name = file.name.as_ref().map_or(Path::new(""), |name| name.as_path());
        if !matches!(name.components().collect::<Vec<_>>()[..], [Component::Normal(_)]) {
            return Err(io::Error::other(format!("{name:?} is no plain file name")));
        }
        let path = directory.join(name);
        if !file.exists {
            fs::remove_file(path).or_else(|cause| {
                if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) }
            })?;
            continue;
        }
        let draft = directory.join(format!(".draft.{}", std::process::id()));
        let mode = if file.executable { 0o755 } else { 0o644 };
        atomic::write(&path, &draft, mode, file.content.as_deref().unwrap_or_default())?;
    }
    Ok(())
}

fn public_directory(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    fs::set_permissions(directory, Permissions::from_mode(0o755))
}

fn link(directory: &Path) -> io::Result<()> {
    let draft = PathBuf::from(format!("{LINK}.{}", std::process::id()));
    public_directory(draft.parent().unwrap_or(&draft))?;
    atomic::replace(Path::new(LINK), &draft, |draft| {
        symlink(directory.components().as_path(), draft)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(name: &str, content: Option<&str>, executable: bool) -> ConfigFile {
        ConfigFile {
            exists: content.is_some(),
            executable,
            name: Some(name.into()),
            content: content.map(Into::into),
        }
    }

    #[test]
    fn files_come_and_go_as_the_controller_says() {
        let spool = tempfile::tempdir().unwrap();
        let directory = spool.path().join("conf-cache");
        write_all(&directory, &[file("gres.conf", Some("old"), false)]).unwrap();
        write_all(
            &directory,
            &[file("gres.conf", None, false), file("prolog", Some("#!/bin/sh"), true)],
        )
        .unwrap();
        let names: Vec<_> =
            fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(names, ["prolog"]);
        assert_eq!(
            fs::metadata(directory.join("prolog")).unwrap().permissions().mode() & 0o777,
            0o755
        );
    }

    #[test]
    fn no_name_leads_out_of_the_directory() {
        let spool = tempfile::tempdir().unwrap();
        let outside = spool.path().join("outside");
        for name in ["../outside", outside.to_str().unwrap(), "", ".."] {
            assert!(
                write_all(&spool.path().join("conf-cache"), &[file(name, Some("x"), false)])
                    .is_err(),
                "{name}"
            );
        }
        assert!(!outside.exists());
    }
}

//! Opening the files that a user named. A child does it, as that user, and hands the descriptors
//! back: root never touches the paths, and a dead file server hangs only something that can be killed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use nix::libc::{O_NOCTTY, O_TRUNC};
use serde::{Deserialize, Serialize};
use slurmd_cgroup::Member;
use slurmd_link::{OutputFiles, Stream};
use slurmd_sys::child::Child;
use slurmd_sys::error_text;

use crate::features::namespace;
use crate::process::{Duty, Parent, Place, start_helper};
use crate::step::Step;
use crate::task::become_owner;

/// Which files the child opens. It finds their names in its copy of the step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Opening {
    All,
    /// The first task's standard error, for a notice after what is there.
    ForNotice,
}

/// Tasks share an output file, but each reads its input from the start.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum FileKey {
    Input { task: u32 },
    Output(OsString),
}

struct Wanted<'a> {
    key: FileKey,
    stream: &'static str,
    path: &'a Path,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("Could not open {stream} file {path}: {cause}")]
    File { stream: &'static str, path: String, cause: String },
    #[error("cannot set up standard input and output: {0}")]
    System(#[from] io::Error),
}

impl Opening {
    fn wanted(self, step: &slurmd_link::Step) -> Vec<Wanted<'_>> {
        let (mut wanted, mut seen) = (Vec::new(), HashSet::new());
        for (index, task) in step.tasks.iter().enumerate().filter(|_| step.terminal.is_none()) {
            for (stream, route) in
                [("stdin", &task.stdin), ("stdout", &task.stdout), ("stderr", &task.stderr)]
            {
                let Stream::File(path) = route else { continue };
                let key = match stream {
                    "stdin" => FileKey::Input { task: task.id },
                    _ => FileKey::Output(path.clone()),
                };
                if (matches!(self, Self::All) || (index, stream) == (0, "stderr"))
                    && seen.insert(key.clone())
                {
                    wanted.push(Wanted { key, stream, path: path.as_ref() });
                }
            }
        }
        wanted
    }

    pub async fn open(self, step: &'static Step) -> Result<HashMap<FileKey, OwnedFd>, OpenError> {
        let (wanted, mut files) = (self.wanted(&step.spec), HashMap::new());
        if wanted.is_empty() {
            return Ok(files);
        }
        // It must not reach a denied device.
        let place = Place {
            cgroups: Some(Member::Step),
            in_private_mounts: namespace::holds_whole_step(step),
        };
        let mut opener = start_helper(step, (Duty::OpenFiles(self), place), &[]).await?;
        for Wanted { key, stream, path } in wanted {
            let cause = match opener.next::<Result<(), String>>().await {
                Some((Ok(()), Some(file))) => {
                    files.insert(key, file);
                    continue;
                }
                Some((Ok(()), None)) => error_text(&nix::errno::Errno::EMFILE.into()),
                Some((Err(cause), _)) => cause,
                None => "the process that opens it as the user failed".into(),
            };
            return Err(OpenError::File { stream, path: path.display().to_string(), cause });
        }
        opener.exit().await;
        Ok(files)
    }

    /// In the child.
    pub fn carry_out(self, child: &Child, step: &slurmd_link::Step, parent: Parent<'_>) {
        let output = match self {
            Self::All => step.output,
            Self::ForNotice => OutputFiles { append: true, ..OutputFiles::default() },
        };
        let open = |Wanted { stream, path, .. }| {
            let file = match stream {
                "stdin" => File::options().read(true).custom_flags(O_NOCTTY).open(path),
                _ => create(path, output),
            };
            file.map(|file| parent.give(&Ok::<_, String>(()), Some(file.as_fd())))
        };
        let opened = become_owner(child, step)
            .and_then(|()| self.wanted(step).into_iter().try_for_each(open));
        opened.unwrap_or_else(|cause| parent.report::<()>(Err(cause)));
    }
}

/// Writes always go to the end, so that tasks and nodes can share a file.
fn create(path: &Path, output: OutputFiles) -> io::Result<File> {
    let flags = O_NOCTTY | if output.append { 0 } else { O_TRUNC };
    let open = || File::options().append(true).create(true).custom_flags(flags).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(directory))
            if error.kind() == io::ErrorKind::NotFound && output.create_directories =>
        {
            let made = DirBuilder::new().recursive(true).mode(0o755).create(directory);
            // Another node may have made it meanwhile.
            open().map_err(|error| made.err().unwrap_or(error))
        }
        (opened, _) => opened,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_that_cannot_be_made_gives_its_own_cause() {
        let top = tempfile::tempdir().unwrap();
        let output = OutputFiles { append: false, create_directories: true, label_offset: None };
        create(&top.path().join("made/out"), output).unwrap();
        // Even root cannot make a directory where a dangling link is.
        std::os::unix::fs::symlink("absent", top.path().join("link")).unwrap();
        let path = top.path().join("link/out");
        assert_eq!(create(&path, output).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
    }
}

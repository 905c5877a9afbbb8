//! Opening the files that a user named. A child does it, as that user, and hands the descriptors
//! back: root never touches the paths, and a dead file server hangs only something that can be killed.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use nix::libc::{O_NOCTTY, O_TRUNC};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use slurmd_link::{OutputFiles, Step};
use slurmd_sys::child::Child;
use slurmd_sys::descriptors::{self, Watched};
use slurmd_sys::error_text;

use crate::children::Children;
use crate::task::{Surroundings, become_owner};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted<'a> {
    /// "stdin", or the output stream's name.
    pub stream: &'static str,
    pub path: &'a OsStr,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("Could not open {stream} file {path}: {}", error_text(cause))]
    File { stream: &'static str, path: String, cause: io::Error },
    #[error("cannot set up standard input and output: {0}")]
    System(#[from] io::Error),
}

pub async fn open_as_user(
    children: &Children,
    step: &Step,
    surroundings: &Surroundings,
    wanted: &[Wanted<'_>],
) -> Result<Vec<OwnedFd>, OpenError> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let pair = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    );
    let (ours, theirs) = pair.map_err(io::Error::from)?;
    let mut opener = children
        .spawn(|child| open_all(child, &theirs, step, surroundings, wanted).is_err().into())?;
    drop(theirs);
    let ours = Watched::new(ours)?;
    let mut files = Vec::new();
    for Wanted { stream, path } in wanted {
        let mut errno = [0; 4];
        let cause = match ours.read_with(|socket| descriptors::receive(socket, &mut errno)).await? {
            (_, Some(file)) => {
                files.push(file);
                continue;
            }
            (0, None) => io::Error::other("the process that opens it as the user failed"),
            (_, None) => io::Error::from_raw_os_error(i32::from_ne_bytes(errno)),
        };
        return Err(OpenError::File { stream, path: path.to_string_lossy().into_owned(), cause });
    }
    opener.exit().await;
    Ok(files)
}

fn open_all(
    child: &Child,
    socket: &OwnedFd,
    step: &Step,
    surroundings: &Surroundings,
    wanted: &[Wanted<'_>],
) -> io::Result<()> {
    surroundings.enter_to_open_files(child)?;
    child.take_streams([socket.as_fd(); 3])?;
    // A user may name /dev/stdout, which must not be the socket.
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    slurmd_sys::daemon::silence_streams()?;

    become_owner(child, step)?;
    for Wanted { stream, path } in wanted {
        let opened = match *stream {
            "stdin" => File::options().read(true).custom_flags(O_NOCTTY).open(path),
            _ => create(Path::new(path), step.output),
        };
        let errno = opened
            .as_ref()
            .err()
            .map_or(0, |error| error.raw_os_error().unwrap_or(nix::libc::EINVAL));
        descriptors::send(&socket, &errno.to_ne_bytes(), opened.as_ref().ok().map(AsFd::as_fd))?;
        opened?;
    }
    Ok(())
}

/// Writes always go to the end, so that tasks and nodes can share a file.
fn create(path: &Path, output: OutputFiles) -> io::Result<File> {
    let flags = O_NOCTTY | if output.append { 0 } else { O_TRUNC };
    let open = || File::options().append(true).create(true).custom_flags(flags).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder))
            if error.kind() == io::ErrorKind::NotFound && output.create_folders =>
        {
            let made = DirBuilder::new().recursive(true).mode(0o755).create(folder);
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
        let output = OutputFiles { append: false, create_folders: true, label_offset: None };
        create(&top.path().join("made/out"), output).unwrap();
        // Even root cannot make a directory where a dangling link is.
        std::os::unix::fs::symlink("absent", top.path().join("link")).unwrap();
        let path = top.path().join("link/out");
        assert_eq!(create(&path, output).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
    }
}

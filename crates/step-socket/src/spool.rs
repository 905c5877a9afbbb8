//! The sockets in the spool directory, whose listing is stock's table of steps.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use slurmd_wire::StepId;
use slurmd_wire::step_socket::{parse_socket_name, socket_name};
use tokio::net::UnixListener;

pub fn socket_path(spool: &Path, node: &str, step: StepId) -> PathBuf {
    spool.join(socket_name(node, step))
}

/// The steps of `node` that have a socket, live or left behind, in no order and without sluids.
pub fn list_steps(spool: &Path, node: &str) -> io::Result<Vec<StepId>> {
    let mut steps = Vec::new();
    for entry in fs::read_dir(spool)? {
        steps.extend(entry?.file_name().to_str().and_then(|name| parse_socket_name(node, name)));
    }
    Ok(steps)
}

/// Opens `socket` to every user, replacing one that an earlier run of the step left behind.
///
/// Callers take the process that does this for the stepd. A stock slurmd counts the step as
/// running until the listener is closed; the file is then the stepd's to remove.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    match fs::remove_file(socket) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, Permissions::from_mode(0o777))?;
    Ok(listener)
}

//! The file with the display's cookie. A child that is the user changes it, through xauth, which
//! knows how such files are locked. The cookie travels by pipe, never in an argument or the log.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slurmd_link::{X11, decode_value};
use slurmd_sys::child::Child;
use tokio::time::timeout;

use crate::process::{Duty, Parent, Place, start_helper};
use crate::step::Step;
use crate::task::{Environment, become_owner};

const XAUTH: &str = "/usr/bin/xauth";
const PATIENCE: Duration = Duration::from_secs(10);
/// Far below what a pipe holds, so that writing it cannot block.
const LONGEST_COOKIE: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Change {
    /// A line for xauth.
    command: String,
    is_removal: bool,
}

pub async fn add_cookie(step: &'static Step, x11: &X11, number: u16) -> io::Result<()> {
    let cookie = x11.cookie.0.to_str().unwrap_or_default();
    if !(1..=LONGEST_COOKIE).contains(&cookie.len())
        || !cookie.bytes().all(|digit| digit.is_ascii_hexdigit())
    {
        return Err(io::Error::other("the job's cookie is not a hexadecimal number"));
    }
    let command = format!("add {} MIT-MAGIC-COOKIE-1 {cookie}\n", display_name(number));
    as_user(step, x11, Change { command, is_removal: false }).await
}

pub async fn remove_cookie(step: &'static Step, x11: &X11, number: u16) -> io::Result<()> {
    let command = format!("remove {}\n", display_name(number));
    as_user(step, x11, Change { command, is_removal: true }).await
}

/// The name under which X clients look up a display on loopback.
fn display_name(number: u16) -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}/unix:{number}", host.as_bytes().escape_ascii())
}

async fn as_user(step: &'static Step, x11: &X11, change: Change) -> io::Result<()> {
    let (file, place) =
        (x11.authority.display(), Place { cgroups: None, in_private_mounts: x11.private });
    let change = async {
        let mut helper =
            start_helper(step, (Duty::of_feature(super::NAME, &change)?, place), &[]).await?;
        let cause = match (helper.next::<Result<(), String>>().await, helper.exit().await) {
            (Some((Err(cause), _)), _) => format!("{file} or {XAUTH}: {cause}"),
            (_, status) if status.is_success() => return Ok(()),
            (_, status) => format!("{XAUTH} on {file}: {status}"),
        };
        Err(io::Error::other(cause))
    };
    let late = |_| Err(io::Error::other(format!("{file} is locked, or its file system hangs")));
    timeout(PATIENCE, change).await.unwrap_or_else(late)
}

/// In the child.
pub fn change(
    step: &'static Step,
    child: &Child,
    change: &[u8],
    parent: Parent<'_>,
) -> io::Result<()> {
    let Change { command, is_removal } = decode_value(change).map_err(io::Error::other)?;
    let x11 = step.spec.x11.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
    child.keep_only(&[parent.0]);
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(command.as_bytes())?;
    // xauth repeats a line that it does not like.
    let null = io::stdout();
    child.set_streams([reader.as_fd(), null.as_fd(), null.as_fd()])?;
    become_owner(child, &step.spec)?;
    if x11.private && is_removal {
        let is_absent = |cause: &io::Error| cause.kind() == io::ErrorKind::NotFound;
        return fs::remove_file(&x11.authority)
            .or_else(|cause| if is_absent(&cause) { Ok(()) } else { Err(cause) });
    }
    // TmpFS is public, so the file must be new, unless an earlier slurmstepd made it.
    if x11.private && x11.display.is_none() {
        File::options().write(true).create_new(true).mode(0o600).open(&x11.authority)?;
    }
    let arguments = [
        "xauth".as_ref(),
        "-q".as_ref(),
        "-f".as_ref(),
        &*x11.authority,
        "source".as_ref(),
        "-".as_ref(),
    ];
    Err(child.exec(XAUTH.as_ref(), &arguments.map(Into::into), &Environment::of_step(step).0))
}

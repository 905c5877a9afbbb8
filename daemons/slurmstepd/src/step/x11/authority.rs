//! The file with the display's cookie. A child that is the user changes it, through xauth, which
//! knows how such files are locked. The cookie travels by pipe, never in an argument or the log.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use slurmd_link::X11;
use slurmd_sys::child::Child;
use slurmd_sys::{error_text, processes};
use tokio::time::timeout;

use crate::children::{SIGKILL, describe_status};
use crate::step::Step;
use crate::task::become_owner;

const XAUTH: &str = "/usr/bin/xauth";
const PATIENCE: Duration = Duration::from_secs(10);
/// Far below what a pipe holds, so that writing it cannot block.
const LONGEST_COOKIE: usize = 1024;
/// A child's exit code is this plus an errno, or else xauth's own.
const ERRNO_BASE: i32 = 100;

impl Step {
    pub(super) async fn add_cookie(&self, x11: &X11, number: u16) -> io::Result<()> {
        let cookie = x11.cookie.0.to_str().unwrap_or_default();
        if !(1..=LONGEST_COOKIE).contains(&cookie.len())
            || !cookie.bytes().all(|digit| digit.is_ascii_hexdigit())
        {
            return Err(io::Error::other("the job's cookie is not a hexadecimal number"));
        }
        let command = format!("add {} MIT-MAGIC-COOKIE-1 {cookie}\n", display_name(number));
        self.as_user(x11, &command, |child| {
            // TmpFS is public, so the file must be new, unless an earlier slurmstepd made it.
            if x11.private && x11.display.is_none() {
                File::options().write(true).create_new(true).mode(0o600).open(&x11.authority)?;
            }
            Err(xauth(child, &x11.authority))
        })
        .await
    }

    pub(super) async fn remove_cookie(&self, x11: &X11, number: u16) -> io::Result<()> {
        let command = format!("remove {}\n", display_name(number));
        let removed = self.as_user(x11, &command, |child| match x11.private {
            true => fs::remove_file(&x11.authority),
            false => Err(xauth(child, &x11.authority)),
        });
        removed.await.or_else(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(cause),
        })
    }

    async fn as_user(
        &self,
        x11: &X11,
        input: &str,
        work: impl FnOnce(&Child) -> io::Result<()>,
    ) -> io::Result<()> {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(input.as_bytes())?;
        drop(writer);
        // xauth repeats a line that it does not like.
        let null = File::options().write(true).open("/dev/null")?;
        let namespace = self.spec.namespace.as_ref().filter(|_| x11.private);
        let mut spawned = self.stepd.children.spawn(|child| {
            let attempt = || {
                child.take_streams([reader.as_fd(), null.as_fd(), null.as_fd()])?;
                namespace
                    .iter()
                    .try_for_each(|namespace| slurmd_namespace::join(child, namespace))?;
                become_owner(child, &self.spec)?;
                work(child)
            };
            let errno = |error: io::Error| error.raw_os_error().unwrap_or(nix::libc::EIO);
            attempt().map_or_else(|error| ERRNO_BASE + errno(error), |()| 0)
        })?;
        let file = x11.authority.display();
        let Ok(status) = timeout(PATIENCE, spawned.exit()).await else {
            let _ = processes::signal(spawned.pid, SIGKILL);
            return Err(io::Error::other(format!("{file} is locked, or its file system hangs")));
        };
        match (status >> 8).cast_signed() - ERRNO_BASE {
            _ if status == 0 => Ok(()),
            errno @ 1.. => {
                let cause = io::Error::from_raw_os_error(errno);
                Err(io::Error::new(
                    cause.kind(),
                    format!("{file} or {XAUTH}: {}", error_text(&cause)),
                ))
            }
            _ => Err(io::Error::other(format!("{XAUTH} on {file}: {}", describe_status(status)))),
        }
    }
}

/// The name under which X clients look up a display on loopback.
fn display_name(number: u16) -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}/unix:{number}", host.as_bytes().escape_ascii())
}

fn xauth(child: &Child, file: &OsStr) -> io::Error {
    let arguments =
        ["xauth".into(), "-q".into(), "-f".into(), file.into(), "source".into(), "-".into()];
    child.exec(XAUTH.as_ref(), &arguments, &[])
}

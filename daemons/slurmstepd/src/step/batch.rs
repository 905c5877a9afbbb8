//! What only a batch step has: its script on disk, and maybe the user's login environment.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use slurmd_launch::{LOGIN_COMMAND, parse_login_environment};
use slurmd_link::{User, Variable};
use slurmd_sys::descriptors::Watched;

use crate::children::Children;
use crate::task::Surroundings;

const SCRIPT: &str = "slurm_script";
const LONGEST_LOGIN_OUTPUT: usize = 4 << 20;

fn folder(spool_dir: &Path, job: u32) -> PathBuf {
    spool_dir.join(format!("job{job:05}"))
}

/// The folder stays root's, so the user can put nothing in it for root to trip over.
pub fn write_script(spool_dir: &Path, job: u32, user: &User, script: &[u8]) -> io::Result<PathBuf> {
    remove_script(spool_dir, job);
    let folder = folder(spool_dir, job);
    fs::create_dir_all(&folder)?;
    let opened = File::open(&folder)?;
    opened.set_permissions(Permissions::from_mode(0o750))?;
    fchown(&opened, None, Some(user.gid))?;
    let path = folder.join(SCRIPT);
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(&path)?;
    file.write_all(script)?;
    fchown(&file, Some(user.uid), None)?;
    Ok(path)
}

pub fn remove_script(spool_dir: &Path, job: u32) {
    let folder = folder(spool_dir, job);
    let _ = fs::remove_file(folder.join(SCRIPT));
    let _ = fs::remove_dir(folder);
}

/// Logs the user in and reads their variables. What the login scripts start is left for the caller to kill.
pub async fn login_environment(
    children: &Children,
    user: &User,
    surroundings: &Surroundings,
) -> io::Result<Vec<Variable>> {
    let (reader, writer) = io::pipe()?;
    let (reader, null) =
        (Watched::new(reader.into())?, File::options().read(true).write(true).open("/dev/null")?);
    let mut login = children.spawn(|child| {
        let _ = slurmd_sys::child::set_oom_score(0);
        if surroundings
            .enter_cgroups(None)
            .and_then(|()| child.take_streams([null.as_fd(), writer.as_fd(), null.as_fd()]))
            .is_ok()
        {
            let arguments = ["su", "-l", "-c", LOGIN_COMMAND, "--"]
                .map(Into::into)
                .into_iter()
                .chain([user.name.clone()]);
            child.exec(
                "/bin/su".as_ref(),
                &Vec::from_iter(arguments),
                &[("ENVIRONMENT".into(), "BATCH".into())],
            );
        }
        127
    })?;
    drop(writer);
    let mut output = Vec::new();
    while output.len() < LONGEST_LOGIN_OUTPUT {
        output.reserve(4096);
        let read = reader.read_with(|pipe| {
            Ok(rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut output))?)
        });
        // A daemon that the login started may keep the pipe open for ever.
        tokio::select! {
            biased;
            len = read => if len? == 0 { break },
            _ = login.exit() => {
                output.reserve(1 << 16);
                let _ = rustix::io::read(&reader, rustix::buffer::spare_capacity(&mut output));
                break;
            }
        }
    }
    let environment = parse_login_environment(&output)
        .ok_or_else(|| io::Error::other("the login shell failed"))?;
    Ok(environment.iter().map(|(name, value)| (name.into(), value.into())).collect())
}

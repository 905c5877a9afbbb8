//! The process that writes one broadcast file: slurmd's own program under another name, which
//! enters the job's namespace and becomes the user before it looks at a block.
//!
//! Its standard output is a socket to slurmd, which sends the user and then each block, after
//! their lengths. Each block is answered with an errno, and one that is not 0 with its cause.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, FileTimes, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown};
use std::time::{Duration, SystemTime};

use nix::libc::{EINVAL, EIO, O_NOCTTY};
use slurmd_sys::child::{Child, set_oom_score};
use slurmd_sys::error_text;
use slurmd_wire::{BroadcastFlags, FileBlock, Identity, Version, Wire};

use super::block::plain_data;

pub const NAME: &str = "slurmd-bcast";

struct Fault {
    errno: i32,
    cause: String,
}

fn invalid(cause: impl ToString) -> Fault {
    Fault { errno: EINVAL, cause: cause.to_string() }
}

fn cannot(what: &str) -> impl Fn(io::Error) -> Fault {
    move |error| Fault {
        errno: error.raw_os_error().unwrap_or(EIO),
        cause: format!("cannot {what}: {}", error_text(&error)),
    }
}

pub fn library_folder(executable: &OsStr) -> OsString {
    [executable, OsStr::new("_libs")].into_iter().collect()
}

pub fn run(child: &Child) -> i32 {
    let _ = (rustix::thread::set_name(c"slurmd-bcast"), set_oom_score(0));
    let taken = child.take_streams([io::stdout().as_fd(); 3]);
    let Ok(socket) = taken.and_then(|()| io::stdout().as_fd().try_clone_to_owned()) else {
        return 1;
    };
    let mut slurmd = File::from(socket);
    let Err(Fault { errno, cause }) = serve(child, &mut slurmd) else { return 0 };
    let _ = slurmd.write_all(&[&errno.to_be_bytes(), cause.as_bytes()].concat());
    1
}

fn serve(child: &Child, slurmd: &mut File) -> Result<(), Fault> {
    // A user may name /dev/stdout, which must not be the socket.
    slurmd_sys::daemon::silence_streams().map_err(cannot("close the standard streams"))?;
    let user: Identity = receive(slurmd)?;
    // slurmd hears of no failure until it has sent a whole block.
    let mut block: FileBlock = receive(slurmd)?;
    let mut arguments = std::env::args_os().skip(1);
    if let Some((base, job)) = arguments.next().zip(arguments.next()) {
        let job = job.to_string_lossy().parse().map_err(invalid)?;
        slurmd_namespace::join_job(child, &base, job)
            .map_err(|cause| Fault { errno: EIO, cause: cause.to_string() })?;
    }
    child.become_user(user.uid, user.gid, &user.gids).map_err(cannot("become the user"))?;
    // Set only now, since a change of user clears it.
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    let (mut file, mut length) = (create(&block)?, 0);
    let acknowledge =
        |slurmd: &mut File| slurmd.write_all(&[0; 4]).map_err(cannot("answer slurmd"));
    loop {
        let data = plain_data(&block, length).map_err(invalid)?;
        file.write_all(&data).map_err(cannot("write the file"))?;
        length += data.len() as u64;
        if block.flags.contains(BroadcastFlags::LAST_BLOCK) {
            break;
        }
        acknowledge(slurmd)?;
        block = receive(slurmd)?;
    }
    finish(file, &block, user.gid)?;
    acknowledge(slurmd)
}

fn receive<T: Wire>(slurmd: &mut File) -> Result<T, Fault> {
    let mut length = [0; 4];
    slurmd.read_exact(&mut length).map_err(cannot("hear slurmd"))?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    slurmd.read_exact(&mut bytes).map_err(cannot("hear slurmd"))?;
    T::from_bytes(Version::NEWEST, &bytes).map_err(invalid)
}

fn create(first: &FileBlock) -> Result<File, Fault> {
    let path = first.destination.clone().unwrap_or_default();
    let force = first.flags.contains(BroadcastFlags::FORCE);
    let mut options = File::options();
    options.write(true).create(true).truncate(true).create_new(!force);
    let file = options.mode(0o700).custom_flags(O_NOCTTY).open(path.as_path());
    let file = file.map_err(cannot("create the file"))?;
    if first.flags.contains(BroadcastFlags::EXECUTABLE) {
        make_folder(&library_folder(path.as_os_str()), force)
            .map_err(cannot("make the folder for its libraries"))?;
    }
    Ok(file)
}

fn make_folder(folder: &OsStr, force: bool) -> io::Result<()> {
    if force {
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(folder)?,
            removed => removed?,
        }
    }
    match DirBuilder::new().mode(0o700).create(folder) {
        // On a shared file system, another node has made it meanwhile.
        Err(error) if force && error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// The user may have overwritten another's file, whose attributes then stay.
fn finish(file: File, last: &FileBlock, gid: u32) -> Result<(), Fault> {
    let _ = file.set_permissions(Permissions::from_mode(u32::from(last.mode) & 0o777));
    let _ = fchown(&file, None, Some(gid));
    let time = |seconds: i64| {
        let span = Duration::from_secs(seconds.unsigned_abs());
        let epoch = SystemTime::UNIX_EPOCH;
        if seconds < 0 { epoch.checked_sub(span) } else { epoch.checked_add(span) }
    };
    if (last.accessed, last.modified) != (0, 0)
        && let Some((accessed, modified)) = time(last.accessed).zip(time(last.modified))
    {
        let _ = file.set_times(FileTimes::new().set_accessed(accessed).set_modified(modified));
    }
    // A file server tells of a full disk only now.
    nix::unistd::close(file).map_err(io::Error::from).map_err(cannot("close the file"))
}

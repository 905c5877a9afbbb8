//! The file that is being written. Dropped before it is finished, it is discarded.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, FileTimes, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use nix::unistd::{close, getegid};
use rustix::fs::{FlockOperation, flock};
use slurmd_sys::mounts::is_local;
use tempfile::NamedTempFile;

use crate::partial::{Partial, is_replaceable};
use crate::protocol::{Fault, Header, cannot};

/// A node cannot see sbcast die. After this long without a block, it may have.
pub(crate) const STALL: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub fn library_directory(executable: &OsStr) -> OsString {
    [executable, OsStr::new("_libs")].into_iter().collect()
}

pub(crate) struct Destination {
    file: File,
    written: u64,
    /// `None` for a device or a pipe, and once the file is whole.
    partial: Option<Partial>,
    /// The old file, if this is a draft that will take its place.
    replaces: Option<PathBuf>,
    /// Its own name, while a stalled transfer has it under a hidden one.
    hidden_from: Option<PathBuf>,
}

impl Destination {
    pub(crate) fn create(header: &Header) -> Result<Self, Fault> {
        Self::open(header).map_err(cannot("create the file"))
    }

    fn open(header: &Header) -> io::Result<Self> {
        if !header.force {
            outwait_stalled_transfer(header.path.as_ref());
        }
        let existed = fs::metadata(&header.path).is_ok();
        // Even a file that will be replaced is opened, since the user must be allowed to write it.
        let mut options = File::options();
        options.write(true).create(true).truncate(false).create_new(!header.force);
        let file = options.mode(0o700).custom_flags(O_NOCTTY).open(&header.path)?;
        let old = file.metadata()?;
        if !old.is_file() {
            return Ok(Self { file, written: 0, partial: None, replaces: None, hidden_from: None });
        }
        // A symbolic link stays, and leads to the new content.
        let path = fs::canonicalize(&header.path).unwrap_or_else(|_| header.path.clone().into());
        if existed {
            if let Some(draft) = Self::draft(&file, &old, &path, header.size)? {
                return Ok(draft);
            }
            file.set_len(0)?;
        }
        if is_local(&file) {
            let _ = flock(&file, FlockOperation::NonBlockingLockExclusive);
        }
        Self::regular(file, path, None)
    }

    fn regular(file: File, path: PathBuf, replaces: Option<PathBuf>) -> io::Result<Self> {
        let found = file.metadata()?;
        let (device, inode) = (found.dev(), found.ino());
        let partial = Some(Partial { path: path.into(), device, inode, least: 0, most: 0 });
        Ok(Self { file, written: 0, partial, replaces, hidden_from: None })
    }

    /// A file beside the old one, which thus survives an interruption. `None` where only
    /// overwriting can succeed.
    fn draft(file: &File, old: &Metadata, path: &Path, size: u64) -> io::Result<Option<Self>> {
        let Some(draft) = hidden_beside(file, old, path) else { return Ok(None) };
        let length = size.try_into().unwrap_or(nix::libc::off_t::MAX);
        let reserved = fallocate(&draft, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length);
        if let Err(full @ (Errno::ENOSPC | Errno::EDQUOT)) = reserved {
            drop(draft);
            let disk = nix::sys::statvfs::fstatvfs(file)?;
            let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
            let fits_alone = free + u128::from(old.len()) >= size.into();
            return if fits_alone { Ok(None) } else { Err(full.into()) };
        }
        let (draft, name) = draft.keep()?;
        Self::regular(draft, name, Some(path.into())).map(Some)
    }

    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    /// What an interruption leaves, while up to `coming` more bytes are written.
    pub(crate) fn partial(&self, coming: usize) -> Option<Partial> {
        let (least, most) = (self.written, self.written + coming as u64);
        self.partial.clone().map(|partial| Partial { least, most, ..partial })
    }

    /// Frees the name for a second try. Returns what an interruption now leaves, if it has moved.
    pub(crate) fn hide(&mut self) -> Option<Partial> {
        let partial = self.partial(0).filter(|_| self.replaces.is_none())?;
        let name = PathBuf::from(&partial.path);
        let found = fs::symlink_metadata(&name).ok().filter(|found| partial.is(found))?;
        let hidden = hidden_beside(&self.file, &found, &name)?;
        fs::rename(&name, &hidden).ok()?;
        self.partial.as_mut()?.path = hidden.keep().ok()?.1.into();
        self.hidden_from = Some(name);
        self.partial(0)
    }

    /// Takes the name back. If another file has it by now, only `force` replaces that, at the end.
    pub(crate) fn reveal(&mut self, force: bool) -> io::Result<()> {
        let Some((name, partial)) = self.hidden_from.take().zip(self.partial.as_mut()) else {
            return Ok(());
        };
        // Unlike a rename, this replaces nothing.
        match fs::hard_link(&partial.path, &name) {
            Ok(()) => fs::remove_file(std::mem::replace(&mut partial.path, name.into())),
            Err(error) if force && error.kind() == ErrorKind::AlreadyExists => {
                self.replaces = Some(name);
                Ok(())
            }
            failed => failed,
        }
    }

    pub(crate) fn append(&mut self, data: &[u8]) -> io::Result<()> {
        self.file.write_all(data).inspect_err(|_| self.discard_damaged())?;
        self.written += data.len() as u64;
        Ok(())
    }

    /// After a failed write the length is anything.
    fn discard_damaged(&mut self) {
        if let Some(partial) = self.partial.take() {
            let _ = Partial { least: 0, most: u64::MAX, ..partial }.discard();
        }
    }

    pub(crate) fn finish(mut self, header: &Header) -> Result<(), Fault> {
        // A file server tells of a full disk only when a descriptor is closed.
        let flushed = self.file.try_clone().and_then(|copy| Ok(close(copy)?));
        flushed.inspect_err(|_| self.discard_damaged()).map_err(cannot("close the file"))?;
        if header.has_libraries {
            make_directory(&library_directory(&header.path), header.force)
                .map_err(cannot("make the directory for its libraries"))?;
        }
        set_attributes(&self.file, header);
        if let Some((draft, old)) = self.partial.as_ref().zip(self.replaces.as_ref()) {
            match fs::rename(&draft.path, old) {
                // The old file is a mount point. The draft goes when this is dropped.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                    return copy(&draft.path, old, header).map_err(cannot("write the file"));
                }
                renamed => renamed.map_err(cannot("replace the old file"))?,
            }
        }
        self.partial = None;
        Ok(())
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Some(partial) = self.partial(0) {
            let _ = partial.discard();
        }
    }
}

/// A new, empty file. `None` where the two could not change places unnoticed. On a shared file
/// system each node would need room for its own, and would pull the file from under the others.
fn hidden_beside(file: &File, found: &Metadata, path: &Path) -> Option<NamedTempFile> {
    let directory = path.parent().filter(|_| is_local(file) && is_replaceable(found))?;
    tempfile::Builder::new().prefix(".sbcast-").tempfile_in(directory).ok()
}

/// A writer locks a partial file that is under its own name. If its sbcast has just died, it is
/// about to hide that file.
fn outwait_stalled_transfer(path: &Path) {
    let is_being_written = || {
        let open = || File::options().read(true).custom_flags(O_NOCTTY | O_NONBLOCK).open(path);
        let is_locked = |file| flock(file, FlockOperation::NonBlockingLockShared).is_err();
        path.is_file() && open().is_ok_and(|file| is_local(&file) && is_locked(file))
    };
    let start = Instant::now();
    while is_being_written() && start.elapsed() < 3 * STALL {
        std::thread::sleep(LOOK_AGAIN);
    }
}

fn copy(draft: &OsStr, old: &Path, header: &Header) -> io::Result<()> {
    fs::set_permissions(draft, Permissions::from_mode(0o600))?;
    let (mut draft, mut file) = (File::open(draft)?, File::create(old)?);
    io::copy(&mut draft, &mut file).inspect_err(|_| drop(file.set_len(0)))?;
    set_attributes(&file, header);
    Ok(())
}

fn make_directory(directory: &OsStr, force: bool) -> io::Result<()> {
    if force {
        match fs::remove_dir_all(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() == ErrorKind::NotADirectory => fs::remove_file(directory)?,
            removed => removed?,
        }
    }
    match DirBuilder::new().mode(0o700).create(directory) {
        // On a shared file system, another node has made it meanwhile.
        Err(error) if force && error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// The user may have overwritten another's file, whose attributes then stay.
fn set_attributes(file: &File, header: &Header) {
    let _ = file.set_permissions(Permissions::from_mode(u32::from(header.mode) & 0o777));
    let _ = fchown(file, None, Some(getegid().as_raw()));
    let time = |seconds: i64| {
        let span = Duration::from_secs(seconds.unsigned_abs());
        let epoch = SystemTime::UNIX_EPOCH;
        if seconds < 0 { epoch.checked_sub(span) } else { epoch.checked_add(span) }
    };
    let times = header.times.and_then(|(accessed, modified)| time(accessed).zip(time(modified)));
    if let Some((accessed, modified)) = times {
        let _ = file.set_times(FileTimes::new().set_accessed(accessed).set_modified(modified));
    }
}

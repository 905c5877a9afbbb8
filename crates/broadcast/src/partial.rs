//! A file that is not yet whole, and its removal.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

/// Enough to know it again. By the time that a transfer is given up, its user may have put another
/// file under the name, or other content in this one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partial {
    pub(crate) path: OsString,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    /// The bounds of its length, which differ while a block is being written.
    pub(crate) least: u64,
    pub(crate) most: u64,
}

/// Whether another file can take its place without anybody else noticing.
pub(crate) fn is_replaceable(file: &Metadata) -> bool {
    file.uid() == geteuid().as_raw() && file.nlink() == 1
}

impl Partial {
    pub(crate) fn is(&self, found: &Metadata) -> bool {
        (found.dev(), found.ino()) == (self.device, self.inode)
            && (self.least..=self.most).contains(&found.len())
    }

    /// Removes the file, or empties one that must or can only stay.
    pub(crate) fn discard(&self) -> io::Result<()> {
        let found = match fs::symlink_metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            found => found?,
        };
        if !self.is(&found) || is_replaceable(&found) && fs::remove_file(&self.path).is_ok() {
            return Ok(());
        }
        File::options()
            .write(true)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK)
            .open(&self.path)?
            .set_len(0)
    }
}

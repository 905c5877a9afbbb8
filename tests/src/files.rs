//! Files in the sandbox. Relative paths start at alice's home, where commands run too.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// A file's text, or nothing while it does not exist.
pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().exists()
}

/// Writes a file, and any directories above it.
#[track_caller]
pub fn write(path: &str, text: &str) {
    if let Some(directory) = Path::new(path).parent() {
        fs::create_dir_all(directory).expect("make a directory");
    }
    fs::write(path, text).expect("write a file");
}

#[track_caller]
pub fn append(path: &str, text: &str) {
    let mut file = File::options().append(true).open(path).expect("open a file");
    file.write_all(text.as_bytes()).expect("append to a file");
}

/// Writes an executable bash script, and returns its path.
#[track_caller]
pub fn script<'a>(path: &'a str, body: &str) -> &'a str {
    write(path, &format!("#!/bin/bash\n{body}\n"));
    fs::set_permissions(path, Permissions::from_mode(0o755)).expect("make a script executable");
    path
}

/// Flips a bit of a record, and returns its bytes.
#[track_caller]
pub fn damage(path: &str) -> Vec<u8> {
    let mut bytes = fs::read(path).expect("read a record");
    *bytes.last_mut().expect("a record with a body") ^= 0x10;
    fs::write(path, &bytes).expect("damage a record");
    bytes
}

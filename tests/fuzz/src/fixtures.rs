//! What parsers need that do their own reading: a runtime, a socket, a directory.

use std::io::Write;
use std::net::Shutdown;
use std::path::Path;
use std::{fs, os};

use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::runtime::{Builder, Runtime};

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_all().build().expect("a runtime");
    static DIRECTORY: TempDir =
        TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).expect("a temporary directory");
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.with(|runtime| runtime.block_on(future))
}

/// Runs `reader` on a socket whose peer has sent `bytes`, and will send no more.
pub fn with_socket<T>(bytes: &[u8], reader: impl AsyncFnOnce(UnixStream) -> T) -> T {
    let (mut peer, ours) = os::unix::net::UnixStream::pair().expect("a pair of sockets");
    peer.write_all(bytes).and_then(|()| peer.shutdown(Shutdown::Write)).expect("room to write");
    ours.set_nonblocking(true).expect("a socket");
    block_on(async { reader(UnixStream::from_std(ours).expect("a runtime")).await })
}

/// Runs `reader` on a directory that holds just these files.
pub fn with_files<T>(files: &[(&str, &[u8])], reader: impl FnOnce(&Path) -> T) -> T {
    DIRECTORY.with(|directory| {
        for (name, content) in files {
            let path = directory.path().join(name);
            fs::create_dir_all(path.with_file_name("")).expect("a directory");
            fs::write(path, content).expect("a file");
        }
        let outcome = reader(directory.path());
        for (name, _) in files {
            let _ = fs::remove_file(directory.path().join(name));
        }
        outcome
    })
}

/// Makes `text` harmless as a configuration file: it can name no file outside its own directory.
pub fn without_way_out(text: &[u8]) -> Vec<u8> {
    let lower = String::from_utf8_lossy(text).to_ascii_lowercase();
    // An escape can spell either word.
    let names_files = ["include", "plugstackconfig", "\\"].iter().any(|word| lower.contains(word));
    text.iter().map(|&byte| if names_files && byte == b'/' { b'_' } else { byte }).collect()
}

/// Cuts an input at each `separator`. Parts that it lacks are empty.
pub fn parts<const N: usize>(input: &[u8], separator: u8) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == separator);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

pub fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()]
}

/// Gives `root` five devices, from `dev/nvidia0`. They are only ever looked at.
pub fn add_devices(root: &Path) {
    if fs::create_dir(root.join("dev")).is_ok() {
        for (number, name) in ["null", "zero", "full", "random", "urandom"].iter().enumerate() {
            os::unix::fs::symlink(format!("/dev/{name}"), root.join(format!("dev/nvidia{number}")))
                .expect("a link");
        }
    }
}

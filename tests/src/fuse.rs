//! File systems that stop answering.
//!
//! They speak to the kernel themselves, since what counts is whether a request has been read: until
//! then SIGKILL ends the asker's wait, as on NFS, and afterwards nothing does.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

use crate::{root, skip};

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const STATFS: u32 = 17;
const RELEASE: u32 = 18;
const CREATE: u32 = 35;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;

const HEADER_LEN: usize = 40;
const BLOCK: u32 = 4096;

struct Request(Vec<u8>);

impl Request {
    fn bytes<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a whole request")
    }

    fn operation(&self) -> u32 {
        u32::from_ne_bytes(self.bytes(4))
    }

    /// The name that follows so many bytes of the body.
    fn name(&self, after: usize) -> String {
        String::from_utf8_lossy(&self.0[HEADER_LEN + after..]).trim_end_matches('\0').into()
    }
}

/// The kernel's structures here all have their 64-bit fields first.
fn pack(wide: &[u64], narrow: &[u32]) -> Vec<u8> {
    let wide = wide.iter().flat_map(|field| field.to_ne_bytes());
    wide.chain(narrow.iter().flat_map(|field| field.to_ne_bytes())).collect()
}

struct Device(File);

impl Device {
    fn mount(path: &str) -> Self {
        root(&format!("mkdir -p {path}; [ -e /dev/fuse ] || mknod /dev/fuse c 10 229"));
        let Ok(file) = File::options().read(true).write(true).open("/dev/fuse") else {
            skip("this machine has no FUSE");
        };
        let options =
            format!("fd={},rootmode=40755,user_id=0,group_id=0,allow_other", file.as_raw_fd());
        let options = std::ffi::CString::new(options).expect("no NUL");
        mount("test", path, "fuse", MountFlags::empty(), options.as_c_str()).expect("mount FUSE");
        let mut device = Self(file);
        // The first request is the greeting: answer it with protocol 7.22 and no options.
        let greeting = device.take().expect("the kernel's greeting");
        device.answer(&greeting, Ok(pack(&[], &[7, 22, 32 * BLOCK, 0, 0, BLOCK])));
        device
    }

    fn take(&mut self) -> io::Result<Request> {
        let mut buffer = [0; 4 * BLOCK as usize];
        self.0.read(&mut buffer).map(|length| Request(buffer[..length].into()))
    }

    fn answer(&mut self, request: &Request, answer: io::Result<Vec<u8>>) {
        let code = answer.as_ref().err().and_then(io::Error::raw_os_error).unwrap_or_default();
        let body = answer.unwrap_or_default();
        let length = u32::try_from(16 + body.len()).expect("a short answer");
        let header = pack(&[], &[length, (-code).cast_unsigned()]);
        // The asker may have gone.
        let _ = self.0.write(&[&header[..], &request.bytes::<8>(8), &body].concat());
    }
}

/// A file system that never answers. Dropping it frees the processes that asked.
pub struct DeafMount(Device);

impl DeafMount {
    pub fn new(path: &str) -> Self {
        Self(Device::mount(path))
    }

    /// From here on not even SIGKILL ends the asker's wait.
    pub fn take_request(&mut self) {
        self.0.take().expect("read a request");
    }
}

/// A file server's mount, which caches nothing. Its files can be read, made and appended to.
pub struct Share {
    is_hung: Arc<AtomicBool>,
    server: Thread,
}

impl Share {
    /// Shows the directory `exported` at `path` too.
    pub fn new(exported: &str, path: &str) -> Self {
        fs::create_dir_all(exported).expect("make a directory");
        let (mut device, mut files) = (Device::mount(path), Export(vec![exported.into()]));
        let is_hung = Arc::new(AtomicBool::new(false));
        let must_wait = Arc::clone(&is_hung);
        let server = thread::spawn(move || {
            loop {
                let _ = poll(&mut [PollFd::new(&device.0, PollFlags::IN)], None);
                if must_wait.load(Ordering::SeqCst) {
                    thread::park();
                } else if let Ok(request) = device.take()
                    && ![FORGET, BATCH_FORGET, INTERRUPT].contains(&request.operation())
                {
                    device.answer(&request, files.serve(&request));
                }
            }
        });
        Self { is_hung, server: server.thread().clone() }
    }

    pub fn hang(&self) {
        self.is_hung.store(true, Ordering::SeqCst);
    }

    pub fn recover(&self) {
        self.is_hung.store(false, Ordering::SeqCst);
        self.server.unpark();
    }
}

/// The paths that the kernel has asked for. It knows each by its place here, counted from 1.
struct Export(Vec<PathBuf>);

impl Export {
    fn serve(&mut self, request: &Request) -> io::Result<Vec<u8>> {
        let number = usize::try_from(u64::from_ne_bytes(request.bytes(16))).expect("our number");
        let path = self.0[number - 1].clone();
        // Writes bypass the page cache, so that each waits for the server. Programs need that cache.
        let opened = || {
            let writes = u32::from_ne_bytes(request.bytes(HEADER_LEN)) & 3 != 0;
            pack(&[0], &[writes.into(), 0])
        };
        match request.operation() {
            LOOKUP => self.entry(path.join(request.name(0))),
            GETATTR => Ok([pack(&[0], &[0, 0]), attributes(&path)?].concat()),
            OPEN => Ok(opened()),
            CREATE => {
                let new = path.join(request.name(16));
                File::options().create(true).append(true).open(&new)?;
                Ok([self.entry(new)?, opened()].concat())
            }
            READ => {
                let offset = u64::from_ne_bytes(request.bytes(HEADER_LEN + 8));
                let mut data = vec![0; u32::from_ne_bytes(request.bytes(HEADER_LEN + 16)) as usize];
                let length = File::open(path)?.read_at(&mut data, offset)?;
                data.truncate(length);
                Ok(data)
            }
            WRITE => {
                File::options()
                    .append(true)
                    .open(path)?
                    .write_all(&request.0[HEADER_LEN + 40..])?;
                Ok(pack(&[], &[u32::from_ne_bytes(request.bytes(HEADER_LEN + 16)), 0]))
            }
            STATFS => Ok(pack(&[1 << 18; 5], &[BLOCK, 255, BLOCK, 0, 0, 0, 0, 0, 0, 0])),
            RELEASE => Ok(Vec::new()),
            _ => Err(Errno::NOSYS.into()),
        }
    }

    fn entry(&mut self, path: PathBuf) -> io::Result<Vec<u8>> {
        let attributes = attributes(&path)?;
        let place = self.0.iter().position(|known| *known == path).unwrap_or(self.0.len());
        if place == self.0.len() {
            self.0.push(path);
        }
        Ok([pack(&[place as u64 + 1, 0, 0, 0], &[0, 0]), attributes].concat())
    }
}

fn attributes(path: &Path) -> io::Result<Vec<u8>> {
    let file = fs::metadata(path)?;
    let (time, nanos) = (file.mtime().cast_unsigned(), file.mtime_nsec().try_into().unwrap_or(0));
    Ok(pack(
        &[file.ino(), file.size(), file.blocks(), time, time, time],
        &[nanos, nanos, nanos, file.mode(), 1, file.uid(), file.gid(), 0, BLOCK, 0],
    ))
}

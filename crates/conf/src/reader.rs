//! Turns files into logical lines: comments, continuation, escapes and `Include`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::hash;
use crate::settings::Settings;

pub(crate) const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 10_000;
pub(crate) const MAX_BYTES: usize = 64 << 20;
const BOM: &[u8] = b"\xef\xbb\xbf";

/// Receives the lines of a file and of all that it includes, in order.
pub(crate) trait Sink {
    fn line(&mut self, text: &str, at: &Location, warnings: &mut Vec<Warning>)
    -> Result<(), Error>;

    /// For slurm.conf itself, whose `Include` may use a `ClusterName` from an earlier line.
    fn cluster_name(&self) -> Option<String> {
        None
    }
}

static IN_USE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// The file that a reading of the configuration has been waiting for longest, on any thread.
pub fn awaited_file() -> Option<PathBuf> {
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner).first().cloned()
}

pub(crate) fn touching<T>(path: &Path, call: impl FnOnce() -> T) -> T {
    let in_use = || IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    in_use().push(path.into());
    let result = call();
    let mut in_use = in_use();
    in_use.iter().rposition(|other| other == path).map(|place| in_use.remove(place));
    result
}

/// Reads files within one allowance, so that no tree of includes is endless.
#[derive(Default)]
pub(crate) struct Allowance {
    files: usize,
    bytes: usize,
}

impl Allowance {
    pub fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let left = MAX_BYTES.saturating_sub(self.bytes);
        touching(path, || File::open(path)?.take(left as u64 + 1).read_to_end(&mut bytes))?;
        self.files += 1;
        self.bytes += bytes.len();
        if self.files > MAX_FILES || self.bytes > MAX_BYTES {
            let mib = MAX_BYTES >> 20;
            let limit = format!("a configuration is limited to {mib} MiB in {MAX_FILES} files");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, limit));
        }
        Ok(bytes)
    }
}

pub(crate) struct Reader<'a> {
    /// The outermost file.
    path: &'a Path,
    /// Those of slurm.conf. While that is being read there are none.
    settings: &'a Settings,
    warnings: &'a mut Vec<Warning>,
    /// The files being read, outermost first, by their real paths.
    open: Vec<PathBuf>,
    allowance: Allowance,
    hash: u32,
}

impl<'a> Reader<'a> {
    pub fn new(path: &'a Path, settings: &'a Settings, warnings: &'a mut Vec<Warning>) -> Self {
        Self {
            path,
            settings,
            warnings,
            open: Vec::new(),
            allowance: Allowance::default(),
            hash: 0,
        }
    }

    /// Gives `sink` every line of the file. Returns the hash of all that was read.
    pub fn read(mut self, sink: &mut impl Sink) -> Result<u32, Error> {
        let fail = |e| Location::whole(self.path).read_error("cannot read", &e);
        let bytes = self.allowance.read(self.path).map_err(fail)?;
        self.read_bytes(&bytes, sink)
    }

    /// Like `read`, with the file's content in hand.
    pub fn read_bytes(mut self, bytes: &[u8], sink: &mut impl Sink) -> Result<u32, Error> {
        self.feed(bytes, self.path, sink)?;
        Ok(self.hash)
    }

    fn feed(&mut self, bytes: &[u8], path: &Path, sink: &mut impl Sink) -> Result<(), Error> {
        if bytes.trim_ascii().contains(&b'\r') && !bytes.trim_ascii().contains(&b'\n') {
            return Err(Location::whole(path).error("lines end in CR alone; use LF or CRLF"));
        }
        self.open.push(real_path(path));
        let file: Arc<Path> = path.into();
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n').zip(1..).peekable();
        while let Some(&(_, first)) = lines.peek() {
            let at = Location { file: file.clone(), line: Some(first) };
            let mut joined = Vec::new();
            for (raw, _) in lines.by_ref() {
                self.hash = hash::update(self.hash, raw);
                if raw.contains(&0) {
                    return Err(at.error("NUL byte: save the file as UTF-8 text, not UTF-16"));
                }
                // Not only on the first line: files are also joined with cat.
                if !append_code(raw.strip_prefix(BOM).unwrap_or(raw), &mut joined) {
                    break;
                }
            }
            let text = String::from_utf8_lossy(joined.trim_ascii());
            match include_target(&text) {
                Some(target) => self.include(target, &at, sink)?,
                None if text.is_empty() => {}
                None => sink.line(&text, &at, self.warnings)?,
            }
        }
        self.open.pop();
        Ok(())
    }

    fn include(&mut self, target: &str, at: &Location, sink: &mut impl Sink) -> Result<(), Error> {
        let fail = |why: &str| at.error(format!("Include {}: {why}", excerpt(target)));
        let mut name = match target.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
            Some(quoted) => quoted.to_owned(),
            None if target.contains(char::is_whitespace) => {
                return Err(fail("expected one file name"));
            }
            None => target.to_owned(),
        };
        if name.contains('*') && self.settings.has_word("DebugFlags", "GLOB_SILENCE") {
            return Ok(());
        }
        if name.contains('*') {
            return Err(fail("Slurm allows no wildcard here; name each file"));
        }
        if name.contains("%c") {
            let cluster = sink.cluster_name().or_else(|| self.settings.cluster_name());
            let cluster = cluster.ok_or_else(|| fail("%c comes before ClusterName"))?;
            name = name.replace("%c", &cluster);
        }

        // From 23.02 a name is relative to slurm.conf, and in 22.05 to the file that holds it.
        let mut path = self.path.with_file_name("").join(&name);
        let neighbour = at.file.with_file_name("").join(&name);
        if is_absent(&path) && !is_absent(&neighbour) {
            path = neighbour;
        }
        if path.is_dir() {
            let why = format!("Include {}: Slurm reads nothing from a directory", excerpt(target));
            self.warnings.push(at.warning(why));
            return Ok(());
        }
        if self.open.contains(&real_path(&path)) {
            return Err(fail("the file includes itself"));
        }
        if self.open.len() > MAX_DEPTH {
            return Err(fail(&format!("nested more than {MAX_DEPTH} deep")));
        }
        let bytes = self.allowance.read(&path).map_err(|e| {
            let what = format!("Include {}: cannot read {}", excerpt(target), path.display());
            at.read_error(what, &e)
        })?;
        self.feed(&bytes, &path, sink)
    }
}

/// Whether an optional file is known not to be there. A link that leads nowhere is there: its
/// target may be mounted later.
pub(crate) fn is_absent(path: &Path) -> bool {
    let absent = [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory];
    touching(path, || path.symlink_metadata()).is_err_and(|error| absent.contains(&error.kind()))
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Appends a physical line without its comment and escapes. Returns whether it is continued.
fn append_code(raw: &[u8], joined: &mut Vec<u8>) -> bool {
    let mut rest = raw;
    loop {
        rest = match rest {
            [] | [b'#', ..] => return false,
            [b'\\', after @ ..] if ends_line(after) => return true,
            [b'\\', byte, after @ ..] | [byte, after @ ..] => {
                joined.push(*byte);
                after
            }
        };
    }
}

/// Whether only space, or space and then a comment, is left.
fn ends_line(rest: &[u8]) -> bool {
    match rest.trim_ascii_start() {
        [] => true,
        [b'#', ..] => !rest.starts_with(b"#"),
        _ => false,
    }
}

fn include_target(line: &str) -> Option<&str> {
    let (word, target) = line.split_once(char::is_whitespace)?;
    word.eq_ignore_ascii_case("include").then(|| target.trim_start())
}

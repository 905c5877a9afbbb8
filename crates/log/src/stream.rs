//! The log file and standard error. Only a regular file on a local file system is written by the
//! caller, which spares a slurmstepd a thread.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use slurmd_sys::mounts;

use crate::queue::{self, MOMENT, Queue};

pub enum Stream {
    LocalFile(File),
    LocalStderr,
    Queued(Queue),
}

fn cannot_hang(path: &Path) -> bool {
    mounts::is_local_path(path) && fs::metadata(path).map_or(true, |found| found.is_file())
}

impl Stream {
    pub fn stderr() -> Self {
        match fs::read_link("/proc/self/fd/2") {
            Ok(path) if cannot_hang(&path) => Self::LocalStderr,
            _ => Self::Queued(Queue::new(None)),
        }
    }

    /// Puts `path` in the place of `current`, which stays if that is refused.
    pub fn open(current: &mut Option<Self>, path: &Path) -> io::Result<()> {
        if cannot_hang(path)
            && let Ok(file) = queue::open(path)
        {
            *current = Some(Self::LocalFile(file));
            return Ok(());
        }
        let reopen = |queue: &Queue| {
            queue.reopen();
            queue.wait(MOMENT);
            queue.take_open_error().map_or(Ok(()), Err)
        };
        let same = current.as_ref().and_then(Self::queue).filter(|it| it.path() == Some(path));
        if let Some(queue) = same {
            return reopen(queue);
        }
        let queue = Queue::new(Some(path.into()));
        let opened = reopen(&queue);
        if opened.is_ok() || current.is_none() {
            *current = Some(Self::Queued(queue));
        }
        opened
    }

    pub fn write(&self, lead: &str, text: &str) {
        let line = format!("{lead}{text}\n");
        match self {
            Self::LocalFile(file) => drop((&*file).write_all(line.as_bytes())),
            Self::LocalStderr => drop(io::stderr().write_all(line.as_bytes())),
            Self::Queued(queue) => queue.push(lead, line),
        }
    }

    pub fn queue(&self) -> Option<&Queue> {
        if let Self::Queued(queue) = self { Some(queue) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_old_file_stays_in_use_if_the_new_one_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let (old, mut stream) = (directory.path().join("old"), None);
        Stream::open(&mut stream, &old).unwrap();
        let refusal = Stream::open(&mut stream, &directory.path().join("absent/new")).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::NotFound);
        let stream = stream.unwrap();
        stream.write("a ", "line");
        stream.queue().inspect(|queue| queue.wait(std::time::Duration::from_secs(60)));
        assert_eq!(fs::read_to_string(old).unwrap(), "a line\n");
    }
}

//! Lines that wait for an output that can hang, and the one thread that writes them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use slurmd_sys::threads::{self, Descriptors};

const MOST_BYTES: usize = 1 << 20;
/// An output that has taken nothing for this long is stalled.
const STALL: Duration = Duration::from_secs(2);
/// What a file gets to open, so that a refusal is known at once, or to take its last lines.
pub const MOMENT: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Its thread ends when this has been dropped and the lines have been written.
pub struct Queue(Arc<Shared>);

struct Shared {
    /// `None` for standard error.
    path: Option<PathBuf>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<String>,
    bytes: usize,
    /// How many came after `lines` and found no room, and how the last of them began.
    dropped: Option<(u64, String)>,
    must_open: bool,
    /// When the output last took something, or was given something after a rest.
    busy_since: Option<Instant>,
    is_failing: bool,
    open_error: Option<io::Error>,
    has_thread: bool,
    is_closed: bool,
}

pub fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

impl Queue {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self(Arc::new(Shared { path, state: Mutex::default(), changed: Condvar::new() }))
    }

    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    pub fn reopen(&self) {
        self.give(|state| state.must_open = true);
    }

    /// `lead` is what every line starts with, such as the time.
    pub fn push(&self, lead: &str, line: String) {
        self.give(|state| {
            if state.dropped.is_some() || state.bytes + line.len() > MOST_BYTES {
                let before = state.dropped.as_ref().map_or(0, |(count, _)| *count);
                state.dropped = Some((before + 1, lead.into()));
            } else {
                state.bytes += line.len();
                state.lines.push_back(line);
            }
        });
    }

    fn give(&self, work: impl FnOnce(&mut State)) {
        let mut state = self.0.state();
        work(&mut state);
        state.busy_since.get_or_insert_with(Instant::now);
        drop(state);
        self.0.changed.notify_all();
        self.start_thread();
    }

    /// On a node with no pid to spare, the lines wait for the next try.
    fn start_thread(&self) {
        if std::mem::replace(&mut self.0.state().has_thread, true) {
            return;
        }
        // Even closing a file on a hung mount can hang, so no forked child may inherit this one.
        let descriptors = self.path().map_or(Descriptors::Shared, |_| Descriptors::Own);
        let shared = Arc::clone(&self.0);
        if threads::start("log", descriptors, move || shared.write_lines()).is_err() {
            self.0.state().has_thread = false;
        }
    }

    /// Until all is written. An output that is stalled or failing is not waited for.
    pub fn wait(&self, patience: Duration) {
        if self.0.state().busy_since.is_some() {
            self.start_thread();
        }
        let is_working = |state: &mut State| {
            state.has_thread && !state.is_failing && state.busy_for().is_some_and(|it| it < STALL)
        };
        drop(self.0.changed.wait_timeout_while(self.0.state(), patience, is_working));
    }

    pub fn is_stalled(&self) -> bool {
        self.0.state().busy_for().is_some_and(|time| time >= STALL)
    }

    /// The thread cannot log this itself, since it has none of the process's descriptors.
    pub fn take_open_error(&self) -> Option<io::Error> {
        self.0.state().open_error.take()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.wait(MOMENT);
        self.0.state().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl State {
    fn busy_for(&self) -> Option<Duration> {
        self.busy_since.map(|since| since.elapsed())
    }

    fn next_line(&mut self) -> Option<String> {
        let line = self.lines.pop_front().inspect(|line| self.bytes -= line.len());
        line.or_else(|| {
            let (count, lead) = self.dropped.take()?;
            Some(format!("{lead}error: {count} lines were dropped while the log took nothing\n"))
        })
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_lines(&self) {
        let (mut file, mut line) = (None, None);
        let mut state = self.state();
        loop {
            line = line.or_else(|| state.next_line());
            let must_open = std::mem::take(&mut state.must_open);
            if line.is_none() && !must_open {
                state.busy_since = None;
                self.changed.notify_all();
                if state.is_closed {
                    return drop(state);
                }
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            drop(state);
            let is_taken = self.write(&mut file, must_open, line.as_deref().unwrap_or_default());
            state = self.state();
            state.is_failing = !is_taken;
            if is_taken {
                (line, state.busy_since) = (None, Some(Instant::now()));
            } else if state.is_closed {
                return drop(state);
            } else {
                self.changed.notify_all();
                let rests = |state: &mut State| !state.must_open && !state.is_closed;
                let rested = self.changed.wait_timeout_while(state, RETRY_PAUSE, rests);
                state = rested.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }

    /// False if the line has to be tried again.
    fn write(&self, file: &mut Option<File>, must_open: bool, line: &str) -> bool {
        let Some(path) = &self.path else {
            // A standard error that fails never comes back.
            let _ = io::stderr().write_all(line.as_bytes());
            return true;
        };
        if must_open || file.is_none() {
            match open(path) {
                Ok(opened) => *file = Some(opened),
                Err(cause) if must_open => self.state().open_error = Some(cause),
                Err(_) => {}
            }
        }
        // A stale handle needs a new open.
        file.take_if(|file| file.write_all(line.as_bytes()).is_err());
        file.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader};

    use nix::sys::stat::Mode;

    use super::*;

    const AMPLE: Duration = Duration::from_secs(60);

    fn until(condition: impl Fn() -> bool) {
        let start = Instant::now();
        while !condition() {
            assert!(start.elapsed() < AMPLE);
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// A named pipe without a reader hangs whoever opens it.
    #[test]
    fn a_hung_file_gets_the_first_lines_in_order_and_a_count_of_the_rest() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let queue = Queue::new(Some(path.clone()));
        (0..3000).for_each(|number| queue.push("> ", format!("{number:1023}\n")));
        until(|| queue.is_stalled());
        queue.wait(Duration::MAX);

        let mut lines = BufReader::new(File::open(path).unwrap()).lines().map(Result::unwrap);
        let mut count = 0;
        let notice = lines.find(|line| {
            let is_next = line.trim().parse() == Ok(count);
            count += usize::from(is_next);
            !is_next
        });
        assert!((1024..=1025).contains(&count), "{count}");
        let expected = format!("> error: {} lines were dropped while", 3000 - count);
        assert!(notice.as_ref().unwrap().starts_with(&expected), "{notice:?}");
        queue.push("> ", "later\n".into());
        assert_eq!(lines.next().unwrap(), "later");
        until(|| !queue.is_stalled());
        drop(queue);
        assert_eq!(lines.next(), None);
    }

    #[test]
    fn a_file_that_cannot_be_opened_is_tried_again() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("late/log");
        let queue = Queue::new(Some(path.clone()));
        queue.reopen();
        queue.push("", "early\n".into());
        until(|| queue.take_open_error().is_some());
        fs::create_dir(path.parent().unwrap()).unwrap();
        until(|| fs::read(&path).is_ok_and(|text| text == b"early\n"));
    }
}

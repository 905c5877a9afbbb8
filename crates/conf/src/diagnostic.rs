//! Places in files, and what is said about them.

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<Path>,
    /// Counts from 1; the first line of a continued one. `None` means the file as a whole.
    pub line: Option<usize>,
}

impl Location {
    pub(crate) fn whole(file: &Path) -> Self {
        Self { file: file.into(), line: None }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error { location: self.clone(), message: message.into(), unreadable: false }
    }

    /// For a file that could not be read. One that is over the limit has been.
    pub(crate) fn read_error(&self, what: impl fmt::Display, cause: &io::Error) -> Error {
        let unreadable = cause.kind() != io::ErrorKind::FileTooLarge;
        Error { unreadable, ..self.error(format!("{what}: {cause}")) }
    }

    pub(crate) fn warning(&self, message: impl Into<String>) -> Warning {
        Warning { location: self.clone(), message: message.into() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file.display()),
            None => self.file.display().fmt(f),
        }
    }
}

/// A value and the place where it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located<T> {
    pub value: T,
    pub location: Location,
}

/// Why a configuration cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct Error {
    pub location: Location,
    pub message: String,
    unreadable: bool,
}

impl Error {
    /// Whether a file could not be opened or read, so that a later try may succeed.
    pub fn is_unreadable(&self) -> bool {
        self.unreadable
    }

    /// For a fault that is passed over, with what comes of that.
    pub(crate) fn into_warning(self, outcome: &str) -> Warning {
        self.location.warning(format!("{}; {outcome}", self.message))
    }
}

/// Something that was ignored or repaired.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub location: Location,
    pub message: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.message)
    }
}

/// Text that is safe to put in a log line: short, with invisible characters spelled out.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 80;
    let mut shown = String::new();
    for c in text.chars().take(LONGEST) {
        match c {
            ' '..='~' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    if text.chars().nth(LONGEST).is_some() {
        shown.push_str("...");
    }
    shown
}

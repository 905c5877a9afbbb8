use std::io;

/// A sentence that names the action, its object and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

pub(crate) trait Context<T> {
    /// `action` completes "cannot ...".
    fn context<S: AsRef<str>>(self, action: impl FnOnce() -> S) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context<S: AsRef<str>>(self, action: impl FnOnce() -> S) -> Result<T, Error> {
        self.map_err(|cause| {
            Error(format!(
                "cannot {}: {}",
                action().as_ref(),
                slurmd_sys::error_text(&cause.into())
            ))
        })
    }
}

//! Why slurmd, or one launch, cannot go on.

use std::fmt::Display;

use slurmd_link::RecordError;
use slurmd_wire::ReturnCode;

/// Why slurmd cannot start, or cannot take a new configuration, in words for the administrator.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Fatal {
    pub text: String,
    /// Something is missing or does not answer, so another try may succeed with nothing edited.
    pub may_pass: bool,
}

impl Fatal {
    pub fn new(text: impl ToString) -> Self {
        Self { text: text.to_string(), may_pass: false }
    }

    pub fn passing(text: impl ToString) -> Self {
        Self { text: text.to_string(), may_pass: true }
    }
}

impl From<slurmd_conf::Error> for Fatal {
    fn from(error: slurmd_conf::Error) -> Self {
        Self { text: error.to_string(), may_pass: error.is_unreadable() }
    }
}

pub trait OrFatal<T> {
    fn or_fatal(self, context: impl Display) -> Result<T, Fatal>;
}

impl<T, E: Display> OrFatal<T> for Result<T, E> {
    fn or_fatal(self, context: impl Display) -> Result<T, Fatal> {
        self.map_err(|cause| Fatal::new(format!("{context}: {cause}")))
    }
}

/// Why a launch started nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct LaunchFailure {
    pub code: ReturnCode,
    pub cause: String,
}

impl LaunchFailure {
    pub const SHORTAGES: [i32; 4] = {
        use nix::libc::{EAGAIN, EMFILE, ENFILE, ENOMEM};
        [EMFILE, ENFILE, EAGAIN, ENOMEM]
    };

    pub fn new(code: ReturnCode, cause: impl ToString) -> Self {
        Self { code, cause: cause.to_string() }
    }

    /// Whether the node lacks descriptors, processes or memory, which says nothing about the work.
    pub fn is_shortage(&self) -> bool {
        Self::SHORTAGES.contains(&self.code.0)
    }
}

impl From<RecordError> for LaunchFailure {
    fn from(cause: RecordError) -> Self {
        Self::new(cause.os_error().map_or(ReturnCode::ERROR, ReturnCode), cause)
    }
}

impl From<slurmd_launch::LaunchError> for LaunchFailure {
    fn from(error: slurmd_launch::LaunchError) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<slurmd_placement::BindingError> for LaunchFailure {
    fn from(error: slurmd_placement::BindingError) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<slurmd_auth::CredentialError> for LaunchFailure {
    fn from(error: slurmd_auth::CredentialError) -> Self {
        Self::new(error.return_code(), error)
    }
}

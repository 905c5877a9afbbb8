use std::io;
use std::time::Duration;

use slurmd_wire::step_socket::FormatError;

/// Why a conversation on a step socket ended. The connection is of no further use.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The socket is missing, or left behind by a stepd that died.
    #[error("no slurmstepd listens on the step socket")]
    NoStepd,
    /// From 25.11 this is also how a stock stepd refuses a request.
    #[error("the peer closed the step socket too early")]
    Closed,
    #[error("the peer on the step socket took longer than {0:?}")]
    TimedOut(Duration),
    #[error("an earlier call on this step socket did not finish")]
    OutOfStep,
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("step socket: {0}")]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

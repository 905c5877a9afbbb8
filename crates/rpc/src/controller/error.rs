use std::sync::Arc;

use slurmd_wire::{ReturnCode, Version};

use crate::{CallError, FrameError};

/// Why no controller took a message.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("no controller is known")]
    NoAddress,
    /// We could not sign, or the controller's release has no such message.
    #[error("{0}")]
    Local(Arc<CallError>),
    /// With [`CallError::NoReply`] as the cause, the controller may have acted.
    #[error("controller {controller}: {cause}")]
    Unreachable { controller: String, cause: Arc<CallError> },
    #[error(
        "controller {controller} refuses us in the protocol of {}; check that the keys and \
         the clocks agree, and see its log",
        tried(*version)
    )]
    Refused {
        controller: String,
        /// `None` if it refused every version.
        version: Option<Version>,
    },
    #[error("controller {controller} is on standby, and no other is in charge")]
    Standby { controller: String },
    #[error("controller {controller}: {code}")]
    Busy { controller: String, code: ReturnCode },
    #[error("controller {controller} refers the request to another cluster or to a step manager")]
    Rerouted { controller: String },
}

fn tried(version: Option<Version>) -> String {
    match version {
        Some(version) => format!("Slurm {version}"),
        None => format!("every Slurm from {} to {}", Version::OLDEST, Version::NEWEST),
    }
}

impl ControllerError {
    pub(super) fn from_call(controller: &str, version: Version, error: CallError) -> Self {
        let controller = controller.to_owned();
        match error {
            CallError::Unsupported(_) | CallError::Sign(_) => Self::Local(error.into()),
            CallError::Refused(_) => Self::Refused { controller, version: Some(version) },
            _ => Self::Unreachable { controller, cause: error.into() },
        }
    }

    /// Some releases answer a version that they do not read, and others just hang up.
    pub(super) fn may_be_wrong_version(&self) -> bool {
        match self {
            Self::Refused { .. } => true,
            Self::Unreachable { cause, .. } => {
                matches!(**cause, CallError::NoReply(FrameError::Closed))
            }
            _ => false,
        }
    }

    /// Whether asking another controller would be of no use.
    pub(super) fn is_final(&self) -> bool {
        matches!(self, Self::Local(_) | Self::Busy { .. } | Self::Rerouted { .. })
    }

    /// Of several controllers' failures, the highest is the one to report.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::NoAddress => 0,
            Self::Unreachable { .. } => 1,
            Self::Standby { .. } => 2,
            _ => 3,
        }
    }
}

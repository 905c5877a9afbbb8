//! Who may ask what. Every local user can connect to a step socket.

use slurmd_wire::step_socket::{Request, Response};
use slurmd_wire::{ReturnCode, Version};

const EPERM: ReturnCode = ReturnCode(1);

/// Each level includes the rights of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Anyone,
    /// The job's user.
    Owner,
    /// Root and SlurmUser.
    Privileged,
}

/// The least that the sender of `request` must be.
///
/// These are the newest release's rules at every version, because the caller picks the version.
pub fn access(request: &Request) -> Access {
    match request {
        Request::State
        | Request::DaemonPid
        | Request::HasPid(_)
        | Request::Pids
        | Request::Tasks
        | Request::MemoryLimits
        | Request::Uid
        | Request::NodeId
        | Request::Sluid
        | Request::Passwd(_)
        | Request::Group(_)
        | Request::Host { .. } => Access::Anyone,
        Request::Signal(_)
        | Request::Terminate
        | Request::Notify(_)
        | Request::Stat
        | Request::X11Display
        | Request::MountNamespace
        | Request::Namespaces => Access::Owner,
        Request::Attach(_)
        | Request::Suspend
        | Request::Resume
        | Request::Reconfigure(_)
        | Request::Completion(_)
        | Request::Adopt(_)
        | Request::LimitMemory(_)
        | Request::JobUsage => Access::Privileged,
    }
}

/// What stock answers to a sender without [`access`]. `None` means: hang up.
pub fn refusal(request: &Request, version: Version) -> Option<Response> {
    let has_result = matches!(
        request,
        Request::Signal(_)
            | Request::Terminate
            | Request::Notify(_)
            | Request::Suspend
            | Request::Resume
            | Request::Reconfigure(_)
            | Request::Completion(_)
            | Request::Adopt(_)
    );
    (has_result && version < Version::V25_11).then_some(Response::Done(EPERM))
}

//! What a relay may do with each type of request.

use slurmd_wire::{AuthBlock, Frame, Message, MsgType};

const SIGKILL: u16 = 9;

pub(super) fn is_answered(request: MsgType) -> bool {
    ![
        MsgType::REQUEST_RECONFIGURE,
        MsgType::REQUEST_RECONFIGURE_WITH_CONFIG,
        MsgType::REQUEST_SHUTDOWN,
        MsgType::REQUEST_REBOOT_NODES,
        MsgType::REQUEST_RUN_POWER_ACTION,
    ]
    .contains(&request)
}

/// Waiting holds back the other nodes' replies, so it is not done for requests that come again by
/// themselves, or that a starting slurmd has no use for.
pub(super) fn waits_for_restart(request: MsgType) -> bool {
    ![
        MsgType::REQUEST_PING,
        MsgType::REQUEST_NODE_REGISTRATION_STATUS,
        MsgType::REQUEST_HEALTH_CHECK,
        MsgType::REQUEST_ACCT_GATHER_UPDATE,
        MsgType::REQUEST_RECONFIGURE,
        MsgType::REQUEST_RECONFIGURE_WITH_CONFIG,
        MsgType::REQUEST_SHUTDOWN,
    ]
    .contains(&request)
}

/// Whether a node that gets the request twice would act twice. A MUNGE token is good only once,
/// and so is a launch's credential. Other requests bring about a state.
pub(super) fn acts_twice(request: &Frame) -> bool {
    if request.auth.as_ref().is_some_and(|auth| auth.plugin_id == AuthBlock::MUNGE) {
        return false;
    }
    match request.header.msg_type {
        MsgType::REQUEST_SIGNAL_TASKS => {
            !matches!(request.message(), Ok(Message::SignalTasks(sent)) if sent.signal == SIGKILL)
        }
        MsgType::REQUEST_FORWARD_DATA
        | MsgType::REQUEST_FILE_BCAST
        | MsgType::REQUEST_JOB_NOTIFY => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use slurmd_wire::{SignalTasks, Version};

    use super::*;

    #[test]
    fn only_a_token_that_can_be_repeated_lets_a_request_act_twice() {
        let signal = |signal| Message::SignalTasks(SignalTasks { signal, ..Default::default() });
        for (plugin, message, twice) in [
            (AuthBlock::SLURM, signal(10), true),
            (AuthBlock::SLURM, Message::ForwardData(Default::default()), true),
            (AuthBlock::SLURM, signal(SIGKILL), false),
            (AuthBlock::SLURM, Message::Ping, false),
            (AuthBlock::MUNGE, signal(10), false),
        ] {
            let auth = Some(AuthBlock::new(plugin, b"token"));
            let request = Frame { auth, ..Frame::new(Version::NEWEST, &message) };
            assert_eq!(acts_twice(&request), twice, "{plugin} {message:?}");
        }
    }
}

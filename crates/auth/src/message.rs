//! Signing and verifying RPCs.

use slurmd_hash::{Coverage, CoverageError, Suite};
use slurmd_wire::{AuthBlock, Frame, HeaderFlags, MsgType, Version};

use crate::backend::Purpose;
use crate::{AuthError, Authenticator, NOBODY, Reader, TokenError};

/// The verified author of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    uid: u32,
    gid: u32,
    privileged: bool,
    suite: Option<Suite>,
}

impl Sender {
    pub fn uid(&self) -> u32 {
        self.uid
    }

    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// Root or SlurmUser.
    pub fn is_privileged(&self) -> bool {
        self.privileged
    }

    /// The suite that covered the body. `None` for the older forms, which cover no body.
    pub fn suite(&self) -> Option<Suite> {
        self.suite
    }
}

/// What a controller of 22.05 or 23.02 sends in the oldest protocol of the nodes addressed, which is
/// one before 22.05 while any of them has never registered. The jobs' requests cannot be read in
/// such a protocol, but are relayed and refused by name.
const SENT_WITHOUT_DIGEST: [MsgType; 18] = [
    MsgType::REQUEST_NODE_REGISTRATION_STATUS,
    MsgType::REQUEST_PING,
    MsgType::REQUEST_HEALTH_CHECK,
    MsgType::REQUEST_ACCT_GATHER_UPDATE,
    MsgType::REQUEST_RECONFIGURE,
    MsgType::REQUEST_RECONFIGURE_WITH_CONFIG,
    MsgType::REQUEST_SHUTDOWN,
    MsgType::REQUEST_REBOOT_NODES,
    MsgType::REQUEST_LAUNCH_PROLOG,
    MsgType::REQUEST_BATCH_JOB_LAUNCH,
    MsgType::REQUEST_JOB_NOTIFY,
    MsgType::REQUEST_SIGNAL_TASKS,
    MsgType::REQUEST_TERMINATE_TASKS,
    MsgType::REQUEST_SUSPEND_INT,
    MsgType::REQUEST_KILL_TIMELIMIT,
    MsgType::REQUEST_KILL_PREEMPTED,
    MsgType::REQUEST_TERMINATE_JOB,
    MsgType::REQUEST_ABORT_JOB,
];

/// Whether stock makes a token that covers only this frame's type. It does so in no later protocol,
/// and in a reply only to a request with such a token, which we never send.
fn stock_omits_digest(frame: &Frame) -> bool {
    frame.header.version < Version::V22_05 && SENT_WITHOUT_DIGEST.contains(&frame.header.msg_type)
}

impl Authenticator {
    /// Gives the frame a fresh token for its present type and body.
    pub async fn sign(&self, frame: &mut Frame, reader: Reader) -> Result<(), TokenError> {
        self.sign_with(frame, reader, self.settings().suite).await
    }

    /// Signs an answer with a suite that `requester` can check. A user gets a token that
    /// only they can open.
    pub async fn sign_reply(
        &self,
        frame: &mut Frame,
        requester: &Sender,
    ) -> Result<(), TokenError> {
        let settings = self.settings();
        let reader = if [settings.slurm_uid, settings.slurmd_uid].contains(&requester.uid) {
            Reader::Any
        } else {
            Reader::Uid(requester.uid)
        };
        // Those who send no digest check one of K12 in any protocol.
        self.sign_with(frame, reader, requester.suite.unwrap_or(Suite::K12)).await
    }

    /// A token that proves its sender and fits no message, as srun wants with a request to spawn.
    pub async fn bare_token(&self, reader: Reader) -> Result<AuthBlock, TokenError> {
        let token = self.seal(reader, b"no digest").await?;
        Ok(AuthBlock::new(self.settings().backend.plugin_id(), &token))
    }

    async fn sign_with(
        &self,
        frame: &mut Frame,
        reader: Reader,
        suite: Suite,
    ) -> Result<(), TokenError> {
        let payload = Coverage::Hashed(suite).make(frame.header.msg_type.0, &frame.body);
        let token = self.seal(reader, &payload).await?;
        frame.auth = Some(AuthBlock::new(self.settings().backend.plugin_id(), &token));
        frame.header.flags.remove(HeaderFlags::NO_AUTH);
        Ok(())
    }

    /// Checks the frame's token, and uses up one of MUNGE's. It covers the type and the body, but
    /// nothing else in the header, so no flag there waives any check.
    pub async fn verify(&self, frame: &Frame) -> Result<Sender, AuthError> {
        let settings = self.settings();
        let block = frame.auth.as_ref().ok_or(AuthError::Missing)?;
        let ours = settings.backend.plugin_id();
        if block.plugin_id != ours {
            return Err(AuthError::OtherPlugin { found: block.plugin_id, ours });
        }
        let token = block.token().filter(|token| !token.is_empty()).ok_or(AuthError::Missing)?;
        let opened = self.open_once(token, Purpose::Message).await?;
        let (uid, gid) = (opened.uid, opened.gid);
        if uid == NOBODY || gid == NOBODY {
            return Err(AuthError::Nobody { uid, gid });
        }
        let coverage = Coverage::check(&opened.payload, frame.header.msg_type.0, &frame.body)
            .map_err(|cause| AuthError::Coverage { uid, cause })?;
        let privileged = settings.is_privileged(uid);
        let suite = match coverage {
            Coverage::Hashed(suite) => Some(suite),
            // No release that we serve sends one. But stock's PMIx and other users of MUNGE make
            // them as root, and whoever got hold of one could send anything.
            Coverage::Empty => {
                return Err(AuthError::Coverage { uid, cause: CoverageError::Mismatch });
            }
            _ if !privileged || ours != AuthBlock::MUNGE || !stock_omits_digest(frame) => {
                return Err(AuthError::TypeOnly { uid });
            }
            _ if settings.block_zero_hash => return Err(AuthError::Unhashed { uid }),
            // The byte order is that of the controller's host.
            Coverage::KindOnly | Coverage::KindOnlySwapped => None,
        };
        Ok(Sender { uid, gid, privileged, suite })
    }
}

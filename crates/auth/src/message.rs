//! Signing and verifying RPCs.

use slurmd_hash::{Binding, BindingError, Suite};
use slurmd_wire::{AuthBlock, Frame, HeaderFlags, Version};

use crate::backend::Purpose;
use crate::{AuthError, Authenticator, NOBODY, Reader, TokenError};

/// The verified author of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    uid: u32,
    gid: u32,
    privileged: bool,
    binding: Binding,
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
        match self.binding {
            Binding::Hashed(suite) => Some(suite),
            _ => None,
        }
    }
}

/// Before 22.05 there is no digest, and the type is in the byte order of the sender's host.
fn predates_digests(version: Version) -> bool {
    version < Version::V22_05
}

const KIND_IN_HOST_ORDER: Binding =
    if cfg!(target_endian = "little") { Binding::KindOnlySwapped } else { Binding::KindOnly };

impl Authenticator {
    /// Gives the frame a fresh token for its present type and body.
    pub async fn sign(&self, frame: &mut Frame, reader: Reader) -> Result<(), TokenError> {
        let binding = if predates_digests(frame.header.version) {
            KIND_IN_HOST_ORDER
        } else {
            Binding::Hashed(self.settings().suite)
        };
        self.sign_as(frame, reader, binding).await
    }

    /// Signs an answer in a form that `requester` has shown it can check. A user gets a token that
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
        let binding = match (requester.binding, predates_digests(frame.header.version)) {
            (binding, true) | (binding @ Binding::Hashed(_), false) => binding,
            (_, false) => Binding::Hashed(settings.suite),
        };
        self.sign_as(frame, reader, binding).await
    }

    /// A token that proves its sender and fits no message, as srun wants with a request to spawn.
    pub async fn bare_token(&self, reader: Reader) -> Result<AuthBlock, TokenError> {
        let token = self.seal(reader, b"no digest").await?;
        Ok(AuthBlock::new(self.settings().backend.plugin_id(), &token))
    }

    async fn sign_as(
        &self,
        frame: &mut Frame,
        reader: Reader,
        binding: Binding,
    ) -> Result<(), TokenError> {
        let token = self.seal(reader, &binding.make(frame.header.msg_type.0, &frame.body)).await?;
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
        let binding = Binding::check(&opened.payload, frame.header.msg_type.0, &frame.body)
            .map_err(|cause| AuthError::Binding { uid, cause })?;
        match binding {
            Binding::KindOnlySwapped if !predates_digests(frame.header.version) => {
                Err(AuthError::Binding { uid, cause: BindingError::Mismatch })
            }
            Binding::KindOnly | Binding::KindOnlySwapped if settings.block_zero_hash => {
                Err(AuthError::Unhashed { uid })
            }
            // No release that we serve sends one. But stock's PMIx and other users of MUNGE make
            // them as root, and whoever got hold of one could send anything.
            Binding::Empty => Err(AuthError::Binding { uid, cause: BindingError::Mismatch }),
            _ => Ok(Sender { uid, gid, privileged: settings.is_privileged(uid), binding }),
        }
    }
}

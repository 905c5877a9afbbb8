//! A bare token, with which one node's slurmstepd opens a connection to another's.

use slurmd_wire::AuthBlock;

use crate::backend::Purpose;
use crate::{AuthError, Authenticator, Reader, TokenError};

/// Stock sends no payload and looks at none. But a stock slurmd takes a token without one for any
/// request, and whoever listens on the peer's port gets this one.
const PAYLOAD: &[u8] = b"introduction";

impl Authenticator {
    /// The plugin's number and the token, as in a message. Only `SlurmdUser` can open it.
    pub async fn introduction(&self) -> Result<Vec<u8>, TokenError> {
        let settings = self.settings();
        let token = self.seal(Reader::Uid(settings.slurmd_uid), PAYLOAD).await?;
        let block = AuthBlock::new(settings.backend.plugin_id(), &token);
        Ok([&block.plugin_id.to_be_bytes()[..], &block.data].concat())
    }

    /// Passes only if `SlurmdUser` made it, and not for a message. It is then used up.
    pub async fn check_introduction(&self, bytes: &[u8]) -> Result<(), AuthError> {
        let (&plugin_id, data) = bytes.split_first_chunk().ok_or(AuthError::Missing)?;
        let block = AuthBlock { plugin_id: u32::from_be_bytes(plugin_id), data: data.to_vec() };
        let opened =
            self.open_once(block.token().ok_or(AuthError::Missing)?, Purpose::Message).await?;
        if opened.uid != self.settings().slurmd_uid
            || ![PAYLOAD, b""].contains(&&opened.payload[..])
        {
            return Err(AuthError::NoIntroduction { uid: opened.uid });
        }
        Ok(())
    }
}

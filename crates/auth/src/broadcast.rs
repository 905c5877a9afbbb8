//! Verifying the credential that lets sbcast write files.

use std::ops::Deref;

use slurmd_wire::{BroadcastCredential, SignedBroadcastCredential};

use crate::backend::Purpose;
use crate::{Authenticator, CredentialError, Sender};

/// An sbcast credential that root or SlurmUser has signed. Whether it names this node, has expired
/// or is revoked is for the holder to check.
#[derive(Clone, Debug)]
pub struct VerifiedBroadcast(SignedBroadcastCredential);

impl Deref for VerifiedBroadcast {
    type Target = BroadcastCredential;

    fn deref(&self) -> &BroadcastCredential {
        &self.0.content
    }
}

impl VerifiedBroadcast {
    /// Whether a later block comes from the same user with this very credential. Its signature
    /// cannot be opened again: that is used up, and a transfer may outlast it.
    pub fn covers(&self, sender: &Sender, credential: &SignedBroadcastCredential) -> bool {
        self.0 == *credential && is_for(self, sender)
    }
}

fn is_for(credential: &BroadcastCredential, sender: &Sender) -> bool {
    (credential.identity.uid, credential.identity.gid) == (sender.uid(), sender.gid())
}

impl Authenticator {
    /// For the first block that carries the credential. Uses up a MUNGE signature.
    pub async fn verify_broadcast(
        &self,
        sender: &Sender,
        credential: SignedBroadcastCredential,
    ) -> Result<VerifiedBroadcast, CredentialError> {
        // Before its signature is used up, so that nobody can spoil another's credential.
        if !is_for(&credential.content, sender) {
            return Err(CredentialError::OtherUser { uid: sender.uid(), gid: sender.gid() });
        }
        if credential.token().is_empty() {
            return Err(CredentialError::Unsigned);
        }
        let opened = self.open_once(credential.token(), Purpose::Broadcast).await?;
        self.check_signer(&opened)?;
        if opened.payload != credential.signed_bytes {
            return Err(CredentialError::Altered);
        }
        Ok(VerifiedBroadcast(credential))
    }
}

//! Verifying what the controller has signed: job credentials and tables of node addresses.

use std::ops::Deref;

use slurmd_wire::{NodeAddresses, SignedCredential, Version, Wire};

use crate::backend::{Opened, Purpose};
use crate::replay::ReplayKey;
use crate::{Authenticator, CredentialError, NOBODY, Sender, TokenError, lock};

/// A credential that root or SlurmUser stands behind. Whether it is revoked, was already used for
/// its step, or fits the request that carried it is for the holder to check.
#[derive(Clone, Debug)]
pub struct VerifiedCredential {
    credential: SignedCredential,
    replay_key: Option<ReplayKey>,
}

impl Deref for VerifiedCredential {
    type Target = SignedCredential;

    fn deref(&self) -> &SignedCredential {
        &self.credential
    }
}

impl Authenticator {
    /// For a step's credential, which reaches us through the user's hands. Uses up a MUNGE signature.
    pub async fn verify_credential(
        &self,
        credential: SignedCredential,
    ) -> Result<VerifiedCredential, CredentialError> {
        if credential.token().is_empty() {
            return Err(CredentialError::Unsigned);
        }
        let opened = self.open_once(credential.token(), Purpose::Launch).await?;
        self.check_signer(&opened)?;
        let identity = &credential.identity;
        let agrees = opened.claims.as_ref().is_none_or(|claims| {
            (claims.uid, claims.gid, claims.issued.cast_signed())
                == (identity.uid, identity.gid, credential.created)
        });
        if !agrees || opened.payload != credential.signed_bytes {
            return Err(CredentialError::Altered);
        }
        let age = opened.opened_at.saturating_sub(credential.created.try_into().unwrap_or(0));
        let lifetime = self.settings().cred_expire.as_secs();
        if age > lifetime {
            return Err(CredentialError::Expired { age, lifetime });
        }
        if credential.identity.uid == NOBODY || credential.identity.gid == NOBODY {
            return Err(CredentialError::Nobody);
        }
        Ok(VerifiedCredential { credential, replay_key: Some((opened.expires_at, opened.id)) })
    }

    /// For the unsigned credentials of batch, prolog and kill requests and of `--no-allocate`,
    /// which rest on who sent them.
    pub fn trust_credential(
        &self,
        sender: &Sender,
        credential: SignedCredential,
    ) -> Result<VerifiedCredential, CredentialError> {
        if !sender.is_privileged() {
            return Err(CredentialError::Unprivileged(sender.uid()));
        }
        Ok(VerifiedCredential { credential, replay_key: None })
    }

    /// Lets srun present the credential once more, after a launch that started nothing. This has
    /// an effect only with `shared_host`; elsewhere munged refuses a second use, as with stock.
    pub fn allow_retry(&self, credential: &VerifiedCredential) {
        if let Some(key) = &credential.replay_key {
            lock(self.replays()).forget(key);
        }
    }

    /// Opens a `net_cred`, which clients reuse until it expires. `version` is its header's.
    pub async fn verify_addresses(
        &self,
        net_cred: &[u8],
        version: Version,
    ) -> Result<NodeAddresses, CredentialError> {
        let opened = self.open(net_cred, Purpose::Addresses).await?;
        self.check_signer(&opened)?;
        let Some(claims) = opened.claims else {
            return Ok(NodeAddresses::from_bytes(version, &opened.payload)?);
        };
        let nodes =
            claims.addresses.ok_or(TokenError::Malformed("it has no addresses".into()))?.nodes;
        Ok(NodeAddresses {
            addresses: nodes.iter().map(|node| Some((node.ip, node.port).into())).collect(),
            nodes: nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(","),
        })
    }

    /// Only a holder of Slurm's key can make a token for a credential's purpose, and its uid is
    /// then the job's user's. With MUNGE anyone can sign anything.
    pub(crate) fn check_signer(&self, signature: &Opened) -> Result<(), CredentialError> {
        if signature.claims.is_some() || self.settings().is_privileged(signature.uid) {
            Ok(())
        } else {
            Err(CredentialError::Signer(signature.uid))
        }
    }
}

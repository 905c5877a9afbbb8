//! What counts as the controller's word.
#![allow(clippy::unwrap_used)]

use std::time::{SystemTime, UNIX_EPOCH};

use slurmd_auth::testing::FakeMunged;
use slurmd_auth::{Authenticator, CredentialError, Reader, Settings};
use slurmd_wire::{
    Credential, Frame, Identity, Message, NodeAddresses, ReturnCode, SignedCredential, Version,
    Wire,
};

fn start(shared_host: bool) -> (FakeMunged, Authenticator) {
    let munged = FakeMunged::start().unwrap();
    let auth = Authenticator::new(Settings { shared_host, ..munged.settings() });
    (munged, auth)
}

fn unsigned(uid: u32) -> SignedCredential {
    let created = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().cast_signed();
    let identity = Identity { uid, gid: 100, ..Identity::default() };
    SignedCredential::new(
        Version::NEWEST,
        Credential { identity, created, ..Credential::default() },
    )
}

async fn signed(munged: &FakeMunged, uid: u32) -> SignedCredential {
    let credential = unsigned(uid);
    let signature = [munged.token(&credential.signed_bytes).await.unwrap(), vec![0]].concat();
    SignedCredential { signature, ..credential }
}

#[tokio::test]
async fn a_signed_credential_is_good_once() {
    for shared_host in [false, true] {
        let (munged, auth) = start(shared_host);
        let credential = signed(&munged, 1000).await;
        let verified = auth.verify_credential(credential.clone()).await.unwrap();
        assert_eq!(verified.identity.uid, 1000);
        let again = auth.verify_credential(credential.clone()).await.unwrap_err();
        assert_eq!(again.return_code(), ReturnCode::CREDENTIAL_REPLAYED);
        auth.allow_retry(&verified);
        assert_eq!(auth.verify_credential(credential).await.is_ok(), shared_host);
    }
}

#[tokio::test]
async fn forged_credentials_are_refused() {
    let (munged, auth) = start(false);
    let verdict = async |credential| auth.verify_credential(credential).await.unwrap_err();
    assert!(matches!(verdict(unsigned(1000)).await, CredentialError::Unsigned));
    assert!(matches!(verdict(signed(&munged, 99).await).await, CredentialError::Nobody));

    let signature = signed(&munged, 1000).await.signature;
    let as_root = SignedCredential { signature, ..unsigned(0) };
    assert!(matches!(verdict(as_root).await, CredentialError::Altered));

    munged.act_as(1000, 0);
    let error = verdict(signed(&munged, 1000).await).await;
    assert!(matches!(error, CredentialError::Signer(1000)));
    assert_eq!(error.return_code(), ReturnCode::INVALID_JOB_CREDENTIAL);
}

#[tokio::test]
async fn a_credential_expires_before_its_signature() {
    let (munged, auth) = start(false);
    let credential = signed(&munged, 1000).await;
    munged.set_clock_shift(121);
    let error = auth.verify_credential(credential).await.unwrap_err();
    assert!(matches!(error, CredentialError::Expired { age: 121.., lifetime: 120 }));
    assert_eq!(error.return_code(), ReturnCode::CREDENTIAL_EXPIRED);
}

#[tokio::test]
async fn an_unsigned_credential_needs_a_privileged_sender() {
    let (munged, auth) = start(false);
    for (uid, refusal) in [(0, None), (1000, Some(ReturnCode::ACCESS_DENIED))] {
        munged.act_as(uid, 0);
        let mut frame = Frame::new(Version::NEWEST, &Message::Ping);
        auth.sign(&mut frame, Reader::Any).await.unwrap();
        let sender = auth.verify(&frame).await.unwrap();
        let verdict = auth.trust_credential(&sender, unsigned(1000));
        assert_eq!(verdict.err().map(|error| error.return_code()), refusal);
    }
}

#[tokio::test]
async fn node_addresses_are_reusable_but_need_a_privileged_signer() {
    let (munged, auth) = start(false);
    let addresses = vec!["127.0.0.1:6818".parse().ok()];
    let table = NodeAddresses { addresses, nodes: "n1".into() };
    let net_cred = munged.token(&table.to_bytes(Version::NEWEST)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(auth.verify_addresses(&net_cred, Version::NEWEST).await.unwrap(), table);
    }
    munged.act_as(1000, 0);
    let forged = munged.token(&table.to_bytes(Version::NEWEST)).await.unwrap();
    let verdict = auth.verify_addresses(&forged, Version::NEWEST).await;
    assert!(matches!(verdict, Err(CredentialError::Signer(1000))));
}

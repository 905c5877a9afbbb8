//! auth/slurm's tokens and key sets, munged's answers, and the payload that binds a message.

#[allow(dead_code, reason = "requests are only written")]
#[path = "../../../../crates/auth/src/munge/packet.rs"]
mod packet;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use slurmd_auth::{Authenticator, Backend, KeyFiles, Keys, Settings, Signer, Suite};
use slurmd_hash::Coverage;
use slurmd_wire::token::Token;
use slurmd_wire::{
    AuthBlock, Credential, Frame, Message, MsgType, SignedBroadcastCredential, SignedCredential,
    Text, Version, Wire,
};

use self::packet::{DecodeResponse, EncodeResponse, Header};
use crate::fixtures::{block_on, parts, with_files};
use crate::{Parser, Target, samples};

const SECRET: &[u8] = b"0123456789abcdef";
const KEY_SET: &str = r#"{"keys": [{"kid": "a", "kty": "oct", "alg": "HS256", "k": "MDEyMzQ1Njc4OWFiY2RlZg"},
    {"kid": "b", "kty": "oct", "alg": "HS256", "k": "MDEyMzQ1Njc4OWFiY2RlZg", "use": "default", "exp": 5}]}"#;

pub const TARGET: Target = Target {
    name: "auth",
    sources: &["proto/wire/src/token.rs", "crates/auth/src/slurm/keys.rs"],
    parsers: &[
        Parser { read: token, seeds: || contents().iter().map(|json| signed(json)).collect() },
        Parser { read: |json| token(&signed(json)), seeds: contents },
        Parser { read: |json| drop(key_set(json)), seeds: || samples::of(&[KEY_SET]) },
        Parser { read: munge_answer, seeds: munge_answers },
        Parser { read: coverage, seeds: || vec![ping_payload()] },
    ],
};

static NODE: LazyLock<Authenticator> = LazyLock::new(|| {
    let keys = key_set(KEY_SET.as_bytes()).expect("a valid set").into();
    let signer =
        Signer { keys, ttl: None, cluster: None, host: "n1".into(), describes_users: false };
    Authenticator::new(Settings { backend: Backend::Slurm(signer), ..Settings::default() })
});

/// Offers it for each purpose.
fn token(bytes: &[u8]) {
    let mut frame = Frame::new(Version::NEWEST, &Message::Ping);
    frame.auth = Some(AuthBlock::new(AuthBlock::SLURM, bytes));
    let counted = Text::from(bytes).to_bytes(Version::NEWEST);
    let _ = Token::split(bytes).map(|token| token.claims());
    let _ = SignedBroadcastCredential::from_bytes(Version::NEWEST, &counted);
    block_on(async {
        let as_message = NODE.verify(&frame).await.is_ok();
        let as_addresses = NODE.verify_addresses(bytes, Version::NEWEST).await.is_ok();
        let as_launch = match SignedCredential::from_bytes(Version::NEWEST, &counted) {
            Ok(credential) => NODE.verify_credential(credential).await.is_ok(),
            Err(_) => false,
        };
        let purposes = [as_message, as_addresses, as_launch].into_iter().filter(|passed| *passed);
        assert!(purposes.count() <= 1, "a token has one purpose");
    });
}

/// A token with a good signature, from its header and its claims with a NUL between them.
fn signed(json: &[u8]) -> Vec<u8> {
    let covered = parts::<2>(json, 0).map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET).expect("any length will do");
    let signature = mac.chain_update(&covered).finalize().into_bytes();
    format!("{covered}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into()
}

fn contents() -> Vec<Vec<u8>> {
    let content = |context, payload: &[u8], more| {
        let payload = BASE64_URL_SAFE_NO_PAD.encode(payload);
        let claims = format!(
            r#"{{"iat":1,"exp":9999999999,"ver":11520,"ruid":4294967295,"context":"{context}","cluster":"c","uid":0,"gid":0,"host":"h","payload":"{payload}"{more}}}"#
        );
        [r#"{"alg":"HS256","kid":"a","typ":"JWT"}"#, &claims].join("\0").into_bytes()
    };
    vec![
        content("auth", &ping_payload(), r#","id":{"name":"a","groups":{"g":1},"gids":[1]}"#),
        content("launch", &Credential::default().to_bytes(Version::NEWEST), ""),
        content("net", b"", r#","netcred":{"addrs":[{"name":"n1","ip":"::1","port":1}]}"#),
        content("sbcast", b"", r#","sbcast":{"nodes":"n1","job_id":1,"het_job_id":0,"step_id":0}"#),
    ]
}

fn key_set(json: &[u8]) -> Option<Keys> {
    with_files(&[("slurm.jwks", json)], |directory| {
        let file = directory.join("slurm.jwks");
        fs::set_permissions(&file, Permissions::from_mode(0o600)).expect("our file");
        KeyFiles { sets: vec![file], singles: Vec::new() }.load().ok()
    })
}

fn munge_answer(bytes: &[u8]) {
    let Some((header, body)) = bytes.split_first_chunk() else { return };
    assert!(Header::parse(header).is_none_or(|header| header.body_len <= packet::MAX_BODY_LEN));
    assert!(EncodeResponse::parse(body).is_none_or(|answer| !answer.token.contains(&0)));
    assert!(DecodeResponse::parse(body).is_none_or(|answer| answer.payload.len() < body.len()));
}

fn munge_answers() -> Vec<Vec<u8>> {
    packet::packet(packet::DECODE_RESPONSE, 0, &[0; 48]).into_iter().collect()
}

fn coverage(payload: &[u8]) {
    if let Ok(coverage @ Coverage::Hashed(_)) =
        Coverage::check(payload, MsgType::REQUEST_PING.0, b"")
    {
        assert_eq!(coverage.make(MsgType::REQUEST_PING.0, b""), payload);
    }
}

fn ping_payload() -> Vec<u8> {
    Coverage::Hashed(Suite::K12).make(MsgType::REQUEST_PING.0, b"")
}

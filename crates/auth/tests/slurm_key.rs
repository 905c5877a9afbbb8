//! auth/slurm and cred/slurm.
#![allow(clippy::unwrap_used)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{SystemTime, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use slurmd_auth::*;
use slurmd_hash::Coverage;
use slurmd_wire::token::{self, ANY_READER, Addresses, Claims, Context, NodeAddress};
use slurmd_wire::*;
use tokio::net::UnixListener;

const SECRET: &[u8] = b"0123456789abcdef";
const LISTED: &str = r#""kty": "oct", "alg": "hs256", "k": "MDEyMzQ1Njc4OWFiY2RlZg""#;

fn load(name: &str, content: &[u8], mode: u32) -> Result<Keys, KeyError> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(name), content).unwrap();
    fs::set_permissions(directory.path().join(name), Permissions::from_mode(mode)).unwrap();
    KeyFiles::within(&[directory.path().into()]).load()
}

fn load_set(keys: &[&str]) -> Result<Keys, KeyError> {
    let keys: Vec<_> = keys.iter().map(|more| format!("{{{LISTED}, {more}}}")).collect();
    load("slurm.jwks", format!(r#"{{"keys": [{}]}}"#, keys.join(",")).as_bytes(), 0o600)
}

fn holding(keys: Keys) -> Authenticator {
    let signer = Signer {
        keys: keys.into(),
        ttl: None,
        cluster: None,
        host: "n1".into(),
        describes_users: false,
    };
    Authenticator::new(Settings {
        backend: Backend::Slurm(signer),
        shared_host: true,
        ..Settings::default()
    })
}

fn node() -> Authenticator {
    holding(load("slurm.key", SECRET, 0o640).unwrap())
}

fn claims(context: Context, payload: Vec<u8>) -> Claims {
    let issued = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let (expires, reader) = (issued + 60, ANY_READER);
    Claims { issued, expires, reader, context, uid: 1000, gid: 100, payload, ..Claims::default() }
}

fn ping_claims() -> Claims {
    claims(Context::Auth, Coverage::Hashed(Suite::K12).make(MsgType::REQUEST_PING.0, b""))
}

fn signed(secret: &[u8], id: Option<&str>, claims: &Claims) -> Vec<u8> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret).unwrap();
    token::encode(id, claims, |bytes| mac.chain_update(bytes).finalize().into_bytes().to_vec())
}

async fn ping(auth: &Authenticator, token: &[u8]) -> Result<u32, String> {
    let mut frame = Frame::new(Version::NEWEST, &Message::Ping);
    frame.auth = Some(AuthBlock::new(AuthBlock::SLURM, token));
    auth.verify(&frame).await.map(|sender| sender.uid()).map_err(|error| error.to_string())
}

#[tokio::test]
async fn each_fault_of_a_token_reads_differently() {
    let (auth, good) = (node(), ping_claims());
    let token = signed(SECRET, Some("any name"), &good);
    assert_eq!((ping(&auth, &token).await, ping(&auth, &token).await), (Ok(1000), Ok(1000)));
    let with = |claims: Claims| signed(SECRET, None, &claims);
    let shifted = |issued| with(Claims { issued, expires: issued + 60, ..good.clone() });
    let text = String::from_utf8(token.clone()).unwrap();
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", text.split('.').nth(1).unwrap());
    for (token, expected) in [
        (signed(b"another", None, &good), "another key than the one in"),
        (token[..token.len() - 3].to_vec(), "another key than the one in"),
        (token::encode(None, &good, |_| Vec::new()), "another key than the one in"),
        (shifted(good.issued - 600), "is 60"),
        (shifted(good.issued + 650), "was made 6"),
        (with(Claims { reader: 424_242, ..good.clone() }), "meant for another user"),
        (with(Claims { context: Context::Launch, ..good.clone() }), "another purpose"),
        (with(Claims { payload: vec![2; 33], ..good.clone() }), "another message"),
        (unsigned.into_bytes(), "not signed with HS256"),
        (b"MUNGE:AwQ:".to_vec(), "not in the form of auth/slurm"),
    ] {
        let error = ping(&auth, &token).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    for at in 0..token.len() {
        let mut damaged = token.clone();
        damaged[at] ^= 1;
        assert!(ping(&auth, &damaged).await.is_err(), "byte {at}");
    }
}

#[tokio::test]
async fn a_set_has_a_default_and_keys_that_expire() {
    let keys = [r#""kid": "a", "exp": "5""#, r#""kid": "b", "use": "Default", "exp": 0"#];
    let auth = holding(load_set(&keys).unwrap());
    let by = async |id| ping(&auth, &signed(SECRET, id, &ping_claims())).await;
    assert_eq!((by(None).await, by(Some("b")).await), (Ok(1000), Ok(1000)));
    assert!(by(Some("a")).await.unwrap_err().contains(r#"key "a", which expired"#));
    assert!(by(Some("c\n")).await.unwrap_err().contains(r#"key "c\n", which is not in"#));
    let mut frame = Frame::new(Version::NEWEST, &Message::Ping);
    auth.sign(&mut frame, Reader::Any).await.unwrap();
    let block = frame.auth.unwrap();
    let header = token::Token::split(block.token().unwrap()).unwrap().header().unwrap();
    assert_eq!(header.key_id.as_deref(), Some("b"));
    assert!(!format!("{auth:?}").contains("48, 49, 50"));
    let own_uid = nix::unistd::getuid().as_raw();
    assert!(load_set(&keys[..1]).unwrap().doubts(own_uid).concat().contains("expired"));
}

#[test]
fn each_fault_of_a_file_reads_differently_and_quotes_no_secret() {
    let default = |id| format!(r#""kid": "{id}", "use": "default""#);
    for (loaded, expected) in [
        (load("other", SECRET, 0o600), "there is no key"),
        (load("slurm.key", SECRET, 0o601), "mode 0601"),
        (load("slurm.jwks", b"{}", 0o604), "mode 0604"),
        (load("slurm.key", b"", 0o600), "it is empty"),
        (load("slurm.jwks", br#"{"keys": MDEy"#, 0o600), "line 1 column"),
        (load("slurm.jwks", br#"{"keys": ["MDEy"]}"#, 0o600), r#"key 1: it has no "kid""#),
        (load_set(&[]), "no list"),
        (load_set(&[r#""kid": "a""#; 2]), "key 2 repeats"),
        (load_set(&[&default("a"), &default("b")]), "second default"),
        (load_set(&[r#""kid": "a", "kty": "RSA""#]), r#""kty" must be "oct""#),
        (load_set(&[r#""kid": "a", "k": "MDEy""#]), "at least 16 bytes"),
        (load_set(&[r#""kid": "a", "k": "MDEy!""#]), "must be base64"),
        (load_set(&[r#""kid": "a", "exp": "soon""#]), "Unix time"),
    ] {
        let error = loaded.unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("MDEy"), "{error}");
    }
}

#[tokio::test]
async fn only_a_launch_token_is_a_credential() {
    let (auth, version) = (node(), Version::NEWEST);
    let content = |uid| Credential {
        identity: Identity { uid, gid: 100, ..Identity::default() },
        ..Credential::default()
    };
    let token = |context| signed(SECRET, None, &claims(context, content(1000).to_bytes(version)));
    let verify = async |inline: Vec<u8>, token: Vec<u8>| {
        let bytes = [inline, Text::from(token).to_bytes(version)].concat();
        let credential = SignedCredential::from_bytes(version, &bytes).unwrap();
        auth.verify_credential(credential)
            .await
            .map(|good| (good.identity.uid, good.to_bytes(version) == bytes))
    };
    assert_eq!(verify(Vec::new(), token(Context::Launch)).await.unwrap(), (1000, true));
    let from_sack = verify(Vec::new(), token(Context::Sack)).await;
    assert!(matches!(from_sack, Err(CredentialError::Token(TokenError::OtherPurpose))));
    // cred/munge's layout, with a good token as the signature of other content or another time.
    for uid in [0, 1000] {
        let beside = verify(content(uid).to_bytes(version), token(Context::Launch)).await;
        assert!(matches!(beside, Err(CredentialError::Altered)));
    }
}

#[tokio::test]
async fn only_a_net_token_is_a_table_of_addresses() {
    let entry =
        |name: &str, ip: &str| NodeAddress { name: name.into(), ip: ip.parse().unwrap(), port: 7 };
    let addresses =
        Some(Addresses { nodes: vec![entry("b", "192.0.2.1"), entry("a", "2001:db8::1")] });
    let token = |context| {
        signed(
            SECRET,
            None,
            &Claims { addresses: addresses.clone(), ..claims(context, Vec::new()) },
        )
    };
    let table = node().verify_addresses(&token(Context::Net), Version::NEWEST).await.unwrap();
    assert_eq!(table.nodes, "b,a");
    assert_eq!(table.addresses, ["192.0.2.1:7", "[2001:db8::1]:7"].map(|text| text.parse().ok()));
    assert!(node().verify_addresses(&token(Context::Sack), Version::NEWEST).await.is_err());
}

#[tokio::test]
async fn a_process_without_the_key_finds_a_served_socket() {
    let directory = tempfile::tempdir().unwrap();
    let sockets = ["absent", "dead", "served"].map(|name| directory.path().join(name));
    drop(UnixListener::bind(&sockets[1]).unwrap());
    let (listener, server) =
        (UnixListener::bind(&sockets[2]).unwrap(), SackServer::new(node(), 1024));
    tokio::spawn(async move {
        loop {
            let _ = server.answer(listener.accept().await.unwrap().0).await;
        }
    });
    let stepd = Authenticator::new(Settings {
        backend: Backend::Sack(sockets.into()),
        ..Settings::default()
    });
    let mut frame = Frame::new(Version::NEWEST, &Message::Ping);
    stepd.sign(&mut frame, Reader::Any).await.unwrap();
    assert_eq!(node().verify(&frame).await.unwrap().uid(), nix::unistd::geteuid().as_raw());
    assert_eq!(ping(&stepd, &signed(SECRET, None, &ping_claims())).await, Ok(1000));
    let refused = ping(&stepd, &signed(b"another", None, &ping_claims())).await;
    assert!(refused.unwrap_err().contains("refuses the token"));
    node().self_test().await.unwrap();
}

#[tokio::test]
async fn only_an_sbcast_token_lets_files_be_written() {
    let (auth, version) = (node(), Version::NEWEST);
    let mut frame = Frame::new(version, &Message::Ping);
    frame.auth = Some(AuthBlock::new(AuthBlock::SLURM, &signed(SECRET, None, &ping_claims())));
    let sender = auth.verify(&frame).await.unwrap();
    let verify = async |context, inline: Vec<u8>| {
        let grant =
            token::Broadcast { nodes: "n1".into(), job_id: 7, het_job_id: 0, step_id: 2, sluid: 0 };
        let account = Some(token::Account { gids: vec![100, 5], ..Default::default() });
        let claims = Claims { broadcast: Some(grant), account, ..claims(context, Vec::new()) };
        let bytes = [inline, Text::from(signed(SECRET, None, &claims)).to_bytes(version)].concat();
        let credential = SignedBroadcastCredential::from_bytes(version, &bytes).unwrap();
        auth.verify_broadcast(&sender, credential).await
    };
    let good = verify(Context::Sbcast, Vec::new()).await.unwrap();
    assert_eq!((good.step_id, &good.identity.gids[..]), (StepId::new(7, 2), &[100, 5][..]));
    assert!(verify(Context::Sack, Vec::new()).await.is_err());
    let beside = verify(Context::Sbcast, good.to_bytes(version)).await;
    assert!(matches!(beside, Err(CredentialError::Altered)));
}

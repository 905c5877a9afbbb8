//! Who counts as the sender of a message.
#![allow(clippy::unwrap_used)]

use std::io::ErrorKind;
use std::time::Duration;

use slurmd_auth::testing::FakeMunged;
use slurmd_auth::{AuthError, Authenticator, Backend, Reader, Settings, Suite, TokenError};
use slurmd_hash::Coverage;
use slurmd_wire::{AuthBlock, Frame, HeaderFlags, Message, MsgType, ReturnCode, Version};

const SLURM_UID: u32 = 64030;

fn start() -> (FakeMunged, Authenticator) {
    let munged = FakeMunged::start().unwrap();
    let auth = Authenticator::new(Settings { slurm_uid: SLURM_UID, ..munged.settings() });
    (munged, auth)
}

async fn signed(auth: &Authenticator, reader: Reader) -> Frame {
    let mut frame = Frame::new(Version::NEWEST, &Message::ReturnCode(ReturnCode(7)));
    auth.sign(&mut frame, reader).await.unwrap();
    frame
}

async fn ping_with(munged: &FakeMunged, version: Version, coverage: Coverage) -> Frame {
    let token = munged.token(&coverage.make(MsgType::REQUEST_PING.0, b"")).await.unwrap();
    let auth = Some(AuthBlock::new(AuthBlock::MUNGE, &token));
    Frame { auth, ..Frame::new(version, &Message::Ping) }
}

async fn token_error(auth: &Authenticator, frame: &Frame) -> TokenError {
    match auth.verify(frame).await {
        Err(AuthError::Token(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn only_root_and_slurm_user_are_privileged() {
    let (munged, auth) = start();
    for (uid, privileged) in [(0, true), (SLURM_UID, true), (1000, false)] {
        munged.act_as(uid, 0);
        let sender = auth.verify(&signed(&auth, Reader::Any).await).await.unwrap();
        assert_eq!((sender.uid(), sender.gid(), sender.is_privileged()), (uid, 0, privileged));
    }
}

#[tokio::test]
async fn nobody_is_refused() {
    let (munged, auth) = start();
    for (uid, gid) in [(99, 1000), (1000, 99)] {
        munged.act_as(uid, gid);
        let verdict = auth.verify(&signed(&auth, Reader::Any).await).await;
        assert!(matches!(verdict, Err(AuthError::Nobody { .. })));
    }
}

#[tokio::test]
async fn a_changed_body_or_type_is_refused_whatever_the_flags() {
    let (_munged, auth) = start();
    let changes: [fn(&mut Frame); 2] = [|f| f.body[0] ^= 1, |f| f.header.msg_type.0 += 1];
    for change in changes {
        let mut frame = signed(&auth, Reader::Any).await;
        frame.header.flags = HeaderFlags::all();
        change(&mut frame);
        let error = auth.verify(&frame).await.unwrap_err();
        assert_eq!(error.return_code(), ReturnCode::INCOMPLETE_PACKET);
    }
}

#[tokio::test]
async fn a_frame_needs_a_token_of_our_plugin() {
    let (_munged, auth) = start();
    let mut frame = Frame::new(Version::NEWEST, &Message::Ping);
    frame.header.flags = HeaderFlags::NO_AUTH;
    assert!(matches!(auth.verify(&frame).await, Err(AuthError::Missing)));
    frame.auth = Some(AuthBlock::new(AuthBlock::SLURM, b"token"));
    let error = auth.verify(&frame).await.unwrap_err();
    assert_eq!(error.to_string(), "the message uses auth/slurm, but AuthType is auth/munge");
    assert_eq!(error.return_code(), ReturnCode::AUTHENTICATION_ERROR);
}

#[tokio::test]
async fn a_token_names_at_least_the_type_of_its_message() {
    let (munged, auth) = start();
    // The version, the form, and its fate by default and with block_zero_hash.
    let cases = [
        (Version::NEWEST, Coverage::Empty, [false, false]),
        (Version::V20_11, Coverage::Empty, [false, false]),
        (Version::NEWEST, Coverage::KindOnly, [false, false]),
        (Version::V22_05, Coverage::KindOnly, [false, false]),
        (Version::V22_05, Coverage::KindOnlySwapped, [false, false]),
        (Version::V21_08, Coverage::KindOnlySwapped, [true, false]),
        (Version::V20_11, Coverage::KindOnly, [true, false]),
        (Version::NEWEST, Coverage::Hashed(Suite::Sha3), [true, true]),
    ];
    for (version, coverage, fates) in cases {
        for (column, fate) in fates.into_iter().enumerate() {
            let block_zero_hash = column == 1;
            auth.reconfigure(Settings { block_zero_hash, ..munged.settings() });
            let verdict = auth.verify(&ping_with(&munged, version, coverage).await).await;
            assert_eq!(verdict.is_ok(), fate, "{version} {coverage:?} {column}");
        }
    }
}

#[tokio::test]
async fn only_an_old_controllers_requests_may_lack_a_digest() {
    let (munged, auth) = start();
    let passes = async |uid, version, msg_type: MsgType| {
        munged.act_as(uid, uid);
        let token = munged.token(&Coverage::KindOnly.make(msg_type.0, b"")).await.unwrap();
        let mut frame = Frame::new(version, &Message::Ping);
        frame.header.msg_type = msg_type;
        frame.auth = Some(AuthBlock::new(AuthBlock::MUNGE, &token));
        let verdict = auth.verify(&frame).await;
        assert!(matches!(verdict, Ok(_) | Err(AuthError::TypeOnly { .. })), "{verdict:?}");
        verdict.is_ok()
    };
    let mut readable = Vec::new();
    for &msg_type in MsgType::ALL {
        assert!(!passes(SLURM_UID, Version::V22_05, msg_type).await, "{msg_type}");
        assert!(!passes(1000, Version::V21_08, msg_type).await, "{msg_type}");
        if passes(SLURM_UID, Version::V21_08, msg_type).await && msg_type.exists_in(Version::V21_08)
        {
            readable.push(msg_type.0);
        }
    }
    assert_eq!(readable, [1001, 1003, 1004, 1005, 1008, 1011, 1015, 1017]);
    assert!(!passes(0, Version::V21_08, MsgType::REQUEST_LAUNCH_TASKS).await);
}

#[tokio::test]
async fn a_reply_takes_the_requests_suite_and_only_its_user_can_open_it() {
    let (munged, auth) = start();
    let cases = [
        (1000, Version::NEWEST, Coverage::Hashed(Suite::Sha3), Suite::Sha3),
        (SLURM_UID, Version::V20_11, Coverage::KindOnlySwapped, Suite::K12),
    ];
    for (uid, version, coverage, suite) in cases {
        munged.act_as(uid, uid);
        let request = ping_with(&munged, version, coverage).await;
        let requester = auth.verify(&request).await.unwrap();
        let mut reply = Frame::new(version, &Message::ForwardFailed);
        auth.sign_reply(&mut reply, &requester).await.unwrap();
        munged.act_as(1001, 1001);
        if uid != SLURM_UID {
            assert!(matches!(token_error(&auth, &reply).await, TokenError::WrongReader));
            munged.act_as(uid, uid);
        }
        assert_eq!(auth.verify(&reply).await.unwrap().suite(), Some(suite));
    }
}

#[tokio::test]
async fn clock_and_key_faults_are_named() {
    let (munged, auth) = start();
    let frame = signed(&auth, Reader::Any).await;
    munged.set_clock_shift(1000);
    let error = token_error(&auth, &frame).await;
    assert!(matches!(error, TokenError::Expired { age: 1000.., ttl: 300 }));
    munged.set_clock_shift(-1000);
    assert!(matches!(token_error(&auth, &frame).await, TokenError::Rewound { ahead: 301..=1000 }));
    let (_other_munged, other) = start();
    assert!(matches!(token_error(&other, &frame).await, TokenError::OtherKey));
}

#[tokio::test]
async fn a_token_is_good_once_for_each_daemon_only_on_a_shared_host() {
    let (munged, alone) = start();
    let frame = signed(&alone, Reader::Any).await;
    alone.verify(&frame).await.unwrap();
    assert!(matches!(token_error(&alone, &frame).await, TokenError::Replayed));

    let settings = Settings { shared_host: true, ..munged.settings() };
    let sharing = Authenticator::new(settings.clone());
    sharing.verify(&frame).await.unwrap();
    sharing.reconfigure(settings);
    let token = frame.auth.as_ref().unwrap().token().unwrap();
    for spelling in [token.to_vec(), [b" \n", token].concat(), [token, b"tail"].concat()] {
        let auth = Some(AuthBlock::new(AuthBlock::MUNGE, &spelling));
        let again = Frame { auth, ..frame.clone() };
        assert!(matches!(token_error(&sharing, &again).await, TokenError::Replayed));
    }
}

#[tokio::test]
async fn a_lost_answer_is_not_taken_for_a_replay() {
    let (munged, auth) = start();
    let frame = signed(&auth, Reader::Any).await;
    munged.lose_answers(2);
    auth.verify(&frame).await.unwrap();
    munged.lose_answers(u32::MAX);
    assert!(matches!(token_error(&auth, &frame).await, TokenError::DaemonDown { .. }));
}

#[tokio::test]
async fn a_missing_or_stuck_munged_is_reported_by_its_socket() {
    let (munged, auth) = start();
    auth.self_test().await.unwrap();
    let frame = signed(&auth, Reader::Any).await;
    let (missing, stuck) =
        (munged.socket().with_extension("a"), munged.socket().with_extension("b"));
    let _never_accepts = tokio::net::UnixListener::bind(&stuck).unwrap();
    // A missing socket is awaited for half of the timeout.
    let cases = [(missing, 2000, ErrorKind::NotFound), (stuck, 20, ErrorKind::TimedOut)];
    tokio::time::pause();
    for (path, millis, kind) in cases {
        let backend = Backend::Munge { socket: path.clone(), ttl: None };
        let timeout = Duration::from_millis(millis);
        auth.reconfigure(Settings { backend, timeout, ..Settings::default() });
        let TokenError::DaemonDown { socket, cause } = token_error(&auth, &frame).await else {
            panic!("munged is not reported as down");
        };
        assert_eq!((socket, cause.kind()), (path, kind));
    }
}

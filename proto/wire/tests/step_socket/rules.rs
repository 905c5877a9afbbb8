//! Edges that no capture shows.

use slurmd_wire::step_socket::{
    FormatError, Request, Response, StepState, handshake, parse_socket_name, socket_name,
};
use slurmd_wire::{ReturnCode, StepId, Version};

fn words(words: &[i32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

#[test]
fn a_newer_peer_is_met_at_our_newest_and_an_older_one_is_not() {
    assert_eq!(handshake::decode(&words(&[60 << 8])), Ok(Some((Version::NEWEST, 4))));
    assert_eq!(handshake::decode(&words(&[37 << 8])), Err(FormatError::Version(37 << 8)));
    assert_eq!(handshake::decode(&handshake::REJECTION), Err(FormatError::Version(-1)));
}

#[test]
fn a_request_from_a_later_release_is_unknown() {
    let version = Version::V25_05;
    let unknown = FormatError::UnknownRequest { code: 1, version };
    assert_eq!(Request::Sluid.encode(version), Err(unknown.clone()));
    assert_eq!(Request::decode(&words(&[1]), version), Err(unknown));
}

#[test]
fn state_three_changed_its_meaning() {
    for (version, state) in
        [(Version::V23_02, StepState::Ending), (Version::V23_11, StepState::Cancelled)]
    {
        let decoded = Response::decode(&words(&[3]), &Request::State, version);
        assert_eq!(decoded, Ok(Some((Response::State(state), 4))));
    }
    let cancelled = Response::State(StepState::Cancelled);
    assert_eq!(cancelled.encode(&Request::State, Version::V23_02), Ok(words(&[2])));
}

#[test]
fn only_the_first_word_tells_success_from_failure() {
    for (answer, code) in [([0, 3], 0), ([-1, 0], -1), ([-1, 4028], 4028)] {
        let decoded = Response::decode(&words(&answer), &Request::Terminate, Version::NEWEST);
        assert_eq!(decoded, Ok(Some((Response::Done(ReturnCode(code)), 8))));
    }
}

#[test]
fn an_excessive_length_fails_before_its_bytes_arrive() {
    let heads: [&[i32]; 5] = [&[4022], &[4, 9, 0], &[16], &[24, 0, 0], &[27, 0]];
    for head in heads {
        for length in [-1, 128 * 1024 + 1] {
            let decoded = Request::decode(&words(&[head, &[length]].concat()), Version::NEWEST);
            assert!(matches!(decoded, Err(FormatError::Malformed(_))), "{head:?}: {decoded:?}");
        }
    }
    let decoded = Response::decode(&words(&[i32::MAX]), &Request::Pids, Version::NEWEST);
    assert!(matches!(decoded, Err(FormatError::Malformed(_))), "{decoded:?}");
}

#[test]
fn a_short_packed_value_is_an_error_and_no_reason_to_wait() {
    let decoded = Request::decode(&words(&[16, 4, 0]), Version::NEWEST);
    assert!(matches!(decoded, Err(FormatError::Malformed(_))), "{decoded:?}");
}

#[test]
fn a_response_must_fit_its_request() {
    let encoded = Response::Uid(0).encode(&Request::NodeId, Version::NEWEST);
    assert_eq!(encoded, Err(FormatError::WrongResponse { code: 21 }));
}

#[test]
fn socket_names() {
    let component = StepId { het_component: Some(1), ..StepId::new(7, 0) };
    for (node, name, id) in [
        ("n1", "n1_7.4294967291", StepId::new(7, StepId::BATCH)),
        ("gpu_2.3", "gpu_2.3_7.0.1", component),
    ] {
        assert_eq!(socket_name(node, id), name);
        assert_eq!(parse_socket_name(node, name), Some(id));
    }
    let others = ["n10_7.0", "n1_2_7.0", "n1_2.3_7.0", "cred_state", "n1_7", "n1_7.", "n1_7.0."];
    let misspelt = ["n1_07.0", "n1_+7.0", "n1_7.0.1.2", "n1_7.4294967296"];
    for name in others.into_iter().chain(misspelt) {
        assert_eq!(parse_socket_name("n1", name), None, "{name}");
    }
}

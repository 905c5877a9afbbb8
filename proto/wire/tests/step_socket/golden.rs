//! Exchanges between stock programs and stock stepds on x86-64. Each line holds a request and its
//! answer; the first is the handshake.

use slurmd_wire::step_socket::{
    Controllers, Request, Response, Signal, StepState, Task, handshake,
};
use slurmd_wire::{ReturnCode, Version};

const CAPTURES: [(Version, &str); 3] = [
    (Version::V22_05, include_str!("golden/22.05.hex")),
    (Version::V24_11, include_str!("golden/24.11.hex")),
    (Version::V26_05, include_str!("golden/26.05.hex")),
];

fn bytes(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).expect("hexadecimal");
    (0..hex.len()).step_by(2).map(byte).collect()
}

/// Decodes a capture, and checks that encoding gives back the same bytes.
fn exchanges(version: Version, capture: &str) -> Vec<(Request, Response)> {
    let mut lines = capture.lines().filter_map(|line| line.split_once(' '));
    let (greeting, reply) = lines.next().expect("a handshake");
    assert_eq!(handshake::decode(&bytes(greeting)), Ok(Some((version, 4))));
    assert_eq!(bytes(reply), handshake::encode(version));
    let exchange = |(asked, answered)| {
        let (asked, answered) = (bytes(asked), bytes(answered));
        let (request, _) = Request::decode(&asked, version).expect("valid").expect("whole");
        let (response, _) =
            Response::decode(&answered, &request, version).expect("valid").expect("whole");
        assert_eq!(request.encode(version), Ok(asked));
        assert_eq!(response.encode(&request, version), Ok(answered));
        (request, response)
    };
    lines.map(exchange).collect()
}

#[test]
fn commands_and_small_answers() {
    for (version, capture) in CAPTURES {
        let controllers = (version >= Version::V23_11).then(|| Controllers {
            addresses: vec!["127.0.0.1".into()],
            shared_address: String::new(),
            first_port: 6817,
            port_count: 1,
        });
        let done = Response::Done(ReturnCode::SUCCESS);
        let mut expected = vec![
            (Request::State, Response::State(StepState::Running)),
            (Request::Uid, Response::Uid(1000)),
            (Request::Notify(Some("hello there".into())), done.clone()),
            (Request::Signal(Signal { signal: 10, ..Signal::default() }), done.clone()),
            (Request::Suspend, done.clone()),
            (Request::Resume, done.clone()),
            (Request::Reconfigure(controllers), done),
        ];
        if version == Version::V26_05 {
            expected.push((Request::Sluid, Response::Sluid(0x2956_8ab2_f6a5_b400)));
            expected.push((Request::MemoryLimits, Response::MemoryLimits { job: 100, step: 0 }));
        }
        let found = exchanges(version, capture);
        for exchange in expected {
            assert!(found.contains(&exchange), "{version}: {exchange:?}");
        }
    }
}

#[test]
fn what_listpids_sees() {
    let (version, capture) = CAPTURES[0];
    let task = |id| Task { local_id: id, global_id: id, pid: 127 + id, exited: false, status: -1 };
    assert_eq!(
        exchanges(version, capture)[..2],
        [
            (Request::Tasks, Response::Tasks((0..3).map(task).collect())),
            (Request::Pids, Response::Pids(vec![153, 152, 154, 127, 128, 129])),
        ]
    );
}

#[test]
fn accounting_travels_both_ways() {
    for (version, capture) in CAPTURES {
        let mut accounts = Vec::new();
        for exchange in exchanges(version, capture) {
            match exchange {
                (Request::Completion(done), _) => {
                    assert_eq!((done.first_rank, done.last_rank, done.status), (1, 8, 3 << 8));
                    accounts.extend(done.accounting);
                }
                (_, Response::Stat { accounting, task_count }) => {
                    assert_eq!(task_count, 1);
                    accounts.extend(accounting.map(|boxed| *boxed));
                }
                _ => {}
            }
        }
        assert_eq!(accounts.len(), 2, "{version}");
        assert!(accounts.iter().all(|account| account.tres_ids == [1, 2, 3, 4, 5, 6, 7, 8]));
    }
}

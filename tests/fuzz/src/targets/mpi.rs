//! What tasks, other nodes and libpmix's process say to a step's PMI and PMIx servers.

use slurmd_pmi::MailboxName;
use slurmd_pmi::server::dialect::Dialect;
use slurmd_pmi::server::spawn;
use slurmd_pmix::channel::Report;
use slurmd_pmix::message::{Body, ByteOrder, Message};
use slurmd_wire::pmi2::{FenceOut, Pair, RingSpan, Spawn, SpawnResult, TreeMessage};

use super::wire::{at_each_version, versioned};
use crate::fixtures::block_on;
use crate::{Parser, Target, samples};

pub const TARGET: Target = Target {
    name: "mpi",
    sources: &["crates/pmi/src/server/spawn.rs", "crates/pmi/src/mailbox.rs"],
    parsers: &[
        Parser { read: |bytes| commands(Dialect::One, bytes), seeds: || samples::of(&[PMI1]) },
        Parser {
            read: |bytes| commands(Dialect::Two, bytes),
            seeds: || vec![counted(PMI2.as_bytes())],
        },
        Parser {
            read: |bytes| commands(Dialect::Two, &counted(bytes)),
            seeds: || samples::of(&[PMI2]),
        },
        Parser { read: versioned::<TreeMessage>, seeds: tree_messages },
        Parser {
            read: versioned::<SpawnResult>,
            seeds: || at_each_version(&SpawnResult::default()),
        },
        Parser {
            read: mailbox,
            seeds: || samples::of(&["/a/sock.pmi2.7.0", "stepd.slurm.pmix.-5.1"]),
        },
        Parser { read: pmix_message, seeds: pmix_messages },
        Parser {
            read: host_report,
            seeds: || (0..10).map(|kind| vec![kind, 1, 1, 1, 1, 1, 0, 0, 0]).collect(),
        },
    ],
};

const PMI1: &str = "mcmd=spawn\nnprocs=2\nexecname=a\narg1=x\nargcnt=1\npreput_num=1\npreput_key_0=k\n\
    preput_val_0=v\ninfo_num=0\nendcmd\ncmd=put key=a value=b\n";
const PMI2: &str = "cmd=spawn;ncmds=1;preputcount=1;ppkey0=k;ppval0=v;;w;subcmd=a;maxprocs=2;argc=1;\
    argv0=x;infokeycount=1;infokey0=host;infoval0=n1;";

fn commands(dialect: Dialect, mut bytes: &[u8]) {
    let mut all = Vec::new();
    while let Ok(command) = block_on(dialect.read(&mut bytes)) {
        let kept: usize = command.fields.iter().map(|it| it.key.len() + it.value.len()).sum();
        assert!(kept <= command.length);
        let _ = dialect.reply(command.name()).with_some("thrid", command.get("thrid")).into_bytes();
        spawn::from_pmi2(&command);
        all.push(command);
    }
    spawn::from_pmi1(&all[..all.len().min(1)]);
    spawn::from_pmi1(&all);
}

fn counted(command: &[u8]) -> Vec<u8> {
    [format!("{:<6}", command.len()).as_bytes(), command].concat()
}

fn tree_messages() -> Vec<Vec<u8>> {
    let pair = Pair { key: "key".into(), value: "value".into() };
    let messages = [
        TreeMessage::default(),
        TreeMessage::FenceOut(FenceOut { sequence: 1, pairs: vec![pair.clone()] }),
        TreeMessage::Spawn(Spawn { programs: vec![Default::default()], ..Spawn::default() }),
        TreeMessage::Publish(pair),
        TreeMessage::RingOut(RingSpan::default()),
    ];
    messages.iter().flat_map(at_each_version).collect()
}

fn mailbox(address: &[u8]) {
    if let Some(name) = MailboxName::in_address(address) {
        assert_eq!(MailboxName::in_address(name.to_string().as_bytes()), Some(name));
    }
}

/// Tries it also with its length put right.
fn pmix_message(bytes: &[u8]) {
    let mut fitted = bytes.to_vec();
    if let Some(([.., l0, l1, l2, l3, _], body)) = fitted.split_first_chunk_mut::<21>() {
        [*l0, *l1, *l2, *l3] = u32::try_from(body.len()).expect("a short input").to_be_bytes();
    }
    for message in [bytes, &fitted].into_iter().flat_map(Message::decode) {
        assert_eq!(Message::decode(&message.encode(ByteOrder::Native)), Ok(message));
    }
}

fn pmix_messages() -> Vec<Vec<u8>> {
    let body = Body::Greeting(b"\0\0\0\0\0\0\0\x01\0\0\0\x02n\0\0\0\0\0".into());
    vec![Message { sender: 1, sequence: 2, port: None, body }.encode(ByteOrder::Network)]
}

/// That process runs as the job's user.
fn host_report(bytes: &[u8]) {
    let _ = slurmd_link::decode_value::<Report>(bytes);
}

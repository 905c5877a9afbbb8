//! Blocks that no sbcast would send, and destinations that hang.

use slurmd_tests::frame::{Answer, VERSION, exchange, request, token};
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(every_block_is_checked),
    test!(an_empty_file_arrives).on(Debian::ALL),
    test!(a_hung_write_blocks_nothing_and_ends_with_its_job),
    test!(a_file_waits_for_the_jobs_private_directories),
];

const FILE_BCAST: u16 = 6014;
const LAST: u16 = 2;
const LIBRARY: u16 = 4;
const EXECUTABLE: u16 = 8;
const DONE: Answer = Answer::ReturnCode(0);
const INVALID: Answer = Answer::ReturnCode(22);
const BAD_CREDENTIAL: Answer = Answer::ReturnCode(4004);

fn words(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

fn text(text: &str) -> Vec<u8> {
    let length = u32::try_from(text.len() + 1).expect("a short text");
    [&words(&[length]), text.as_bytes(), b"\0"].concat()
}

/// What the controller would sign for alice, in 24.11's layout.
fn content(group: u32, expires: u32, nodes: &str) -> Vec<u8> {
    let [uid, gid] = ["id -u", "id -g"].map(|id| out(id).parse().expect("a number"));
    let rest = words(&[0, 0, 0, 1, group, 0, 0, 1, 0, expires, 7, 0, 0]);
    [words(&[uid, gid]), text("alice"), rest, text(nodes)].concat()
}

fn signature(signer: &'static str, content: &[u8]) -> Vec<u8> {
    let escaped: String = content.iter().map(|byte| format!(r"\x{byte:02x}")).collect();
    text(&sh(&format!("printf '{escaped}' | munge")).user(signer).out())
}

fn signed(signer: &'static str, content: &[u8]) -> Vec<u8> {
    [content, &signature(signer, content)].concat()
}

/// Sends a block of a file that has two, of one byte each.
fn send(user: &'static str, credential: &[u8], name: &str, number: u32, flags: u16) -> Answer {
    let flags = u32::from(flags | if number == 2 { LAST } else { 0 });
    let body = [
        &words(&[number, flags])[..],
        &0o644_u16.to_be_bytes(),
        &words(&[0; 7]),
        &text(name),
        &words(&[0, 1, 1, 0, number - 1, 0, 2, 1]),
        b"x",
        credential,
    ]
    .concat();
    exchange(17001, &request(VERSION, FILE_BCAST, &token(user, FILE_BCAST, &body), &body))
}

/// CVE-2023-49938 and CVE-2026-65107.
fn every_block_is_checked() {
    let _cluster = Cluster::new(1).start();
    let (honest, with_root_group) = (content(100, u32::MAX, "n1"), content(0, u32::MAX, "n1"));
    let fresh = || signed("slurm", &honest);
    let altered = [&with_root_group[..], &signature("slurm", &honest)].concat();
    for forged in
        [&altered, &signed("alice", &honest), &signed("slurm", &content(100, u32::MAX, "n2"))]
    {
        for flags in [0, LIBRARY] {
            assert!(send("alice", forged, "/tmp/file", 1, flags).is_refusal());
        }
    }
    let expired = signed("slurm", &content(100, 2, "n1"));
    assert_eq!(send("alice", &expired, "/tmp/file", 1, 0), Answer::ReturnCode(4007));
    assert_eq!(send("alice", &fresh(), "", 1, 0), INVALID);
    assert_eq!(send("alice", &fresh(), "lib.so", 1, LIBRARY), INVALID);
    assert!(!exists("/tmp/file"));

    let credential = fresh();
    assert_eq!(send("bob", &credential, "/tmp/file", 1, 0), BAD_CREDENTIAL);
    assert_eq!(send("alice", &credential, "/tmp/file", 1, EXECUTABLE), DONE);
    let writer = processes("slurmd-bcast").pop().expect("a writer");
    let status = read(format!("/proc/{}/status", writer.pid));
    assert_matches(&status, &format!(r"(?s)Uid:(\t{}){{4}}\n.*Groups:\t100 *\n", out("id -u")));
    let altered = [&with_root_group[..], &credential[honest.len()..]].concat();
    assert!(send("bob", &credential, "/tmp/file", 2, 0).is_refusal());
    assert!(send("alice", &altered, "/tmp/file", 2, 0).is_refusal());
    // A repeated block is written once.
    assert_eq!(send("alice", &credential, "/tmp/file", 1, EXECUTABLE), DONE);
    assert_eq!(send("alice", &credential, "/tmp/file", 2, EXECUTABLE), DONE);
    assert_eq!(read("/tmp/file"), "xx");
    assert!(send("alice", &altered, "lib.so", 1, LIBRARY).is_refusal());
    assert_eq!(send("alice", &credential, "../lib.so", 1, LIBRARY), INVALID);
    assert!(!exists("/tmp/lib.so") && !exists("/tmp/file_libs/lib.so"));

    let credential = fresh();
    assert_eq!(send("alice", &credential, "/tmp/gap", 1, 0), DONE);
    assert_eq!(send("alice", &credential, "/tmp/gap", 3, 0), INVALID);
    assert!(!exists("/tmp/gap"));

    // A library that breaks off goes, and its whole executable stays.
    let credential = fresh();
    assert_eq!(send("alice", &credential, "/tmp/program", 1, EXECUTABLE), DONE);
    assert_eq!(send("alice", &credential, "/tmp/program", 2, EXECUTABLE), DONE);
    assert_eq!(send("alice", &credential, "lib.so", 1, LIBRARY), DONE);
    until_eq(|| root("find /tmp/program_libs -type f -exec cat {} + || true"), "x");
    assert_eq!(send("alice", &credential, "lib.so", 3, LIBRARY), INVALID);
    assert!(exists("/tmp/program") && root("ls -A /tmp/program_libs").is_empty());
    until_eq(|| processes("slurmd-bcast"), []);
}

fn a_hung_write_blocks_nothing_and_ends_with_its_job() {
    let cluster = Cluster::new(1).start();
    out("salloc --no-shell; echo content >data; mkfifo /tmp/unread");
    let hung = spawn("sbcast -j1 -f -t 100 data /tmp/unread");
    until_eq(|| processes("slurmd-bcast").len(), 1);
    out("sbcast -j1 data /tmp/copy");
    assert_eq!(out("srun --jobid=1 cat /tmp/copy"), "content");
    out("scancel 1");
    assert_contains(&hung.wait().fails().stderr, "revoked");
    until_eq(|| processes("slurmd-bcast"), []);
    cluster.wait_idle();
}

fn a_file_waits_for_the_jobs_private_directories() {
    write("/etc/slurm/job_container.conf", "AutoBasePath=true\nBasePath=/var/scratch\n");
    let prolog = script(
        "/opt/prolog",
        "until [ $SLURMD_NODENAME = n1 -o -e /home/alice/go ]; do sleep 0.1; done",
    );
    let cluster = Cluster::new(2).set("JobContainerType", "job_container/tmpfs");
    let cluster = cluster.set("PrologFlags", "Contain").set("Prolog", prolog).start();
    write("data", "content\n");
    let job = Job::submit("-N2", "sbcast -t 100 data /tmp/copy && srun cat /tmp/copy");
    until_contains(|| cluster.log("n2"), "sbcast req_uid");
    write("go", "");
    assert_eq!(job.wait_state("COMPLETED").output(), "content\ncontent\n");
}

/// Stock 26.05 fails it.
fn an_empty_file_arrives() {
    let _cluster = Cluster::new(1).start();
    out(": >empty; salloc sbcast empty /tmp/copy; cmp empty /tmp/copy");
}

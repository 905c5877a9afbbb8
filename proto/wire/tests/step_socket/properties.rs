//! Every exchange survives every version, and no bytes upset a decoder.

use fastrand::Rng;
use slurmd_wire::step_socket::{
    Attach, AttachedTask, Controllers, FormatError, GroupEntry, HostEntry, Lookup, MOUNT_NAMESPACE,
    PasswdEntry, Request, Response, Signal, StepState, Task,
};
use slurmd_wire::{JobAccounting, KillFlags, ReturnCode, StepComplete, StepId, Text, Version};

fn several<T>(rng: &mut Rng, most: usize, make: impl Fn(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

fn task(rng: &mut Rng) -> Task {
    let [local_id, global_id, pid] = [(); 3].map(|()| rng.u32(..));
    Task { local_id, global_id, pid, exited: rng.bool(), status: rng.i32(..) }
}

/// One exchange of each kind, with only what `version` can carry.
fn exchanges(rng: &mut Rng, version: Version) -> Vec<(Request, Response)> {
    let [a, b, c, d] = [(); 4].map(|()| rng.u32(..));
    let [job, step] = [(); 2].map(|()| rng.u64(..));
    let (small, flags, yes) = (rng.u16(..), rng.u16(..), rng.bool());
    let code = if rng.bool() { 0 } else { rng.i32(..) };
    let text = Text::from(several(rng, 20, |rng| rng.u8(1..)));
    let hosts = several(rng, 3, |rng| format!("ctl{}", rng.u16(..)));
    let (pids, tasks) = (several(rng, 4, |rng| rng.u32(..)), several(rng, 3, task));
    let accounting = rng.bool().then(|| JobAccounting {
        user_cpu_seconds: rng.u64(..),
        tres_ids: vec![1, 2],
        ..JobAccounting::default()
    });
    let state = [StepState::NotRunning, StepState::Starting, StepState::Ending][rng.usize(..3)];

    let maybe_text = yes.then(|| text.clone());
    let lookup = Lookup { mode: a, id: b, name: text.clone() };
    let flags = KillFlags::from_bits_retain(flags);
    let controllers = Controllers {
        shared_address: hosts.last().cloned().unwrap_or_default(),
        addresses: hosts,
        first_port: a,
        port_count: small,
    };
    let has_step = version >= Version::V24_05;
    let completion = StepComplete {
        step_id: if has_step { StepId::new(0, d) } else { StepId::default() },
        first_rank: a,
        last_rank: b,
        status: c,
        accounting: accounting.clone(),
        send_to_stepmgr: yes && has_step,
    };
    let step = if version < Version::V26_05 { step } else { 0 };
    let (name, other) = (text.clone(), Text::from("other"));
    let group = GroupEntry { name: name.clone(), gid: a, member: other.clone() };
    let address = if yes { a.to_be_bytes().into() } else { [small; 8].into() };
    let host = HostEntry { name: name.clone(), aliases: vec![other.clone()], address };
    let passwd = PasswdEntry { name, uid: a, gid: b, home: other, ..PasswdEntry::default() };
    let usage = accounting.clone().map(Box::new);
    let attach = Request::Attach(Box::new(Attach {
        tls_certificate: maybe_text.clone().filter(|_| version >= Version::V25_05),
        stdio: Some((address, small).into()),
        messages: yes.then(|| (address, !small).into()),
        key: text.to_vec(),
        uid: a,
        protocol: small,
    }));
    let attached = AttachedTask { global_id: a, pid: b, program: maybe_text.clone() };
    let mut all = vec![
        (attach.clone(), Response::Attached(ReturnCode::STEP_NOT_RUNNING, Vec::new())),
        (attach, Response::Attached(ReturnCode::SUCCESS, vec![attached, AttachedTask::default()])),
        (Request::Passwd(lookup.clone()), Response::Passwd(passwd)),
        (Request::Group(lookup.clone()), Response::Groups(vec![group, GroupEntry::default()])),
        (Request::Host { mode: a, name: text.clone() }, Response::Host(host)),
        (Request::MountNamespace, Response::Namespaces(vec![MOUNT_NAMESPACE])),
        (Request::State, Response::State(state)),
        (Request::DaemonPid, Response::DaemonPid(a)),
        (Request::HasPid(a), Response::HasPid(yes)),
        (Request::Pids, Response::Pids(pids)),
        (Request::Tasks, Response::Tasks(tasks)),
        (Request::MemoryLimits, Response::MemoryLimits { job, step }),
        (Request::Uid, Response::Uid(a)),
        (Request::NodeId, Response::NodeId(a)),
        (Request::Stat, Response::Stat { accounting: accounting.map(Box::new), task_count: a }),
        (Request::X11Display, Response::X11Display { display: a, xauthority: maybe_text.clone() }),
        (Request::Passwd(lookup.clone()), Response::NotHere),
        (Request::Group(lookup), Response::NotHere),
        (Request::Host { mode: a, name: text.clone() }, Response::NotHere),
        (Request::MountNamespace, Response::NotHere),
    ];
    let commands = [
        Request::Signal(Signal { signal: small, flags, details: text, requester: a }),
        Request::Adopt(a),
        Request::Terminate,
        Request::Suspend,
        Request::Resume,
        Request::Notify(maybe_text),
        Request::Reconfigure((yes && version >= Version::V23_11).then_some(controllers)),
        Request::Completion(Box::new(completion)),
    ];
    all.extend(commands.map(|command| (command, Response::Done(ReturnCode(code)))));
    if version >= Version::V25_11 {
        all.push((Request::Sluid, Response::Sluid(job)));
        all.push((Request::Namespaces, Response::NotHere));
        all.push((Request::Namespaces, Response::Namespaces(vec![a, MOUNT_NAMESPACE])));
    }
    if version >= Version::V26_05 {
        all.push((Request::LimitMemory(job), Response::Done(ReturnCode(code))));
        all.push((Request::JobUsage, Response::JobUsage(usage)));
    }
    all
}

fn for_many_exchanges(
    check: impl Fn(&mut Rng, Version, Request, Response) -> Result<(), FormatError>,
) {
    for (seed, version) in (0..256).zip(Version::ALL.into_iter().cycle()) {
        let mut rng = Rng::with_seed(seed);
        for (request, response) in exchanges(&mut rng, version) {
            assert_eq!(check(&mut rng, version, request, response), Ok(()), "seed {seed}");
        }
    }
}

fn with_tail(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    [bytes, &several(rng, 300, |rng| rng.u8(..))].concat()
}

fn damaged(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..rng.usize(1..6) {
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
    }
    with_tail(rng, &bytes)
}

#[test]
fn a_message_is_found_exactly_when_all_of_it_has_arrived() {
    for_many_exchanges(|rng, version, request, response| {
        let asked = request.encode(version)?;
        let answered = response.encode(&request, version)?;
        for end in 0..asked.len() {
            assert_eq!(Request::decode(&asked[..end], version)?, None);
        }
        for end in 0..answered.len() {
            assert_eq!(Response::decode(&answered[..end], &request, version)?, None);
        }
        let found = Response::decode(&with_tail(rng, &answered), &request, version)?;
        assert_eq!(found, Some((response, answered.len())));
        let found = Request::decode(&with_tail(rng, &asked), version)?;
        assert_eq!(found, Some((request, asked.len())));
        Ok(())
    });
}

#[test]
fn whatever_damaged_bytes_decode_to_can_be_passed_on() {
    for_many_exchanges(|rng, version, request, response| {
        let bytes = damaged(rng, request.encode(version)?);
        if let Ok(Some((found, _))) = Request::decode(&bytes, version) {
            let again = Request::decode(&found.encode(version)?, version)?;
            assert_eq!(again.map(|(request, _)| request), Some(found));
        }
        let bytes = damaged(rng, response.encode(&request, version)?);
        if let Ok(Some((found, _))) = Response::decode(&bytes, &request, version) {
            let again = Response::decode(&found.encode(&request, version)?, &request, version)?;
            assert_eq!(again.map(|(response, _)| response), Some(found));
        }
        Ok(())
    });
}

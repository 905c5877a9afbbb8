use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::test_runner::RngSeed;
use slurmd_wire::{INFINITE, Wire};

use super::*;

#[derive(Clone, Debug)]
enum Event {
    Start(Box<StepCreate>),
    End(Index),
    Lose(Index),
    Restart,
}

const OPTIONS: [&str; 32] = [
    "N=2 n=2",
    "N=3 n=5",
    "max=3 n=3",
    "n=2",
    "n=4",
    "n=any c=2",
    "c=2",
    "m=1",
    "m=22",
    "m=800032",
    "m=4 plane=2",
    "per-core=1",
    "threads=1",
    "r=1",
    "w=n2",
    "x=n1",
    "mem=150",
    "mem-per-cpu=120",
    "ports=0",
    "ports=3",
    "gres=gpu:1",
    "gres=shard:3",
    "total=gpu:3",
    "task=gpu:a:1",
    "per-gpu=2",
    "cpus-per=gpu:2",
    "mem-per=gpu:90",
    "whole",
    "overlap",
    "overcommit",
    "launcher",
    "per-node=2",
];

fn usual() -> impl Strategy<Value = StepCreate> {
    subsequence(&OPTIONS[..], 0..5).prop_map(|options| srun(&options.join(" ")))
}

/// What no srun would send.
fn extreme() -> impl Strategy<Value = StepCreate> {
    let long = || select(vec![0, 1, 2, 600, 0xffff, 1 << 31, NO_VAL - 1, NO_VAL, INFINITE]);
    let short = || select(vec![0, 1, 2, 0x7fff, 0xfffd, 0xfffe, 0xffff]);
    let huge = select(vec![1, 1 << 32, u64::MAX >> 1, u64::MAX]);
    let changes = vec((0..20, long(), short(), huge), 1..5);
    (usual(), changes).prop_map(|(mut step, changes)| {
        for (field, long, short, huge) in changes {
            let gpus = Some(format!("gres/gpu:{huge}").into());
            match field {
                0 => step.min_nodes = long,
                1 => step.max_nodes = long,
                2 => step.task_count = long,
                3 => step.cpu_count = long,
                4 => step.task_distribution = long,
                5 => step.flags = StepFlags::from_bits_retain(long),
                6 => step.plane_size = short,
                7 => step.threads_per_core = short,
                8 => step.tasks_per_core = short,
                9 => step.tasks_per_tres = short,
                10 => step.relative = Some(short),
                11 => step.reserved_port_count = Some(short),
                12 => step.memory = huge,
                13 => step.tres.total = gpus,
                14 => step.tres.per_node = gpus,
                15 => step.tres.per_socket = gpus,
                16 => step.tres.per_task = gpus,
                17 => step.tres.cpus_per_tres = gpus,
                18 => step.tres.memory_per_tres = gpus,
                _ => step.tres.per_task = Some(format!("cpu:{huge}").into()),
            }
        }
        step
    })
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        20 => usual().prop_map(Box::new).prop_map(Event::Start),
        10 => extreme().prop_map(Box::new).prop_map(Event::Start),
        10 => any::<Index>().prop_map(Event::End),
        1 => any::<Index>().prop_map(Event::Lose),
        3 => Just(Event::Restart),
    ];
    vec(event, 1..60)
}

const SHARDS: u64 = 4;

fn allocations() -> impl Strategy<Value = StepmgrRecords> {
    (vec((1..3u16, 1..4u16, 1..3u16), 1..5), any::<bool>()).prop_map(|(shapes, by_cpu)| {
        let mut records = records(&shapes);
        add_devices(&mut records, "gpu", Some("a"), &[0, 1]);
        add_devices(&mut records, "gpu", Some("b"), &[2]);
        add_devices(&mut records, "shard", None, &[0, 1]);
        records.job.gres[2].shares = vec![vec![SHARDS; 8]; shapes.len()];
        records.job.reserved_ports = Some("100-111".into());
        if by_cpu {
            records.job.resources.as_mut().unwrap().select_flags = 0x11;
        }
        records
    })
}

/// Goes by the grants alone, and not by the ledger.
fn assert_nothing_is_given_twice(records: &StepmgrRecords, running: &[Grant]) {
    let (mut cores, mut ports) = (BTreeSet::new(), BTreeSet::new());
    let (mut devices, mut memory) = (BTreeMap::new(), BTreeMap::new());
    for (grant, node) in running.iter().flat_map(|g| g.nodes.iter().map(move |node| (g, node))) {
        assert!(grant.ports.iter().all(|port| ports.insert((&node.name, port))));
        if grant.kind != GrantKind::Exclusive {
            continue;
        }
        assert!(!node.cores.is_empty());
        assert!(node.cores.iter().all(|core| cores.insert((&node.name, core))));
        let held = memory.entry(&node.name).or_insert(0);
        *held += node.charged_memory;
        assert!(*held <= records.job.resources.as_ref().unwrap().memory[node.job_node]);
        for (&pool, given) in &node.gres {
            assert_eq!(given.devices.values().sum::<u64>(), given.count);
            for (device, amount) in &given.devices {
                let held = devices.entry((&node.name, pool, device)).or_insert(0);
                *held += amount;
                assert!(*held <= if pool == 2 { SHARDS } else { 1 });
            }
        }
    }
}

fn assert_is_sound(job: &Resources, grant: &Grant, version: Version) {
    let layout = job.layout(grant, version);
    let mut ids = layout.task_ids.concat();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..grant.task_count()));
    let credential = job.credential(grant, Default::default(), Default::default(), 0);
    let read = slurmd_wire::Credential::from_bytes(version, &credential.to_bytes(version)).unwrap();
    assert_eq!(read.step_gres, credential.step_gres);
    job.tres(grant);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(17),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_is_given_twice_and_all_comes_back(
        records in allocations(),
        version in select(vec![Version::V24_05, Version::V24_11, Version::V25_11, Version::V26_05]),
        events in events(),
    ) {
        let mut job = under(version, &records);
        let (mut running, mut lost) = (Vec::<Grant>::new(), Vec::new());
        for event in events {
            match event {
                Event::Start(request) => match job.demand(&request).and_then(|d| job.place(&d)) {
                    Ok(grant) => {
                        let on_lost = grant.node_names().any(|name| lost.contains(&name.to_owned()));
                        prop_assert!(!on_lost || grant.kind == GrantKind::Interactive);
                        assert_is_sound(&job, &grant, version);
                        running.push(grant);
                    }
                    Err(refusal) => prop_assert!(!refusal.is_busy() || !running.is_empty()),
                },
                Event::End(_) if running.is_empty() => {}
                Event::End(which) => job.release(&running.remove(which.index(running.len()))),
                Event::Lose(which) => {
                    let name = &which.get(&records.nodes).name;
                    job.lose_node(name);
                    lost.push(name.clone());
                }
                Event::Restart => {
                    let (stored, before) = (serde_json::to_string(&running).unwrap(), job.ledger);
                    running = serde_json::from_str(&stored).unwrap();
                    job = under(version, &records);
                    job.shrink(&lost);
                    running.iter().for_each(|grant| job.restore(grant));
                    prop_assert_eq!(&job.ledger, &before);
                }
            }
            assert_nothing_is_given_twice(&records, &running);
        }
        running.iter().for_each(|grant| job.release(grant));
        prop_assert!(job.ledger.iter().all(|held| *held == Held::default()));
    }
}

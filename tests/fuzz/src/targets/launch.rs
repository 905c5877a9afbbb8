//! All that is made of a launch: host lists, task tables, variables, file names, `--multi-prog`,
//! and the binding of CPUs, memory and devices.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use slurmd_conf::Config;
use slurmd_gres::Inventory;
use slurmd_launch::{Host, ScriptTrigger, plan_batch, plan_step, script_environment};
use slurmd_placement::{
    Allocation, Geometry, IdSet, Machine, NumaNode, SocketKind, SpecOrder, Topology, bind_batch,
    bind_step, cpu_frequency_request,
};
use slurmd_release::Release;
use slurmd_usage::StepFacts;
use slurmd_wire::{
    BatchLaunch, CpuBindFlags, LaunchFlags, LaunchTasks, MemoryBindFlags, Message, MsgType, Text,
    Version,
};

use super::{siblings, slurm_conf};
use crate::fixtures::{parts, pick, with_files};
use crate::{Parser, Target, samples};

pub const TARGET: Target = Target {
    name: "launch",
    sources: &["crates/launch/src", "crates/placement/src", "crates/gres/src/binding.rs"],
    parsers: &[
        Parser { read: message, seeds: messages },
        Parser { read: options, seeds: option_seeds },
    ],
};

const TYPES: [MsgType; 4] = [
    MsgType::REQUEST_LAUNCH_TASKS,
    MsgType::REQUEST_BATCH_JOB_LAUNCH,
    MsgType::REQUEST_LAUNCH_PROLOG,
    MsgType::REQUEST_TERMINATE_JOB,
];

/// n1 of the golden files' cluster, in one release.
struct Site {
    config: Config,
    release: Release,
    topology: Topology,
    inventory: Inventory,
    step: LaunchTasks,
    batch: BatchLaunch,
}

static SITES: LazyLock<[Site; 8]> = LazyLock::new(|| Version::ALL.map(Site::new));

impl Site {
    fn new(version: Version) -> Self {
        let settings = "SelectType=select/cons_tres\nTaskPlugin=task/affinity\nGresTypes=gpu,widget\n\
            JobAcctGatherType=jobacct_gather/linux\nNodeName=n[1-4] Sockets=4 Gres=gpu:2,widget:8";
        let (config, found) =
            with_files(&[("gres.conf", b"Name=gpu File=/dev/nvidia[0-1]")], |directory| {
                let text = [settings, slurm_conf::REQUIRED].concat();
                let config =
                    Config::parse(text, directory.join("slurm.conf")).expect("valid").config;
                let found = siblings::discover(&config, version).expect("two GPUs");
                (config, found)
            });
        let numa_node =
            |id| NumaNode { id, cpus: (2 * id..2 * id + 2).collect(), has_memory: true };
        let machine = Machine {
            geometry: Geometry {
                cpus: 4,
                boards: 1,
                sockets: 4,
                cores_per_socket: 1,
                threads_per_core: 1,
            },
            sockets: vec![(SocketKind::Package, 4)],
            cores: (0..4).map(|cpu| IdSet::from_iter([cpu])).collect(),
            numa_nodes: (0..2).map(numa_node).collect(),
        };
        let (release, node) = (Release::new(version), config.nodes.by_name("n1").expect("n1"));
        let topology = Topology::new(machine, &node, &config, release, SpecOrder::Last);
        let (mut step, mut batch) = Default::default();
        for (_, message) in samples::golden_messages(version.release()).into_iter().rev() {
            match message {
                Message::LaunchTasks(launch) => step = *launch,
                Message::BatchLaunch(launch) => batch = *launch,
                _ => {}
            }
        }
        let site = Self { config, release, topology, inventory: found.inventory, step, batch };
        assert!(site.start_step(&site.step).and(site.start_batch(&site.batch)).is_some());
        site
    }

    fn of(choice: u8) -> &'static Self {
        pick(&SITES.each_ref(), choice)
    }

    fn host(&self) -> Host<'_> {
        let Self { config, release, .. } = self;
        Host { config, release: *release, node: "n1", hostname: "box", cpus: 4, pack_nodes: false }
    }

    fn start_step(&self, launch: &LaunchTasks) -> Option<()> {
        let host = &self.host();
        script_environment(host, ScriptTrigger::Tasks(launch), "alice");
        let _ = cpu_frequency_request(host, launch.step_id, launch.cpu_frequency);
        let _ = Allocation::new(host, &self.topology, &launch.credential);
        let mut plan = plan_step(host, launch, "alice", Ipv4Addr::LOCALHOST.into()).ok()?;
        let bindings = bind_step(host, &self.topology, launch, &mut plan).ok()?;
        assert_eq!(bindings.len(), plan.tasks.len());
        let masks = bindings.into_iter().map(|it| IdSet::from_words(it.cpus.unwrap_or_default()));
        let cpus: Vec<_> = masks.map(|cpus| cpus.iter().collect()).collect();
        assert_eq!(self.inventory.plan_step(launch, &cpus).tasks.len(), plan.tasks.len());
        let (release, frequency) = (self.release, launch.accounting_frequency.as_ref());
        let facts = StepFacts { release, node_index: 0, frequency, job_mib: 1, step_mib: 1 };
        slurmd_usage::plan(&self.config, &[], facts).map(drop)
    }

    fn start_batch(&self, launch: &BatchLaunch) -> Option<()> {
        let host = &self.host();
        script_environment(host, ScriptTrigger::Batch(launch), "alice");
        self.inventory.launch_prolog_environment(&launch.credential);
        plan_batch(host, launch, "alice", None).ok()?;
        self.inventory.plan_job(&launch.credential);
        bind_batch(host, &self.topology, launch).ok().map(drop)
    }
}

/// A release, a type and a body.
fn message(bytes: &[u8]) {
    let [release, kind, body @ ..] = bytes else { return };
    let site = Site::of(*release);
    match Message::decode(pick(&TYPES, *kind), site.release.version, body) {
        Ok(Message::LaunchTasks(launch)) => drop(site.start_step(&launch)),
        Ok(Message::BatchLaunch(launch)) => drop(site.start_batch(&launch)),
        Ok(Message::LaunchProlog(prolog)) => {
            script_environment(&site.host(), ScriptTrigger::Prolog(&prolog), "alice");
            site.inventory.script_environment(&prolog.gres, &prolog.credential.job_nodes);
        }
        Ok(Message::TerminateJob(end)) => {
            script_environment(&site.host(), ScriptTrigger::Ending(&end), "alice");
        }
        _ => {}
    }
}

fn messages() -> Vec<Vec<u8>> {
    let seed = |(version, message): (Version, Message)| {
        let (release, _) = (0..).zip(Version::ALL).find(|(_, known)| *known == version)?;
        let (kind, _) = (0..).zip(TYPES).find(|(_, known)| *known == message.msg_type())?;
        Some([vec![release, kind], message.encode(version)].concat())
    };
    samples::golden_messages("").into_iter().filter_map(seed).collect()
}

/// A release, flags, and texts between NULs, put into good launches. In a message, a text's length
/// field would refuse most changes.
fn options(bytes: &[u8]) {
    let &[release, c0, c1, memory, ref texts @ ..] = bytes else { return };
    let site = Site::of(release);
    let [cpu_bind, memory_bind, tres_bind, file_name, programs, frequency, variables] =
        parts(texts, 0);
    let given = |text: &[u8]| Some(Text::from(text)).filter(|text| !text.is_empty());
    let variables: Vec<Text> = variables.split(|&byte| byte == 0).map(Text::from).collect();

    let mut step = site.step.clone();
    step.cpu_bind_flags = CpuBindFlags::from_bits_retain(u16::from_be_bytes([c0, c1]));
    step.memory_bind_flags = MemoryBindFlags::from_bits_retain(memory.into());
    (step.cpu_bind, step.memory_bind) = (given(cpu_bind), given(memory_bind));
    (step.tres_bind, step.accounting_frequency) = (given(tres_bind), given(frequency));
    (step.stdin, step.stdout) = (given(file_name), given(file_name));
    step.flags.set(LaunchFlags::MULTI_PROG, !programs.is_empty());
    step.argv = vec!["program".into(), programs.into()];
    (step.env, step.spank_env) = (variables.clone(), variables.clone());
    site.start_step(&step);

    site.start_batch(&BatchLaunch {
        stdout: given(file_name),
        env: variables,
        ..site.batch.clone()
    });
}

fn option_seeds() -> Vec<Vec<u8>> {
    let texts = [
        "0,1*2\x000\0gres/gpu:map_gpu:0*2,1\0%x-%3j.%t\x000-1 a %t 'b'\n* c %o\0task=5\0SLURM_UMASK=022",
        "0x1,0x6*2\x000x3\0gpu:verbose,per_task:1\0a\\b\0\x0030\0SLURM_ARBITRARY_NODELIST=n[1-4]",
    ];
    let seed = |bit: u8, text: &str| {
        let flags = (1_u16 << bit).to_be_bytes();
        [&[bit], &flags[..], &[1 << (bit % 8)], text.as_bytes()].concat()
    };
    (0..16).flat_map(|bit| texts.map(|text| seed(bit, text))).collect()
}

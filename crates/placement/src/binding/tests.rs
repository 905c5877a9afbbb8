//! The files in `stock` record what stock slurmd did on made-up machines, which hwloc read from a sysfs
//! tree while `sched_setaffinity` was made to succeed. Their lines are:
//!
//! - `machine`, in the form of [`machine`](crate::testing::machine).
//! - `config`: lines of slurm.conf, then the keys of the node.
//! - `step` and `batch`: the fields of a request that srun or slurmctld sent, and after `=>` stock's
//!   `SLURM_CPU_BIND` and verbose lines of the last task, or its refusal.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use slurmd_conf::Config;
use slurmd_launch::plan_step;
use slurmd_link::MemoryPolicy;
use slurmd_wire::{
    Bitmap, Credential, NO_VAL16, NodeShape, ReturnCode, Runs, SignedCredential, StepId, Version,
};

use super::*;
use crate::testing::{SERVER, SERVER_KEYS, binding_config, host, set, topology};

struct Node {
    config: Config,
    topology: Topology,
    release: &'static str,
}

impl Node {
    fn new(machine: &str, settings: &str, keys: &str, release: &'static str) -> Self {
        let config = binding_config(settings, keys);
        Self { topology: topology(machine, &config, release), config, release }
    }

    fn server(release: &'static str) -> Self {
        Self::new(SERVER, "", SERVER_KEYS, release)
    }

    fn host(&self) -> Host<'_> {
        Host { cpus: self.topology.registered.cpus, ..host(&self.config, self.release) }
    }

    /// From words such as `cores=0-3 tasks=2`, for a job that has this node alone.
    fn launch(&self, fields: &str) -> LaunchTasks {
        let text = |key: &str| {
            fields.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
        };
        let value =
            |key| text(key).map(|text| u16::try_from(number(text.as_bytes()).unwrap()).unwrap());
        let line = self.config.nodes.by_name("n3").unwrap().hardware;
        let size = usize::from(line.sockets * line.cores_per_socket);
        let cores = Bitmap::new(size, set(text("cores").unwrap()).iter());
        let shape = NodeShape { sockets: line.sockets, cores_per_socket: line.cores_per_socket };
        let content = Credential {
            job_nodes: "n3".into(),
            job_node_count: 1,
            step_nodes: "n3".into(),
            node_shapes: Runs(vec![(shape, 1)]),
            job_cores: Some(cores.clone()),
            step_cores: Some(cores),
            core_spec: value("spec"),
            ..Credential::default()
        };
        let tasks = value("tasks").unwrap_or(1).into();
        LaunchTasks {
            credential: SignedCredential { content, ..SignedCredential::default() },
            nodes: "n3".into(),
            task_ids: vec![(0..tasks).collect()],
            task_count: tasks,
            flags: LaunchFlags::from_bits_retain(value("launch").unwrap_or(0).into()),
            task_distribution: value("dist").unwrap_or(2).into(),
            cpus_per_task: value("c").unwrap_or(1),
            tasks_per_core: value("per_core").unwrap_or(u16::MAX),
            tasks_per_socket: value("per_socket").unwrap_or(u16::MAX),
            threads_per_core: value("threads").unwrap_or(NO_VAL16),
            cpu_bind_flags: Flags::from_bits_retain(value("cpu").unwrap_or(0)),
            cpu_bind: text("cpus").map(Into::into),
            memory_bind_flags: MemoryBindFlags::from_bits_retain(value("mem").unwrap_or(0)),
            memory_bind: text("mems").map(Into::into),
            ..LaunchTasks::default()
        }
    }

    /// With `SLURM_CPU_BIND`.
    fn bind(&self, launch: &LaunchTasks) -> Result<(Vec<TaskBinding>, String), BindingError> {
        let mut plan = plan_step(&self.host(), launch, "alice", [127, 0, 0, 1].into())?;
        let tasks = bind_step(&self.host(), &self.topology, launch, &mut plan)?;
        let told = plan.environment.get("SLURM_CPU_BIND").unwrap_or_default();
        Ok((tasks, told.to_string_lossy().into()))
    }

    fn tasks(&self, fields: &str) -> Vec<TaskBinding> {
        self.bind(&self.launch(fields)).unwrap().0
    }

    fn refusal(&self, fields: &str) -> (ReturnCode, String) {
        let error = self.bind(&self.launch(fields)).unwrap_err();
        (error.code(), error.to_string())
    }

    fn replay(&self, kind: &str, fields: &str, expected: &str) {
        let launch = self.launch(fields);
        let bound = if kind == "batch" {
            let batch = BatchLaunch { credential: launch.credential, ..BatchLaunch::default() };
            bind_batch(&self.host(), &self.topology, &batch).map(|task| (vec![task], String::new()))
        } else {
            self.bind(&launch)
        };
        let context = format!("{} {:?} {fields}", self.release, self.topology.registered);
        let (tasks, told) = match bound {
            Ok(bound) => bound,
            Err(error) => {
                let refusal = format!("REFUSED {} {error}", error.code().0);
                return assert!(refusal.starts_with(expected), "{context}: {refusal}");
            }
        };
        let last = tasks.last().unwrap();
        let lines = last.cpu_line.iter().chain(&last.memory_line);
        // The recorded tasks really ran on two CPUs.
        let mut said: Vec<_> =
            lines.map(|line| line.text(0, || vec![3]).trim_end().to_owned()).collect();
        said.push(told.clone());
        for part in expected.split(" ; ") {
            assert!(said.iter().any(|own| own == part), "{context}: no {part} in {said:?}");
        }
        if let Some((_, masks)) = told.split_once("mask_cpu:") {
            for (task, mask) in tasks.iter().zip(masks.split(',').cycle()) {
                assert_eq!(cpus(task), IdSet::from_mask(mask.as_bytes(), 64), "{context}");
            }
        }
    }
}

fn cpus(task: &TaskBinding) -> Option<IdSet> {
    task.cpus.clone().map(IdSet::from_words)
}

#[test]
fn every_recorded_request_is_bound_as_stock_bound_it() {
    for (release, records) in [
        ("22.05", include_str!("stock/22.05.txt")),
        ("24.11", include_str!("stock/24.11.txt")),
        ("26.05", include_str!("stock/26.05.txt")),
    ] {
        let mut replayed = 0;
        for block in records.split("\n\nmachine ").skip(1) {
            let mut lines = block.lines();
            let machine = lines.next().unwrap();
            let config =
                lines.next().and_then(|line| line.strip_prefix("config ")?.split_once(" | "));
            let (settings, keys) = config.unwrap();
            let node = Node::new(machine, settings, keys, release);
            for line in lines {
                let (request, expected) = line.split_once(" => ").unwrap();
                let (kind, fields) = request.split_once(' ').unwrap();
                node.replay(kind, fields, expected);
                replayed += 1;
            }
        }
        assert!(replayed > 100, "{release}");
    }
}

#[test]
fn refusals_name_the_cpus() {
    let node = Node::server("24.11");
    for (fields, expected) in [
        (
            "cores=1,6 cpu=0x100 cpus=0x202,0x3",
            "CPU binding outside of job step allocation, allocated CPUs are: 0x4242. \
             Wanted CPUs 0-1,9; allowed CPUs 1,6,9,14.",
        ),
        (
            "cores=1 cpu=0x401 cpus=1",
            "Entire node must be allocated for verbose,map_ldom. Wanted CPUs 4-7,12-15; allowed CPUs 1,9.",
        ),
        ("cores=1 cpu=0x80", "No list provided to --cpu-bind=map_cpu:<list>"),
        ("cores=1 cpu=0x80 cpus=1,4000000000", "--cpu-bind=map_cpu:<list> has `4000000000`, which"),
        (
            "cores=1 spec=1 cpu=0x80 cpus=16",
            "--cpu-bind or --thread-spec leaves local task 0 none of this node's CPUs 0-15",
        ),
        ("cores=7 spec=0x8009", "--cpu-bind or --thread-spec leaves local task 0 none"),
        (
            &format!("cores=1 cpu=0x100 cpus={}", "0,".repeat(70_000)),
            "--cpu-bind=mask_cpu:<list> has more",
        ),
    ] {
        let (code, text) = node.refusal(fields);
        assert!(code == ReturnCode::CPU_BIND_ERROR && text.starts_with(expected), "{text}");
    }
    let (code, text) = node.refusal("cores=1 tasks=3 cpu=0x2");
    assert_eq!(code, ReturnCode::CPU_LAYOUT_ERROR);
    assert!(text.contains("3 of 1 CPUs each do not fit on the allowed CPUs 1,9"), "{text}");
}

#[test]
fn memory_follows_each_task_or_fails_it() {
    let node = Node::server("24.11");
    let policies = |fields: &str| {
        let tasks = node.tasks(&format!("cores=0,4 tasks=2 cpu=0x4 {fields}"));
        tasks.into_iter().map(|task| task.memory).collect::<Vec<_>>()
    };
    let bind = |mask| Some(MemoryPolicy::Bind(vec![mask]));
    assert_eq!(policies("mem=0x20"), [bind(1), bind(2)]);
    assert_eq!(policies("mem=0x3"), [None, None]);
    assert_eq!(policies("mem=0x90 mems=3")[1], Some(MemoryPolicy::Prefer(vec![1])));
    for (fields, reason) in [
        (
            "mem=0x8 mems=0,7",
            "NUMA node 7 does not exist; cannot bind local task 1 to it (--mem-bind=map_mem)",
        ),
        (
            "mem=0x10 mems=11",
            "NUMA node 4 does not exist; cannot bind local task 1 to it (--mem-bind=mask_mem; 0x11)",
        ),
        ("mem=0x80", "--mem-bind value is empty for local task 1"),
    ] {
        assert_eq!(policies(fields)[1], Some(MemoryPolicy::Impossible(reason.into())));
    }
}

#[test]
fn the_interactive_step_is_bound_until_25_05() {
    let shell = |release| {
        let node = Node::server(release);
        let mut launch = node.launch("cores=1 cpu=0x3 mem=0x20");
        launch.step_id.step = StepId::INTERACTIVE;
        launch.credential.content.step_id = launch.step_id;
        let (tasks, told) = node.bind(&launch).unwrap();
        (cpus(&tasks[0]), tasks[0].memory.is_some(), told)
    };
    assert_eq!(shell("25.05"), (Some(set("1,9")), false, String::new()));
    assert_eq!(shell("25.11"), (None, false, String::new()));
}

#[test]
fn unbound_tasks_leave_reserved_cores_unless_their_job_has_them() {
    let keys = format!("{SERVER_KEYS} CpuSpecList=0");
    let node = Node::new(SERVER, "TaskPlugin=task/none", &keys, "24.11");
    assert_eq!(cpus(&node.tasks("cores=1")[0]), Some(set("1-7,9-15")));
    assert_eq!(cpus(&node.tasks("cores=0-7 spec=0")[0]), Some(set("0-15")));
    let plain = Node::new(SERVER, "TaskPlugin=task/none", SERVER_KEYS, "24.11");
    assert_eq!(plain.tasks("cores=1 cpu=0x3"), [TaskBinding::default()]);
}

#[test]
fn offline_cpus_are_never_used() {
    let keys = "CPUs=4 Sockets=2 CoresPerSocket=2";
    let node = Node::new("4:2:2:1 | 0 2 4 70 | 0,2 4,70", "", keys, "24.11");
    let tasks = node.tasks("cores=0-3 tasks=4 dist=0x22");
    assert_eq!(tasks.iter().filter_map(cpus).collect::<Vec<_>>(), ["0", "2", "4", "70"].map(set));
}

const HYBRID: &str = "12:1:8:1 | 0-1 2-3 4-5 6-7 8 9 10 11 | 0-11";
const UNEVEN: &str = "7:2:2:1 | 0-1 2-3 4-5 6 | 0-3 4-6";

fn figure() -> impl Strategy<Value = u16> {
    prop_oneof![4 => 0..5u16, 1 => Just(NO_VAL16), 1 => any::<u16>()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn any_request_is_refused_or_stays_inside_its_step(
        release in prop::sample::select(Version::ALL.to_vec()),
        machine in prop::sample::select(vec![SERVER, HYBRID, UNEVEN]),
        (sockets, cores, threads) in (1..4u16, 1..6u16, 1..4u16),
        (granted, tasks, distribution) in (1..64u64, 1..20, 0..0x34),
        [c, per_core, per_socket, threads_per_core] in [figure(), figure(), figure(), figure()],
        (cpu, mem, launch) in (prop_oneof![0..32u16, any::<u16>()], any::<u8>(), 0..2),
        spec in prop::option::weighted(0.2, any::<u16>()),
        list in "((0x)?[0-9a-g]{0,3},?){0,4}",
    ) {
        let keys = format!("Sockets={sockets} CoresPerSocket={cores} ThreadsPerCore={threads}");
        let node = Node::new(machine, "SlurmdParameters=config_overrides", &keys, release.release());
        let mut launch = node.launch(&format!(
            "cores={} tasks={tasks} c={c} dist={distribution} per_core={per_core} per_socket={per_socket} \
             threads={threads_per_core} cpu={cpu} cpus={list} mem={mem} mems={list} launch={}",
            IdSet::from_words(vec![granted]),
            launch * 0x80,
        ));
        launch.credential.content.core_spec = spec;
        let Ok((bound, _)) = node.bind(&launch) else { return Ok(()) };
        prop_assert_eq!(bound.len(), launch.task_ids[0].len());
        let by_node = Flags::TO_LDOMS | Flags::LDOM_RANK | Flags::LDOM_MAP | Flags::LDOM_MASK | Flags::RANK;
        let is_confined = spec.is_none() && !launch.cpu_bind_flags.intersects(by_node);
        let granted = Allocation::new(&node.host(), &node.topology, &launch.credential).unwrap();
        for own in bound.iter().filter_map(cpus) {
            prop_assert!(!own.is_empty());
            prop_assert!(!is_confined || own.is_subset(&granted.step_cpus), "{own:?} {granted:?}");
        }
    }
}

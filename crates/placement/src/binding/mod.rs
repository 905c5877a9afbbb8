//! What task/affinity decides: the CPUs and the memory policy of each task. `docs/binding.md` has the rules.

mod automatic;
mod deal;
mod error;
mod explicit;
mod memory;
#[cfg(test)]
mod tests;

use slurmd_launch::{CPU_UNITS, Host, Slice, StepPlan, describe_cpu_binding, first_set};
use slurmd_link::{BindingLine, TaskBinding};
use slurmd_wire::{BatchLaunch, CpuBindFlags as Flags, LaunchFlags, LaunchTasks, MemoryBindFlags};

pub use error::BindingError;
use memory::MemoryBinding;

use crate::topology::Grid;
use crate::{Allocation, IdSet, Topology};

/// With the name that each has in a verbose line.
const METHODS: [(Flags, &str); 7] = [
    (Flags::NONE, "NONE"),
    (Flags::RANK, "RANK"),
    (Flags::MAP, "MAP "),
    (Flags::MASK, "MASK"),
    (Flags::LDOM_RANK, "LDRANK"),
    (Flags::LDOM_MAP, "LDMAP "),
    (Flags::LDOM_MASK, "LDMASK"),
];

/// The binding of each of the plan's tasks. The plan's variables are changed to say what was decided.
pub fn bind_step(
    host: &Host,
    topology: &Topology,
    launch: &LaunchTasks,
    plan: &mut StepPlan,
) -> Result<Vec<TaskBinding>, BindingError> {
    let is_shell = launch.step_id.is_interactive();
    if !host.config.task_plugins.affinity || is_shell && !host.release.binds_interactive_step {
        return Ok(vec![unbound(host, topology, &launch.credential); plan.tasks.len()]);
    }
    let allocation = Allocation::new(host, topology, &launch.credential)?;
    let bindable = allocation.bindable(topology);
    let request = Request { host, topology, launch, slice: &plan.slice, allocation, bindable };

    // These start programs that do their own binding.
    let is_launcher = is_shell || launch.flags.contains(LaunchFlags::EXTERNAL_LAUNCHER);
    let (cpus, memory) = if is_launcher {
        (
            request.bind_cpus(Flags::NONE, b"")?,
            MemoryBinding::new(&request, MemoryBindFlags::NONE, b""),
        )
    } else {
        let cpus = launch.cpu_bind.as_deref().unwrap_or_default();
        let memory = launch.memory_bind.as_deref().unwrap_or_default();
        (
            request.bind_cpus(launch.cpu_bind_flags, cpus)?,
            MemoryBinding::new(&request, launch.memory_bind_flags, memory),
        )
    };
    if !is_shell {
        describe_cpu_binding(&mut plan.environment, cpus.flags, &cpus.list, host.release);
    }
    let unbound = unbound(host, topology, &launch.credential);
    let bind = |task| {
        let own = cpus.of_task(task);
        let (memory, memory_line) = memory.bind(task, own.unwrap_or(&request.allocation.step_cpus));
        TaskBinding {
            cpus: own.map(|cpus| cpus.words().into()).or_else(|| unbound.cpus.clone()),
            cpu_line: cpus.line(host, request.task_id(task), task),
            memory,
            memory_line,
        }
    };
    Ok((0..request.tasks()).map(bind).collect())
}

/// A batch script gets all of its job's CPUs on this node.
pub fn bind_batch(
    host: &Host,
    topology: &Topology,
    launch: &BatchLaunch,
) -> Result<TaskBinding, BindingError> {
    let mut binding = unbound(host, topology, &launch.credential);
    if !host.config.task_plugins.affinity {
        return Ok(binding);
    }
    let allocation = Allocation::new(host, topology, &launch.credential)?;
    let cpus = if host.release.binds_batch_like_steps {
        allocation.bindable(topology)
    } else {
        let threads = Grid::of(topology.registered).threads;
        let existing = allocation.step_cores.iter().filter(|core| core * threads < topology.size());
        topology.threads_of(&existing.collect())
    };
    if !cpus.is_empty() {
        let verbose = host.config.task_plugin_param.verbose;
        let flags = if verbose { Flags::VERBOSE } else { Flags::empty() };
        let cpus = topology.to_kernel(&cpus);
        binding.cpus = Some(cpus.words().into());
        binding.cpu_line = CpuBinding::masks(topology, flags, vec![cpus]).line(host, 0, 0);
    }
    Ok(binding)
}

/// For a process of the job that has no CPUs of its own. Where cores are reserved, it must not stay on
/// those of the daemon that started it.
pub fn unbound(
    host: &Host,
    topology: &Topology,
    credential: &slurmd_wire::Credential,
) -> TaskBinding {
    let cpus = topology.reserved.as_ref().map(|reserved| {
        let granted = Allocation::new(host, topology, credential).map(|granted| granted.job_cpus);
        &(topology.cpus() - &reserved.cpus) | &granted.unwrap_or_default()
    });
    let cpus = cpus.filter(|cpus| !cpus.is_empty()).map(|cpus| cpus.words().into());
    TaskBinding { cpus, ..TaskBinding::default() }
}

/// A step that is to be bound.
struct Request<'a> {
    host: &'a Host<'a>,
    topology: &'a Topology,
    launch: &'a LaunchTasks,
    slice: &'a Slice,
    allocation: Allocation,
    /// Abstract CPUs.
    bindable: IdSet,
}

impl Request<'_> {
    fn bind_cpus(&self, mut flags: Flags, list: &[u8]) -> Result<CpuBinding, BindingError> {
        let registered = self.topology.registered;
        if usize::from(registered.cpus) == Grid::of(registered).all_cores() {
            flags |= Flags::ONE_THREAD_PER_CORE;
        }
        if !self.host.release.binds_by_rank {
            flags -= Flags::RANK;
        }
        let binding = match first_set(flags, &METHODS) {
            Some(_) => self.bind_explicitly(flags, list)?,
            None => self.bind_automatically(flags)?,
        };
        let present = self.topology.cpus();
        match binding.choices.iter().take(self.tasks()).position(|cpus| !cpus.intersects(present)) {
            Some(task) => Err(BindingError::NoCpu { task, present: present.clone() }),
            None => Ok(binding),
        }
    }

    fn tasks(&self) -> usize {
        self.slice.task_ids.len()
    }

    fn task_id(&self, task: usize) -> u32 {
        self.slice.task_ids.get(task).copied().unwrap_or_default()
    }

    /// The CPU or NUMA node that binding by rank gives a local task.
    fn rank(&self, task: usize) -> usize {
        task % (self.slice.cpus.max(1) as usize * Grid::of(self.topology.registered).threads)
    }

    /// The kernel's numbers for abstract CPUs, or under `ldoms` for all that share a NUMA node with them.
    fn locate(&self, abstract_cpus: &IdSet, flags: Flags) -> IdSet {
        let cpus = self.topology.to_kernel(abstract_cpus);
        if !flags.contains(Flags::TO_LDOMS) {
            return cpus;
        }
        self.topology.nodes_near(&cpus).fold(cpus.clone(), |all, node| &all | &node.cpus)
    }

    /// The CPUs that a list may name, and that tasks share if they get none of their own.
    fn allowed(&self, flags: Flags) -> IdSet {
        self.locate(&self.allocation.shareable(self.topology), flags)
    }

    /// Gives every task all of the step's CPUs.
    fn share_all(&self, flags: Flags) -> CpuBinding {
        let flags = METHODS.iter().fold(flags, |flags, &(method, _)| flags - method);
        CpuBinding::masks(self.topology, flags, vec![self.allowed(flags)])
    }
}

struct CpuBinding {
    /// With `list`, what the tasks are told.
    flags: Flags,
    list: Vec<u8>,
    /// Tasks take them in turn. Empty if they stay unbound.
    choices: Vec<IdSet>,
}

impl CpuBinding {
    fn masks(topology: &Topology, flags: Flags, choices: Vec<IdSet>) -> Self {
        let masks: Vec<_> = choices.iter().map(|cpus| topology.mask(cpus)).collect();
        Self { flags: flags | Flags::MASK, list: masks.join(",").into(), choices }
    }

    fn of_task(&self, task: usize) -> Option<&IdSet> {
        self.choices.get(task.checked_rem(self.choices.len())?)
    }

    fn line(&self, host: &Host, id: u32, task: usize) -> Option<BindingLine> {
        let method =
            first_set(self.flags, &METHODS).filter(|_| self.flags.contains(Flags::VERBOSE))?;
        let cpus = self.of_task(task);
        let unit = cpus.and(first_set(self.flags, &CPU_UNITS));
        let unit = unit.map(|unit| format!("-{unit}")).unwrap_or_default();
        let blank = (!host.release.shows_unbound_mask).then(Vec::new);
        Some(BindingLine {
            head: format!("cpu-bind{unit}={method} - {}, task {id:2} {task:2}", host.node),
            mask: cpus.map(|cpus| cpus.words().into()).or(blank),
            is_set: cpus.is_some(),
        })
    }
}

fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').filter(|entry| !entry.is_empty())
}

/// Decimal, or hexadecimal after `0x`.
fn number(entry: &[u8]) -> Option<usize> {
    let text = str::from_utf8(entry).ok()?;
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| usize::from_str_radix(hex, 16)).ok()
}

/// As much of a user's text as a message can carry.
fn excerpt(entry: &[u8]) -> String {
    entry.get(..64).unwrap_or(entry).escape_ascii().to_string()
}

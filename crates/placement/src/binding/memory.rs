//! `--mem-bind`. A request that makes no sense fails the task, not the launch.

use slurmd_launch::first_set;
use slurmd_link::{BindingLine, MemoryPolicy};
use slurmd_wire::MemoryBindFlags as Flags;

use super::{Request, entries, excerpt, number};
use crate::IdSet;

const METHODS: [(Flags, &str); 4] =
    [(Flags::RANK, "RANK"), (Flags::LOCAL, "LOC"), (Flags::MAP, "MAP"), (Flags::MASK, "MASK")];
/// Enough for the kernel's most NUMA nodes, with `0x`.
const LONGEST_ENTRY: usize = 258;

pub(super) struct MemoryBinding<'a> {
    request: &'a Request<'a>,
    flags: Flags,
    /// Tasks take them in turn.
    entries: Vec<&'a [u8]>,
}

impl<'a> MemoryBinding<'a> {
    pub fn new(request: &'a Request<'a>, flags: Flags, list: &'a [u8]) -> Self {
        Self { request, flags, entries: entries(list).take(request.tasks()).collect() }
    }

    /// For the local `task`, which runs on `cpus`.
    pub fn bind(&self, task: usize, cpus: &IdSet) -> (Option<MemoryPolicy>, Option<BindingLine>) {
        let flags = self.flags;
        let is_idle = flags.contains(Flags::NONE)
            || [Flags::empty(), Flags::VERBOSE, Flags::SORT].contains(&flags);
        let nodes = (!is_idle).then(|| self.nodes(task, cpus));
        let line = flags.contains(Flags::VERBOSE).then(|| match &nodes {
            Some(Ok(nodes)) => self.line(task, nodes),
            _ => self.line(task, &self.request.allocation.memory_nodes),
        });
        let policy = nodes.map(|nodes| match nodes {
            Ok(nodes) if flags.contains(Flags::PREFER) => {
                MemoryPolicy::Prefer(IdSet::from_iter(nodes.first()).words().into())
            }
            Ok(nodes) => MemoryPolicy::Bind(nodes.words().into()),
            Err(reason) => MemoryPolicy::Impossible(reason),
        });
        (policy, line)
    }

    /// The reasons are in stock's words.
    fn nodes(&self, task: usize, cpus: &IdSet) -> Result<IdSet, String> {
        let topology = self.request.topology;
        let existing = |node: usize, option: &str| {
            if node < topology.numa_span() {
                return Ok(node);
            }
            Err(format!(
                "NUMA node {node} does not exist; cannot bind local task {task} to it \
                 (--mem-bind={option})"
            ))
        };
        if self.flags.contains(Flags::LOCAL) {
            return Ok(topology.nodes_near(cpus).map(|node| node.id).collect());
        }
        if self.flags.contains(Flags::RANK) {
            return Ok(IdSet::from_iter([existing(self.request.rank(task), "rank")?]));
        }
        let entry = task.checked_rem(self.entries.len()).and_then(|turn| self.entries.get(turn));
        let entry =
            entry.ok_or_else(|| format!("--mem-bind value is empty for local task {task}"))?;
        let (text, entry) =
            (excerpt(entry), Some(entry).filter(|text| text.len() <= LONGEST_ENTRY));
        if self.flags.contains(Flags::MASK) {
            let digits = text.strip_prefix("0x").unwrap_or(&text);
            let nodes =
                entry.and_then(|mask| IdSet::from_mask(mask, usize::MAX)).ok_or_else(|| {
                    format!(
                        "Failed to convert hex string 0x{digits} into hex for local task {task} \
                     (--mem-bind=mask_mem)"
                    )
                })?;
            if nodes.is_empty() {
                return Err(format!(
                    "NUMA node mask is NULL (0x0). Must bind at least one NUMA node to local task \
                     {task} (--mem-bind=mask_mem)"
                ));
            }
            let option = format!("mask_mem; 0x{digits}");
            nodes.iter().map(|node| existing(node, &option)).collect()
        } else if self.flags.contains(Flags::MAP) {
            let node = entry.and_then(|text| number(text)).ok_or_else(|| {
                format!(
                    "--mem-bind=map_mem:{text} contained non-numeric values for local task {task}"
                )
            })?;
            Ok(IdSet::from_iter([existing(node, "map_mem")?]))
        } else {
            Err(format!("Unhandled --mem-bind option for local task {task}"))
        }
    }

    fn line(&self, task: usize, nodes: &IdSet) -> BindingLine {
        let (request, flags) = (self.request, self.flags);
        let joint = if flags.contains(Flags::PREFER) { " PREFER " } else { "=" };
        let (joint, method, is_set) = match first_set(flags, &METHODS) {
            _ if flags.contains(Flags::NONE) => ("=", "NONE", false),
            Some(method) => (joint, method, true),
            None if flags == Flags::VERBOSE => (joint, "NULL", false),
            None => (joint, "UNK", true),
        };
        let rank =
            request.task_id(task).saturating_add(request.launch.het.task_offset.unwrap_or(0));
        let host = request.host.hostname;
        BindingLine {
            head: format!("mem-bind{joint}{method} - {host}, task {rank:2} {task:2}"),
            mask: Some(nodes.words().into()),
            is_set,
        }
    }
}

//! Binding by a method that the user named: none, a rank, or a list of CPUs or NUMA nodes.

use slurmd_launch::{CPU_METHODS, CPU_UNITS, first_set};
use slurmd_wire::CpuBindFlags as Flags;

use super::{BindingError, CpuBinding, Request, entries, excerpt, number};
use crate::IdSet;
use crate::topology::Grid;

/// Slurm counts a node's tasks in 16 bits.
const MOST_ENTRIES: usize = 1 << 16;
/// Stock reads masks of up to this many bits on any machine.
const USUAL_MASK_BITS: usize = 1024;

impl Request<'_> {
    pub(super) fn bind_explicitly(
        &self,
        flags: Flags,
        list: &[u8],
    ) -> Result<CpuBinding, BindingError> {
        let grid = self.topology.grid;
        // A job with `--core-spec` has the node to itself, so stock lets it bind anywhere.
        let is_checked = self.allocation.core_spec.is_none();
        let has_node = self.census(grid.socket_width()).whole == grid.sockets;
        if is_checked && !has_node && !flags.intersects(Flags::MAP | Flags::MASK) {
            if flags.contains(Flags::NONE) {
                return Ok(self.share_all(flags));
            }
            let wanted = self.choices(flags, list)?;
            return Err(BindingError::PartOfNode {
                method: spell(flags),
                wanted: union(wanted.iter().take(self.tasks())),
                allowed: self.allowed(flags),
            });
        }

        let mut binding =
            CpuBinding { flags, list: list.to_vec(), choices: self.choices(flags, list)? };
        if is_checked && flags.intersects(Flags::MAP | Flags::MASK) {
            self.confine(&mut binding)?;
        }
        Ok(binding)
    }

    /// Checks every entry, also those that no task gets. An empty mask stands for all of the step's CPUs.
    fn confine(&self, binding: &mut CpuBinding) -> Result<(), BindingError> {
        let (wanted, allowed) = (union(binding.choices.iter()), self.allowed(binding.flags));
        if !wanted.is_subset(&allowed) {
            let mask = self.topology.mask(&allowed);
            return Err(BindingError::Outside { mask, wanted, allowed });
        }
        if binding.flags.contains(Flags::MASK) {
            let empty = binding.choices.iter_mut().filter(|cpus| cpus.is_empty());
            empty.for_each(|cpus| cpus.clone_from(&allowed));
            let masks: Vec<_> = binding.choices.iter().map(IdSet::short_mask).collect();
            binding.list = masks.join(",").into();
        }
        Ok(())
    }

    fn choices(&self, flags: Flags, list: &[u8]) -> Result<Vec<IdSet>, BindingError> {
        let limit = self.topology.cpus().span().max(USUAL_MASK_BITS);
        let id = |entry: &[u8]| Some(IdSet::from_iter([number(entry).filter(|&id| id < limit)?]));
        let mask = |entry: &[u8]| IdSet::from_mask(entry, limit);
        let domains = self.domains();
        let cpus_of = |nodes: IdSet| {
            let wrapped: IdSet = nodes.iter().map(|node| node % domains.len()).collect();
            union(wrapped.iter().map(|node| &domains[node]))
        };
        let method = first_set(flags, &CPU_METHODS).unwrap_or_default();
        if flags.contains(Flags::NONE) {
            Ok(Vec::new())
        } else if flags.contains(Flags::RANK) {
            Ok((0..self.tasks()).map(|task| IdSet::from_iter([self.rank(task)])).collect())
        } else if flags.contains(Flags::LDOM_RANK) {
            Ok(domains)
        } else if flags.contains(Flags::MASK) {
            read(method, list, mask)
        } else if flags.contains(Flags::MAP) {
            read(method, list, id)
        } else if flags.contains(Flags::LDOM_MASK) {
            read(method, list, |entry| mask(entry).map(cpus_of))
        } else {
            read(method, list, |entry| id(entry).map(cpus_of))
        }
    }

    /// The CPUs of each NUMA node, by its number. Only as many count as the node registers threads.
    fn domains(&self) -> Vec<IdSet> {
        let (topology, grid) = (self.topology, Grid::of(self.topology.registered));
        let counted = topology.cpus().iter().take(grid.all_cores() * grid.threads).collect();
        let mut domains = vec![IdSet::default(); topology.numa_span()];
        for node in &topology.numa_nodes {
            domains[node.id] = &node.cpus & &counted;
        }
        domains
    }
}

fn read(
    method: &'static str,
    list: &[u8],
    parse: impl Fn(&[u8]) -> Option<IdSet>,
) -> Result<Vec<IdSet>, BindingError> {
    let bad = |entry| BindingError::BadEntry { method, entry: excerpt(entry) };
    match entries(list).count() {
        0 => Err(BindingError::NoList(method)),
        1..=MOST_ENTRIES => {
            entries(list).map(|entry| parse(entry).ok_or_else(|| bad(entry))).collect()
        }
        _ => Err(BindingError::LongList(method)),
    }
}

fn union<'a>(sets: impl Iterator<Item = &'a IdSet>) -> IdSet {
    sets.fold(IdSet::default(), |all, set| &all | set)
}

/// Such as `verbose,map_ldom,one_thread`.
fn spell(flags: Flags) -> String {
    let names = [(Flags::VERBOSE, "verbose")].into_iter().chain(CPU_UNITS).chain(CPU_METHODS);
    let names = names.chain([(Flags::ONE_THREAD_PER_CORE, "one_thread")]);
    let set = names.filter(|&(flag, _)| flags.contains(flag));
    set.map(|(_, name)| name.trim_end_matches(':')).collect::<Vec<_>>().join(",")
}

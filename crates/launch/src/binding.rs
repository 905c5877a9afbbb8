//! The variables that repeat a step's `--cpu-bind` and `--mem-bind`.

use std::ops::BitAnd;

use slurmd_release::Release;
use slurmd_wire::{CpuBindFlags as Cpu, MemoryBindFlags as Memory};

use crate::Environment;

/// With the name that each has in `--cpu-bind`, as in [`CPU_METHODS`].
pub const CPU_UNITS: [(Cpu, &str); 4] = [
    (Cpu::TO_THREADS, "threads"),
    (Cpu::TO_CORES, "cores"),
    (Cpu::TO_SOCKETS, "sockets"),
    (Cpu::TO_LDOMS, "ldoms"),
];
pub const CPU_METHODS: [(Cpu, &str); 7] = [
    (Cpu::NONE, "none"),
    (Cpu::RANK, "rank"),
    (Cpu::MAP, "map_cpu:"),
    (Cpu::MASK, "mask_cpu:"),
    (Cpu::LDOM_RANK, "rank_ldom"),
    (Cpu::LDOM_MAP, "map_ldom:"),
    (Cpu::LDOM_MASK, "mask_ldom:"),
];
const MEMORY_METHODS: [(Memory, &str); 5] = [
    (Memory::NONE, "none"),
    (Memory::RANK, "rank"),
    (Memory::MAP, "map_mem:"),
    (Memory::MASK, "mask_mem:"),
    (Memory::LOCAL, "local"),
];

pub fn describe_cpu_binding(env: &mut Environment, flags: Cpu, list: &[u8], release: Release) {
    if flags.is_empty() {
        return;
    }
    let method = first_set(flags, &CPU_METHODS);
    let takes_list = method.is_some_and(|method| method.ends_with(':'));
    let list = if takes_list || release.lists_any_cpu_binding { list } else { b"" };
    let kind: Vec<_> = first_set(flags, &CPU_UNITS).into_iter().chain(method).collect();
    describe(env, "SLURM_CPU_BIND", flags.contains(Cpu::VERBOSE), "", &kind.join(","), list);
}

pub(crate) fn describe_memory_binding(
    env: &mut Environment,
    flags: Memory,
    list: &[u8],
    release: Release,
) {
    if flags.is_empty() {
        return;
    }
    let prefer = flags.contains(Memory::PREFER);
    let kind = first_set(flags, &MEMORY_METHODS).unwrap_or_default();
    describe(
        env,
        "SLURM_MEM_BIND",
        flags.contains(Memory::VERBOSE),
        if prefer { ",prefer" } else { "" },
        kind,
        list,
    );
    env.remove("SLURM_MEM_BIND_PREFER");
    env.set_some("SLURM_MEM_BIND_PREFER", prefer.then_some("prefer"));
    if release.sorts_memory {
        env.remove("SLURM_MEM_BIND_SORT");
        env.set_some("SLURM_MEM_BIND_SORT", flags.contains(Memory::SORT).then_some("sort"));
    }
}

/// The name of the first entry whose flag is among `flags`.
pub fn first_set<F>(flags: F, names: &[(F, &'static str)]) -> Option<&'static str>
where
    F: Copy + PartialEq + BitAnd<Output = F>,
{
    names.iter().find(|&&(flag, _)| flags & flag == flag).map(|&(_, name)| name)
}

fn describe(
    env: &mut Environment,
    prefix: &str,
    verbose: bool,
    modifier: &str,
    kind: &str,
    list: &[u8],
) {
    let verbosity = if verbose { "verbose" } else { "quiet" };
    let mut whole = format!("{verbosity}{modifier}").into_bytes();
    if !kind.is_empty() {
        whole.extend([b",", kind.as_bytes(), list].concat());
    }
    let parts = [
        ("", &whole[..]),
        ("_LIST", list),
        ("_TYPE", kind.as_bytes()),
        ("_VERBOSE", verbosity.as_bytes()),
    ];
    for (suffix, value) in parts {
        // A value too long to set must not leave an outer step's in its place.
        let name = format!("{prefix}{suffix}");
        env.remove(&name);
        env.set_bytes(&name, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::release;

    #[test]
    fn a_cpu_binding_is_spelled_out() {
        let mut env = Environment::default();
        describe_cpu_binding(
            &mut env,
            Cpu::VERBOSE | Cpu::TO_CORES | Cpu::MAP,
            b"0,1",
            release("24.11"),
        );
        let expected = [
            "SLURM_CPU_BIND=verbose,cores,map_cpu:0,1",
            "SLURM_CPU_BIND_LIST=0,1",
            "SLURM_CPU_BIND_TYPE=cores,map_cpu:",
            "SLURM_CPU_BIND_VERBOSE=verbose",
        ];
        assert_eq!(env.entries().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_memory_binding_replaces_the_outer_one() {
        let mut env = Environment::from_entries(["SLURM_MEM_BIND_SORT=sort"]);
        describe_memory_binding(&mut env, Memory::PREFER | Memory::MAP, b"0", release("24.11"));
        assert_eq!(env.get("SLURM_MEM_BIND").unwrap(), "quiet,prefer,map_mem:0");
        assert_eq!(env.get("SLURM_MEM_BIND_PREFER").unwrap(), "prefer");
        assert_eq!(env.get("SLURM_MEM_BIND_SORT"), None);
    }
}

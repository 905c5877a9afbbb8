//! The variables that tell programs which devices are theirs.

use slurmd_wire::GresConfigFlags as Flags;

use crate::grant::Grant;
use crate::inventory::{Resource, Role};

const VENDORS: [(Flags, &str); 4] = [
    (Flags::ENV_NVML, "CUDA_VISIBLE_DEVICES"),
    (Flags::ENV_RSMI, "ROCR_VISIBLE_DEVICES"),
    (Flags::ENV_ONEAPI, "ZE_AFFINITY_MASK"),
    (Flags::ENV_OPENCL, "GPU_DEVICE_ORDINAL"),
];
const GPU_COUNT: &str = "SLURM_GPUS_ON_NODE";
const SHARD_COUNT: &str = "SLURM_SHARDS_ON_NODE";
const MPS_PERCENTAGE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
const ADAPTERS: &str = "OMPI_MCA_btl_openib_if_include";

/// A variable and its value. `None` removes it.
pub type Change = (&'static str, Option<String>);

pub(crate) type Variable = (&'static str, String);

/// Whose devices Slurm's own variables list.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Job,
    Step,
}

impl Scope {
    fn list(self, role: Role) -> &'static str {
        match (self, role) {
            (Self::Job, Role::Nic) => "SLURM_JOB_NICS",
            (Self::Step, Role::Nic) => "SLURM_STEP_NICS",
            (Self::Job, _) => "SLURM_JOB_GPUS",
            (Self::Step, _) => "SLURM_STEP_GPUS",
        }
    }
}

/// How one device appears in the variables.
#[derive(Clone, Copy)]
pub(crate) struct Shown {
    pub unit: usize,
    /// Its number among the devices that the process can open, if a cgroup hides the others.
    pub local: Option<usize>,
}

/// The values of Slurm's list and of the vendors'.
pub(crate) fn lists(resource: &Resource, shown: &[Shown]) -> (String, String) {
    let (prefix, by_file) = if resource.role == Role::Nic { ("mlx4_", true) } else { ("", false) };
    let number = |unit: usize| {
        resource.units.get(unit).filter(|_| by_file).map_or(unit, |unit| unit.file_number)
    };
    let own = shown.iter().map(|shown| format!("{prefix}{}", number(shown.unit)));
    let vendors = shown.iter().map(|&Shown { unit, local }| {
        let uuid = resource.units.get(unit).filter(|unit| unit.goes_by_uuid);
        let uuid = uuid.and_then(|unit| unit.uuid.clone());
        uuid.unwrap_or_else(|| format!("{prefix}{}", local.unwrap_or(number(unit))))
    });
    (joined(own), joined(vendors))
}

fn joined(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}

fn vendor_names(resource: &Resource) -> Vec<&'static str> {
    match resource.role {
        Role::Plain => Vec::new(),
        Role::Nic => vec![ADAPTERS],
        _ => VENDORS.iter().filter(|v| resource.vendors.contains(v.0)).map(|v| v.1).collect(),
    }
}

/// The variables that name `shown`.
pub(crate) fn naming(grant: &Grant, shown: &[Shown], scope: Scope) -> Vec<Variable> {
    with_lists(grant, shown.first().map(|first| first.unit), lists(grant.resource, shown), scope)
}

fn with_lists(
    grant: &Grant,
    first: Option<usize>,
    (own, vendors): (String, String),
    scope: Scope,
) -> Vec<Variable> {
    let resource = grant.resource;
    let first = first.and_then(|unit| resource.units.get(unit));
    let Some(first) = first.filter(|_| resource.role != Role::Plain) else { return Vec::new() };
    let mut variables = vec![(scope.list(resource.role), own)];
    variables.extend(vendor_names(resource).into_iter().map(|name| (name, vendors.clone())));
    if resource.role == Role::Mps && grant.count > 0 {
        let percentage = grant.count.saturating_mul(100).checked_div(first.capacity);
        variables.push((MPS_PERCENTAGE, percentage.map_or(0, |part| part.max(1)).to_string()));
    }
    variables
}

/// What a job or a step is told. What was inherited of another allocation is removed.
pub(crate) fn changes(grants: &[Grant], renumbered: bool, scope: Scope) -> Vec<Change> {
    let has_gpus = grants.iter().any(|grant| grant.resource.role == Role::Gpu && grant.requested);
    let (mut stale, mut fresh) = (Vec::new(), Vec::new());
    for grant in grants {
        let role = grant.resource.role;
        if role != Role::Plain && !(role.is_shared() && has_gpus) {
            stale.push(scope.list(role));
            stale.extend(vendor_names(grant.resource));
            stale.extend((role != Role::Nic).then_some(GPU_COUNT));
            stale.extend((role == Role::Shard).then_some(SHARD_COUNT));
        }
        stale.extend((role == Role::Mps).then_some(MPS_PERCENTAGE));

        let units = grant.units.iter().copied().enumerate();
        let show = |(rank, unit)| Shown { unit, local: renumbered.then_some(rank) };
        fresh.extend(naming(grant, &units.map(show).collect::<Vec<_>>(), scope));
        if (role == Role::Gpu || role.is_shared()) && !grant.units.is_empty() {
            fresh.push((GPU_COUNT, grant.units.len().to_string()));
        }
        if role == Role::Shard && grant.count > 0 {
            fresh.push((SHARD_COUNT, grant.count.to_string()));
        }
    }
    stale.sort_unstable();
    stale.dedup();
    stale.retain(|stale| fresh.iter().all(|(name, _)| name != stale));
    let removals = stale.into_iter().map(|name| (name, None));
    removals.chain(fresh.into_iter().map(|(name, value)| (name, Some(value)))).collect()
}

/// What a prolog or an epilog is told. No cgroup renumbers its devices.
pub(crate) fn for_script(grant: &Grant) -> Vec<Variable> {
    if grant.resource.role == Role::Nic {
        return Vec::new();
    }
    let uuid = |unit: &usize| grant.resource.units.get(*unit)?.uuid.clone();
    let own = joined(grant.units.iter().map(usize::to_string));
    let vendors = joined(grant.units.iter().map(|unit| uuid(unit).unwrap_or(unit.to_string())));
    with_lists(grant, grant.units.first().copied(), (own, vendors), Scope::Job)
}

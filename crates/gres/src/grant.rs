//! What the controller gave a job or a step on this node.

use std::collections::{BTreeMap, BTreeSet};

use slurmd_wire::{Bitmap, JobGres, PrologGres, StepGres};

use crate::inventory::Resource;

/// Positions in [`Resource::units`].
pub(crate) type Units = BTreeSet<usize>;

/// One type of one resource, with its amounts, devices and shares for each node of the job.
pub(crate) struct Allotment<'a>(u32, &'a [u64], &'a [Option<Bitmap>], &'a [Vec<u64>]);

impl<'a> From<&'a JobGres> for Allotment<'a> {
    fn from(gres: &'a JobGres) -> Self {
        Self(gres.id, &gres.counts, &gres.devices, &gres.shares)
    }
}

impl<'a> From<&'a StepGres> for Allotment<'a> {
    fn from(gres: &'a StepGres) -> Self {
        Self(gres.id, &gres.counts, &gres.devices, &gres.shares)
    }
}

impl<'a> From<&'a PrologGres> for Allotment<'a> {
    fn from(gres: &'a PrologGres) -> Self {
        Self(gres.id, &gres.counts, &gres.devices, &[])
    }
}

/// All types of one resource together.
#[derive(Clone, Debug)]
pub(crate) struct Grant<'a> {
    pub resource: &'a Resource,
    /// Whether the job or step has the resource on any node.
    pub requested: bool,
    pub count: u64,
    pub units: Units,
    /// The amount of a shared resource on each unit; from 23.11.
    pub shares: BTreeMap<usize, u64>,
}

impl<'a> Grant<'a> {
    /// `node` is the position in the job's host list. Devices that this node lacks are left out.
    pub fn new<'w>(
        resource: &'a Resource,
        allotments: impl IntoIterator<Item: Into<Allotment<'w>>>,
        node: Option<usize>,
    ) -> Self {
        let (units, shares) = Default::default();
        let mut grant = Self { resource, requested: false, count: 0, units, shares };
        let allotments = allotments.into_iter().map(Into::into).filter(|a| a.0 == resource.id);
        for Allotment(_, counts, devices, shares) in allotments {
            grant.requested = true;
            let Some(node) = node else { break };
            grant.count = grant.count.saturating_add(counts.get(node).copied().unwrap_or(0));
            let Some(Some(devices)) = devices.get(node) else { continue };
            for unit in (0..resource.units.len()).filter(|&unit| devices.get(unit)) {
                grant.units.insert(unit);
                let share = shares.get(node).and_then(|shares| shares.get(unit));
                let total = grant.shares.entry(unit).or_default();
                *total = total.saturating_add(share.copied().unwrap_or(0));
            }
        }
        grant
    }
}

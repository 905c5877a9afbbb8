//! Spreads shards and MPS over the GPUs. The controller expects one record of them for each GPU,
//! in the GPUs' order.

use slurmd_conf::Warning;
use slurmd_wire::GresConfigFlags as Flags;

use crate::Error;
use crate::record::{GPU, MPS, Record};

/// `records`, with each GPU on its own and after its part of the resource `name`.
pub(crate) fn spread(
    records: Vec<Record>,
    name: &str,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Record>, Error> {
    let (mut gpus, mut parts, mut result) = (Vec::new(), Vec::new(), Vec::new());
    for record in records {
        if record.name == GPU && record.files.is_some() {
            gpus.extend(record.split());
        } else if record.name == name {
            parts.extend(record.split());
        } else {
            result.push(record);
        }
    }
    if let Some(part) = parts.first().filter(|_| gpus.is_empty()) {
        return Err(part.error(format!("{name} is a part of a GPU, but no gpu here has a File")));
    }
    let total = parts.iter().position(|part| part.files.is_none()).map(|at| parts.remove(at));
    if let Some(total) = total.as_ref().filter(|_| !parts.is_empty()) {
        let advice = "give it one Count without a File, or Files for the whole of the node's Gres";
        return Err(total.error(format!("cannot tell which GPUs have {}; {advice}", total.title())));
    }

    let mut rest = total.as_ref().map_or(0, |total| total.count);
    for (gpus_left, gpu) in (1..=gpus.len() as u64).rev().zip(gpus) {
        let part = match parts.iter().position(|part| part.paths() == gpu.paths()) {
            Some(place) => placed(parts.remove(place), &gpu),
            None => {
                let count = rest / gpus_left;
                rest -= count;
                derived(name, count, total.as_ref(), &gpu)
            }
        };
        result.extend([part, gpu]);
    }
    for part in parts {
        let paths = part.paths().join(",");
        warnings.push(part.warning(format!("ignoring {name} at {paths}, which is no gpu here")));
    }
    if !result.iter().any(|record| record.flags.contains(Flags::SHARED) && record.count > 0) {
        result.retain(|record| record.name != name);
    }
    Ok(result)
}

/// A part that names its GPU's file.
fn placed(part: Record, gpu: &Record) -> Record {
    Record {
        type_name: gpu.type_name.clone(),
        cores: gpu.cores.clone().or(part.cores),
        cpus: gpu.cpus.clone().or(part.cpus),
        links: None,
        unique_id: gpu.unique_id.clone(),
        ..part
    }
}

/// A GPU's part of a total for the node.
fn derived(name: &str, count: u64, total: Option<&Record>, gpu: &Record) -> Record {
    let own = match total.filter(|total| total.flags.contains(Flags::SHARED)) {
        Some(line) => line.flags,
        None if name == MPS => Flags::SHARED | Flags::ONE_SHARING,
        None => Flags::SHARED,
    };
    let (name, flags) = (name.to_owned(), gpu.flags | own);
    Record { name, count, flags, links: None, unique_id: None, ..gpu.clone() }
}

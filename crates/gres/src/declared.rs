//! The records that slurm.conf and gres.conf declare. slurm.conf says how much there is, and
//! gres.conf adds the details.

use slurmd_conf::{GresAmount, GresEntry, GresFlag, HostList, Location, NodeGres, Warning};
use slurmd_release::Release;
use slurmd_wire::GresConfigFlags as Flags;

use crate::inventory::Role;
use crate::record::{BY_UUID, GPU, MPS, Record, VENDOR_VARIABLES, is_shared};
use crate::{Cpus, Error, Machine};

const DEFAULT_VARIABLES: Flags = VENDOR_VARIABLES.union(Flags::ENV_DEFAULT);

pub(crate) struct Declared {
    /// The names of `GresTypes`, with shared resources after the GPUs that they share.
    pub roles: Vec<(String, Role)>,
    pub records: Vec<Record>,
}

pub(crate) fn declare(
    names: &[String],
    gres: &NodeGres,
    node_line: &Location,
    machine: &Machine,
    warnings: &mut Vec<Warning>,
) -> Result<Declared, Error> {
    let lines = line_records(&gres.entries, machine, warnings)?;
    let mut declared = Declared { roles: Vec::new(), records: Vec::new() };
    for name in in_order(names) {
        let mut lines: Vec<_> = lines.iter().filter(|line| line.name == *name).cloned().collect();
        check_agreement(&lines)?;
        let count_only = lines.iter().any(|line| line.flags.contains(Flags::COUNT_ONLY));
        let role = if count_only { Role::Plain } else { Role::of(name) };
        let flags = flags_without_line(name, role, &lines, machine.release);
        for amount in gres.amounts.iter().filter(|amount| amount.name == *name) {
            let rest = claim(amount, &mut lines, &mut declared.records, warnings);
            if rest > 0 {
                let (type_name, blank) =
                    (amount.type_name.clone(), Record::new(name, rest, node_line));
                declared.records.push(Record { type_name, flags, ..blank });
            }
        }
        warnings.extend(lines.iter().filter(|line| line.count > 0).map(|l| surplus(l, l.count)));
        declared.roles.push((name.clone(), role));
    }
    Ok(declared)
}

fn in_order(names: &[String]) -> Vec<&String> {
    let gpu = names.iter().position(|name| name == GPU).unwrap_or(0);
    let mut placed: Vec<_> = names.iter().enumerate().collect();
    placed.retain(|&(place, name)| names.iter().position(|first| first == name) == Some(place));
    placed.sort_by_key(|&(place, name)| is_shared(name) && place < gpu);
    placed.into_iter().map(|(_, name)| name).collect()
}

/// Lines for all nodes come first, which decides how devices are numbered.
fn line_records(
    entries: &[GresEntry],
    machine: &Machine,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<Record>, Error> {
    let mut precedent = None;
    let (mut common, mut own) = (Vec::new(), Vec::new());
    for entry in entries {
        let mut record = Record {
            type_name: entry.type_name.clone(),
            files: entry.files.clone(),
            cores: entry.cores.as_ref().map(|cores| cores.text.clone()),
            cpus: near_cpus(entry, machine, warnings),
            links: entry.links.clone(),
            ..Record::new(&entry.name, 0, &entry.location)
        };
        let devices = record.devices().count() as u64;
        record.count = entry.count.unwrap_or(devices.max(1));
        if devices > 0 && record.count != devices && !is_shared(&entry.name) {
            let count = record.count;
            return Err(record.error(format!("Count={count}, but the files make {devices}")));
        }
        record.flags = line_flags(entry, &mut precedent, machine.release)
            .map_err(|why| record.error(format!("Flags: {why}")))?;
        record.flags.set(Flags::SHARED, is_shared(&entry.name));
        if entry.names_nodes { own.push(record) } else { common.push(record) }
    }
    Ok([common, own].concat())
}

fn near_cpus(entry: &GresEntry, machine: &Machine, warnings: &mut Vec<Warning>) -> Option<Cpus> {
    let cores = entry.cores.as_ref()?.list.as_ref()?;
    let count = machine.cores.len();
    if !cores.is_below(count) {
        let message = format!("Cores={cores}: the node has {count} cores, numbered from 0");
        warnings.push(Warning { location: entry.location.clone(), message });
        return None;
    }
    Some(cores.iter().filter_map(|core| machine.cores.get(core)).flatten().copied().collect())
}

/// A line's flags, which later lines of the resource inherit or must repeat.
struct Precedent<'a> {
    entry: &'a GresEntry,
    flags: Flags,
    no_variables: bool,
}

fn line_flags<'a>(
    entry: &'a GresEntry,
    precedent: &mut Option<Precedent<'a>>,
    release: Release,
) -> Result<Flags, &'static str> {
    let per_type = release.gres_flags_per_type;
    let earlier = precedent.as_ref().filter(|Precedent { entry: other, .. }| {
        other.name == entry.name && (!per_type || other.type_name == entry.type_name)
    });
    let words = entry.flags.as_deref().unwrap_or_default();
    let mut flags: Flags = words.iter().map(|&word| flag(word, release)).collect();
    if entry.name == MPS && !words.contains(&GresFlag::AllSharing) {
        flags |= Flags::ONE_SHARING;
    }
    let no_variables = words.contains(&GresFlag::NoGpuEnv);
    let names_variables = flags.intersects(VENDOR_VARIABLES);
    if no_variables && names_variables {
        return Err("no_gpu_env rules out the flags that ask for a variable");
    }
    if no_variables || names_variables || (release.any_gres_flag_decides && entry.flags.is_some()) {
        let passed_on = if per_type { flags & VENDOR_VARIABLES } else { flags };
        if earlier.is_some_and(|e| (e.flags, e.no_variables) != (passed_on, no_variables)) {
            return Err("they differ from those of the resource's previous line");
        }
        *precedent = Some(Precedent { entry, flags: passed_on, no_variables });
        return Ok(flags);
    }
    match earlier.filter(|earlier| earlier.no_variables || !earlier.flags.is_empty()) {
        Some(earlier) if entry.flags.is_none() => Ok(earlier.flags),
        _ if entry.name == GPU => {
            let passed_on = DEFAULT_VARIABLES | (flags & BY_UUID);
            *precedent = Some(Precedent { entry, flags: passed_on, no_variables });
            Ok(flags | DEFAULT_VARIABLES)
        }
        _ => Ok(flags),
    }
}

fn flag(word: GresFlag, release: Release) -> Flags {
    match word {
        GresFlag::CountOnly => Flags::COUNT_ONLY,
        GresFlag::OneSharing => Flags::ONE_SHARING,
        GresFlag::NvidiaEnv => Flags::ENV_NVML,
        GresFlag::AmdEnv => Flags::ENV_RSMI,
        GresFlag::IntelEnv => Flags::ENV_ONEAPI,
        GresFlag::OpenclEnv => Flags::ENV_OPENCL,
        GresFlag::Explicit if release.explicit_gres => Flags::EXPLICIT,
        GresFlag::EnvUuid if release.gpus_go_by_uuid => BY_UUID,
        GresFlag::Explicit | GresFlag::EnvUuid | GresFlag::AllSharing | GresFlag::NoGpuEnv => {
            Flags::empty()
        }
    }
}

fn check_agreement(lines: &[Record]) -> Result<(), Error> {
    let Some((first, others)) = lines.split_first() else { return Ok(()) };
    for line in others {
        let problem = if line.files.is_some() != first.files.is_some() {
            "needs a File on all of its lines or on none"
        } else if line.type_name.is_some() != first.type_name.is_some() {
            "needs a Type on all of its lines or on none"
        } else if line.files.is_none() && line.type_name.is_none() {
            "has a second line, and no File or Type to tell them apart"
        } else {
            continue;
        };
        return Err(line.error(format!("{} {problem} (see {})", line.name, first.location)));
    }
    Ok(())
}

/// The flags of an amount that only slurm.conf names.
fn flags_without_line(name: &str, role: Role, lines: &[Record], release: Release) -> Flags {
    let mut flags = if role == Role::Plain { Flags::COUNT_ONLY } else { Flags::empty() };
    let mut variables = Flags::empty();
    for line in lines.iter().filter(|_| release.inherits_gres_flags) {
        flags |= line.flags & Flags::EXPLICIT;
        if !line.flags.contains(Flags::ENV_DEFAULT) {
            variables |= line.flags & (VENDOR_VARIABLES | BY_UUID);
        }
    }
    if name == GPU {
        flags |= if variables.is_empty() { DEFAULT_VARIABLES } else { variables };
    }
    flags
}

/// Moves the lines that describe `amount` to `records`. Returns how much of it none describes.
fn claim(
    amount: &GresAmount,
    lines: &mut Vec<Record>,
    records: &mut Vec<Record>,
    warnings: &mut Vec<Warning>,
) -> u64 {
    let fits = |line: &Record| match (&amount.type_name, &line.type_name) {
        (Some(wanted), Some(found)) => wanted.eq_ignore_ascii_case(found),
        (wanted, _) => wanted.is_none(),
    };
    let mut rest = amount.count;
    while let Some(place) = lines.iter().position(fits).filter(|_| rest > 0) {
        let mut line = lines.remove(place);
        if line.count > rest {
            warnings.push(surplus(&line, line.count - rest));
            line.count = rest;
            let kept = usize::try_from(rest).unwrap_or(usize::MAX);
            if let Some(files) = line.files.as_mut().filter(|files| !files.one_device)
                && kept < files.paths.len()
            {
                files.paths.truncate(kept);
                files.text = HostList::from_names(&files.paths).to_string();
            }
        }
        line.type_name.take_if(|_| amount.type_name.is_none());
        rest -= line.count;
        records.push(line);
    }
    rest
}

fn surplus(line: &Record, count: u64) -> Warning {
    line.warning(format!("ignoring {count} {} beyond the node's Gres in slurm.conf", line.title()))
}

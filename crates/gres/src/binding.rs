//! `--tres-bind`, `--gpu-bind` and `--accel-bind`: which of a step's devices each task gets.

use slurmd_release::Release;
use slurmd_wire::{AcceleratorBindFlags, LaunchTasks};

use crate::grant::{Grant, Units};
use crate::inventory::{Resource, Role};

/// Slurm counts a node's tasks in 16 bits, so no task gets a later entry of a list.
const MOST_ENTRIES: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub verbose: bool,
    rule: Rule,
    /// For messages.
    text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    All,
    Closest,
    /// One device for this many tasks.
    Single(usize),
    /// This many devices, or this much of a shared resource, for each task.
    PerTask(usize),
    /// Device numbers, each with the number of tasks in a row that take it.
    Map(Vec<(u128, usize)>),
    /// Likewise, with a bit for each device.
    Mask(Vec<(u128, usize)>),
}

/// A task's devices, and what its user should be told of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choice {
    pub units: Units,
    pub errors: Vec<String>,
}

impl Request {
    /// `None` if the launch does not bind the resource in a way that is known.
    pub fn of(launch: &LaunchTasks, resource: &Resource) -> Option<Self> {
        let text = launch.tres_bind.as_ref().map(|text| text.to_string_lossy()).unwrap_or_default();
        let written = text.split(['+', ';']).find_map(|item| {
            let (name, rule) = item.strip_prefix("gres/").unwrap_or(item).split_once(':')?;
            (name == resource.name).then(|| rule.to_ascii_lowercase())
        });
        let closest = launch.accelerator_bind_flags.intersects(match resource.role {
            Role::Gpu => AcceleratorBindFlags::CLOSEST_GPU,
            Role::Nic => AcceleratorBindFlags::CLOSEST_NIC,
            _ => AcceleratorBindFlags::empty(),
        });
        let Some(written) = written else {
            let text = format!("gres/{}:closest", resource.name);
            return closest.then_some(Self { verbose: false, rule: Rule::Closest, text });
        };
        let after_verbose = written.strip_prefix("verbose,");
        let rule = Rule::parse(after_verbose.unwrap_or(&written))?;
        let applies = !resource.role.is_shared() || matches!(rule, Rule::All | Rule::PerTask(_));
        let text = text.chars().take(1024).collect();
        applies.then_some(Self { verbose: after_verbose.is_some(), rule, text })
    }

    /// One choice for each task. An empty list of CPUs is a task that may run anywhere.
    /// Maps and masks count the step's own devices if `relative`, and else the node's.
    pub fn choose(
        &self,
        grant: &Grant,
        tasks: &[Vec<usize>],
        relative: bool,
        release: Release,
    ) -> Vec<Choice> {
        let mut dealer = Dealer::new(grant, &self.rule, release);
        let mut entries = self.rule.entries();
        let choose = |(task, cpus): (usize, &Vec<usize>)| {
            let mut choice = match &self.rule {
                Rule::All => grant.units.clone().into(),
                Rule::Closest => near(grant, cpus).collect::<Units>().into(),
                &Rule::Single(sharers) if !release.seats_single_bindings => {
                    let near: Vec<_> = near(grant, cpus).collect();
                    let place = (task / sharers).checked_rem(near.len());
                    Units::from_iter(place.and_then(|place| near.get(place)).copied()).into()
                }
                Rule::Single(_) => dealer.seat(task, cpus),
                &Rule::PerTask(amount) if !release.deals_nearest_devices => {
                    dealer.deal(amount, &[])
                }
                &Rule::PerTask(amount) => dealer.deal(amount, cpus),
                Rule::Map(_) => named(grant, relative, entries.next().and_then(one_bit), release),
                Rule::Mask(_) => named(grant, relative, entries.next(), release),
            };
            if choice.units.is_empty() {
                choice.units.extend(grant.units.first());
                choice.errors.push(format!(
                    "Bind request {} does not specify any devices within the allocation for task \
                     {task}. Binding to the first device in the allocation instead.",
                    self.text
                ));
            }
            choice
        };
        tasks.iter().enumerate().map(choose).collect()
    }
}

impl Rule {
    fn parse(text: &str) -> Option<Self> {
        let (word, argument) = text.split_once(':').unwrap_or((text, ""));
        let list = || {
            argument
                .split(',')
                .filter(|item| !item.is_empty())
                .take(MOST_ENTRIES)
                .map(list_item)
                .collect()
        };
        Some(match word {
            "none" => Self::All,
            "closest" => Self::Closest,
            "single" => Self::Single(argument.parse().unwrap_or(1).max(1)),
            "per_task" => Self::PerTask(argument.parse().ok()?),
            "map" | "map_gpu" => Self::Map(list()),
            "mask" | "mask_gpu" => Self::Mask(list()),
            _ => return None,
        })
    }

    /// One for each task. The list starts again when it runs out.
    fn entries(&self) -> impl Iterator<Item = u128> {
        let list = match self {
            Self::Map(list) | Self::Mask(list) => list.as_slice(),
            _ => &[],
        };
        list.iter().flat_map(|&(value, repeats)| std::iter::repeat_n(value, repeats)).cycle()
    }
}

/// `value` or `value*repeats`. What is no number becomes one that names no device.
fn list_item(item: &str) -> (u128, usize) {
    let (value, repeats) = item.split_once('*').unwrap_or((item, "1"));
    let (digits, radix) = match value.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (value, if value.starts_with('0') { 8 } else { 10 }),
    };
    (u128::from_str_radix(digits, radix).unwrap_or(u128::MAX), repeats.parse().unwrap_or(1).max(1))
}

fn one_bit(number: u128) -> Option<u128> {
    1u128.checked_shl(number.try_into().ok()?)
}

fn named(grant: &Grant, relative: bool, mask: Option<u128>, release: Release) -> Choice {
    let beyond = one_bit(grant.resource.units.len() as u128).unwrap_or(u128::MAX);
    let Some(mask) = mask.filter(|mask| (1..beyond).contains(mask)) else {
        let what = if release.binds_any_gres { "map or mask" } else { "--gpu-bind=" };
        let errors = vec![format!("Invalid {what} value specified.")];
        return Choice { units: Units::new(), errors };
    };
    let has = |number: usize| one_bit(number as u128).is_some_and(|bit| mask & bit != 0);
    let units = grant.units.iter().copied().enumerate();
    let units = units.filter(|&(rank, unit)| has(if relative { rank } else { unit }));
    units.map(|(_, unit)| unit).collect::<Units>().into()
}

impl From<Units> for Choice {
    fn from(units: Units) -> Self {
        Self { units, errors: Vec::new() }
    }
}

/// How a device lies to a task's CPUs, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    NearAll,
    NearSome,
    Unknown,
    Far,
}

fn distance(grant: &Grant, unit: usize, task: &[usize]) -> Distance {
    let Some(own) = grant.resource.units.get(unit).and_then(|unit| unit.cpus.as_ref()) else {
        return Distance::Unknown;
    };
    match task.iter().filter(|cpu| own.contains(cpu)).count() {
        _ if task.is_empty() => Distance::NearSome,
        0 => Distance::Far,
        near if near == task.len() => Distance::NearAll,
        _ => Distance::NearSome,
    }
}

fn near(grant: &Grant, task: &[usize]) -> impl Iterator<Item = usize> {
    grant.units.iter().copied().filter(move |&unit| distance(grant, unit, task) != Distance::Far)
}

/// Hands out what is left of each device, to one task after another.
struct Dealer<'a> {
    grant: &'a Grant<'a>,
    left: Vec<(usize, usize)>,
    release: Release,
}

impl<'a> Dealer<'a> {
    fn new(grant: &'a Grant<'a>, rule: &Rule, release: Release) -> Self {
        let room = |unit| match *rule {
            Rule::Single(sharers) => sharers,
            _ if grant.resource.role.is_shared() => {
                let share = grant.shares.get(unit).copied().unwrap_or(0);
                usize::try_from(share).unwrap_or(usize::MAX)
            }
            _ => 1,
        };
        Self { grant, left: grant.units.iter().map(|unit| (*unit, room(unit))).collect(), release }
    }

    /// A place on the nearest device that has one.
    fn seat(&mut self, task: usize, cpus: &[usize]) -> Choice {
        let Self { grant, left, .. } = self;
        let open = left.iter_mut().filter(|(_, seats)| *seats > 0);
        let nearest =
            open.min_by_key(|(unit, _)| distance(grant, *unit, cpus).min(Distance::Unknown));
        if let Some((unit, seats)) = nearest {
            *seats -= 1;
            return Units::from([*unit]).into();
        }
        let place = task.checked_rem(left.len()).unwrap_or(0);
        let units = left.get(place).map(|&(unit, _)| unit).into_iter().collect();
        let error = format!(
            "_get_single_usable_gres Can't find free slot for local_proc_id = {task}, continue \
             using block distribution"
        );
        Choice { units, errors: Vec::from_iter((left.len() > 1).then_some(error)) }
    }

    /// `amount` on one device if one has so much, and else on several. Near ones go first.
    fn deal(&mut self, amount: usize, cpus: &[usize]) -> Choice {
        let Self { grant, left, .. } = self;
        let mut offers: Vec<_> = left.iter_mut().filter(|(_, left)| *left > 0).collect();
        offers.sort_by_cached_key(|(unit, left)| {
            (*left < amount, distance(grant, *unit, cpus) == Distance::Far)
        });
        let (mut choice, mut lacking) = (Choice::default(), amount);
        for (unit, left) in offers {
            let taken = lacking.min(*left);
            if taken > 0 {
                (*left, lacking) = (*left - taken, lacking - taken);
                choice.units.insert(*unit);
            }
        }
        if lacking > 0 {
            choice.errors.push(self.shortage(amount));
        }
        choice
    }

    fn shortage(&self, amount: usize) -> String {
        if !self.release.binds_any_gres {
            return "Not enough gpus to bind for gpus per task".to_owned();
        }
        let kind = if self.grant.resource.role.is_shared() { "shared gres" } else { "gres" };
        format!("Not enough {kind} to bind {amount} per task")
    }
}

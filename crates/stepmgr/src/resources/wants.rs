//! The generic resources that a request asks for, from its lists such as `gres/gpu:a100:2,cpu=4`.

use slurmd_wire::{ReturnCode, gres_id};

use super::Site;
use super::allocation::Allocation;
use super::refusal::Refusal;

/// The most kinds and types of GRES that one step may name.
const MOST_WANTS: usize = 64;

/// What a step asks of one resource. 0 is unset, and with no amount at all it takes what is free.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Want {
    /// The places in the job's list of those that match.
    pub pools: Vec<usize>,
    pub per_step: u64,
    pub per_node: u64,
    pub per_socket: u64,
    pub per_task: u64,
    pub cpus_each: u64,
    pub memory_each: u64,
    /// Only where the amount comes from `--ntasks-per-gpu`.
    pub tasks_each: u64,
}

/// The amounts of a request, or of the job that it inherits them from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TresLists<'a> {
    pub per_step: &'a str,
    pub per_node: &'a str,
    pub per_socket: &'a str,
    pub per_task: &'a str,
}

impl<'a> TresLists<'a> {
    /// A step that names no GRES asks for the job's. `--gres=none` asks for none.
    pub fn or_inherited(self, job: Self) -> Self {
        if self.asks_for_no_gres() {
            Self::default()
        } else if self.all().iter().any(|list| list.contains("gres")) {
            self
        } else {
            job
        }
    }

    pub fn asks_for_no_gres(self) -> bool {
        self.per_node.eq_ignore_ascii_case("none")
    }

    pub fn all(self) -> [&'a str; 4] {
        [self.per_step, self.per_node, self.per_socket, self.per_task]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Such as `cpu` or `gres/gpu`.
    pub name: &'a str,
    pub type_name: Option<&'a str>,
    pub count: u64,
}

/// Those with a count of 0 are left out.
pub fn entries(list: &str) -> impl Iterator<Item = Result<Entry<'_>, Refusal>> {
    let words = list.split(',').filter(|word| !word.is_empty());
    let entries = words.map(|word| entry(word).ok_or(ReturnCode::INVALID_TRES.into()));
    entries.filter(|entry| !matches!(entry, Ok(Entry { count: 0, .. })))
}

fn entry(word: &str) -> Option<Entry<'_>> {
    let (head, count) = match (word.rsplit_once('='), word.rsplit_once(':')) {
        (Some((head, count)), _) => (head, amount(count)?),
        (None, Some((head, count))) => amount(count).map_or((word, 1), |count| (head, count)),
        (None, None) => (word, 1),
    };
    match head.split_once(':') {
        None => Some(Entry { name: head, type_name: None, count }),
        Some((name, type_name)) => {
            let is_type = name.starts_with("gres/") && !type_name.is_empty();
            let is_bad_count = head == word && type_name.contains(':');
            (is_type && !is_bad_count).then_some(Entry { name, type_name: Some(type_name), count })
        }
    }
}

/// A number with a unit such as `k` or `KiB` for 1024, or `kb` for 1000.
fn amount(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let factor = match unit.to_ascii_lowercase().as_bytes() {
        [] => 1,
        [prefix, rest @ ..] => {
            let power = (1..).zip(b"kmgtp").find(|(_, known)| *known == prefix)?.0;
            match rest {
                b"" | b"ib" => 1024u64.pow(power),
                b"b" => 1000u64.pow(power),
                _ => return None,
            }
        }
    };
    digits.parse::<u64>().ok()?.checked_mul(factor)
}

/// Whether the site knows every resource of a list.
pub fn check(list: &str, site: &Site) -> Result<(), Refusal> {
    entries(list).try_for_each(|entry| {
        let name = entry?.name;
        let is_known = match name.strip_prefix("gres/") {
            Some(gres) => site.gres_types.iter().any(|known| known == gres),
            None => site.tres_id(name).is_some(),
        };
        if is_known { Ok(()) } else { Err(ReturnCode::INVALID_TRES.into()) }
    })
}

/// The wants of one request while they are being read.
#[derive(Default)]
pub struct Wants<'a>(Vec<Named<'a>>);

struct Named<'a> {
    name: &'a str,
    type_name: Option<&'a str>,
    want: Want,
}

impl<'a> Wants<'a> {
    pub fn read(
        lists: TresLists<'a>,
        cpus_each: &'a str,
        memory_each: &'a str,
    ) -> Result<Self, Refusal> {
        let mut wants = Self::default();
        if wants.add(cpus_each, |want| &mut want.cpus_each)? > 1 {
            let text = "CPUs can be asked for with only one kind of GRES";
            return Err(Refusal::new(ReturnCode::INVALID_GRES, text));
        }
        wants.add(lists.per_step, |want| &mut want.per_step)?;
        wants.add(lists.per_node, |want| &mut want.per_node)?;
        wants.add(lists.per_socket, |want| &mut want.per_socket)?;
        wants.add(lists.per_task, |want| &mut want.per_task)?;
        wants.add(memory_each, |want| &mut want.memory_each)?;
        Ok(wants)
    }

    fn add(&mut self, list: &'a str, field: fn(&mut Want) -> &mut u64) -> Result<usize, Refusal> {
        let mut added = 0;
        for entry in entries(list) {
            let Entry { name, type_name, count } = entry?;
            if let Some(name) = name.strip_prefix("gres/") {
                *field(self.named(name, type_name)?) = count;
                added += 1;
            }
        }
        Ok(added)
    }

    fn named(&mut self, name: &'a str, type_name: Option<&'a str>) -> Result<&mut Want, Refusal> {
        let known = self.0.iter().position(|n| (n.name, n.type_name) == (name, type_name));
        let at = known.unwrap_or(self.0.len());
        if at == MOST_WANTS {
            let text = "a step can name at most 64 kinds and types of GRES";
            return Err(Refusal::new(ReturnCode::INVALID_GRES, text));
        } else if known.is_none() {
            self.0.push(Named { name, type_name, want: Want::default() });
        }
        Ok(&mut self.0[at].want)
    }

    /// How many of a resource the step has at least, if the request says so.
    fn total(&self, name: &str, type_name: Option<&str>, nodes: u64, tasks: u64) -> Option<u64> {
        let matching = (self.0.iter())
            .filter(|n| n.name == name && (type_name.is_none() || n.type_name == type_name));
        let totals = matching.map(|Named { want, .. }| {
            let on_nodes = want.per_node.saturating_mul(nodes);
            want.per_step.max(on_nodes).max(want.per_task.saturating_mul(tasks))
        });
        Some(totals.fold(0, u64::saturating_add)).filter(|&total| total > 0)
    }

    pub fn gpus(&self, nodes: u64, tasks: u64) -> Option<u64> {
        self.total("gpu", None, nodes, tasks)
    }

    /// `--ntasks-per-gpu` without a number of GPUs.
    pub fn add_gpus_for(&mut self, tasks: u64, tasks_each: u64) -> Result<(), Refusal> {
        if !tasks.is_multiple_of(tasks_each) {
            let text = "--ntasks is not a multiple of --ntasks-per-gpu";
            return Err(Refusal::new(ReturnCode::INVALID_GRES, text));
        }
        let want = self.named("gpu", None)?;
        (want.per_step, want.tasks_each) = (tasks / tasks_each, tasks_each);
        Ok(())
    }

    /// All CPUs that `--cpus-per-gpu` asks for.
    pub fn cpus(&self, nodes: u64, tasks: u64) -> Result<Option<u64>, Refusal> {
        let Some(paying) = self.0.iter().find(|named| named.want.cpus_each > 0) else {
            return Ok(None);
        };
        let text = "CPUs for each GRES need a number of that GRES too";
        let total = self.total(paying.name, paying.type_name, nodes, tasks);
        let total = total.ok_or(Refusal::new(ReturnCode::INVALID_GRES, text))?;
        Ok(Some(total.saturating_mul(paying.want.cpus_each)))
    }

    /// Beside typed wants of a resource, an untyped one may only say what comes with each.
    pub fn resolve(self, job: &Allocation) -> Result<Vec<Want>, Refusal> {
        let mut wants = Vec::new();
        for Named { name, type_name, want } in &self.0 {
            let mut siblings = self.0.iter().filter(|other| other.name == *name);
            let mut want = want.clone();
            if type_name.is_none() && siblings.clone().count() > 1 {
                if want.per_step | want.per_node | want.per_socket | want.per_task != 0 {
                    return Err(ReturnCode::INVALID_GRES_TYPE.into());
                }
                continue;
            }
            if let Some(Named { want: untyped, .. }) = siblings.find(|n| n.type_name.is_none()) {
                let own_or = |own, other| if own > 0 { own } else { other };
                want.cpus_each = own_or(want.cpus_each, untyped.cpus_each);
                want.memory_each = own_or(want.memory_each, untyped.memory_each);
            }
            let id = gres_id(name);
            want.pools = (job.pools.iter().enumerate())
                .filter(|(_, pool)| pool.id == id)
                .filter(|(_, pool)| type_name.is_none() || pool.type_name.as_deref() == *type_name)
                .map(|(place, _)| place)
                .collect();
            wants.push(want);
        }
        Ok(wants)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_read_in_every_spelling() {
        let read = |word| entry(word).map(|e| (e.name, e.type_name, e.count));
        assert_eq!(read("gres/gpu"), Some(("gres/gpu", None, 1)));
        assert_eq!(read("gres/gpu:2"), Some(("gres/gpu", None, 2)));
        assert_eq!(read("gres/gpu:a100"), Some(("gres/gpu", Some("a100"), 1)));
        assert_eq!(read("gres/gpu:1g.5gb=3"), Some(("gres/gpu", Some("1g.5gb"), 3)));
        assert_eq!(read("gres/gpu:1g.5gb"), Some(("gres/gpu", Some("1g.5gb"), 1)));
        assert_eq!(
            read("gres/bandwidth:lustre:4G"),
            Some(("gres/bandwidth", Some("lustre"), 4 << 30))
        );
        assert_eq!(read("gres/disk:2kb"), Some(("gres/disk", None, 2000)));
        assert_eq!(read("cpu=4"), Some(("cpu", None, 4)));
        for bad in ["gres/gpu:", "gres/gpu=x", "gres/gpu:a:b", "cpu:fast:2", "gres/gpu=99999999P"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}

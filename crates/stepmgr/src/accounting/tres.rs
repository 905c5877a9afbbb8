//! What a step was given, in terms of the resources that the cluster tracks.

use slurmd_wire::{NO_CONSUME, Text, Tres, gres_id};

const CPU: u32 = 1;
const MEMORY: u32 = 2;
const NODE: u32 = 4;

/// The sums over a step's nodes.
#[derive(Clone, Debug, Default)]
pub struct Allocated {
    pub cpus: u64,
    /// In MiB.
    pub memory: u64,
    pub nodes: u64,
    /// The [`gres_id`], the type and the count of each generic resource.
    pub gres: Vec<(u32, Option<Text>, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TresText {
    /// For slurmdbd: `1=2,2=1024,4=1`.
    pub by_id: Text,
    /// For scontrol: `cpu=2,mem=1G,node=1`.
    pub by_name: Text,
}

impl Allocated {
    /// `tracked` is the controller's list. A generic resource that is not in it is left out.
    pub fn text(&self, tracked: &[Tres]) -> TresText {
        let mut rows = vec![
            (CPU, "cpu".to_owned(), self.cpus),
            (MEMORY, "mem".to_owned(), self.memory),
            (NODE, "node".to_owned(), self.nodes),
        ];
        for tres in tracked.iter().filter(|tres| tres.kind == Some("gres".into())) {
            let name = tres.name.as_ref().map(Text::to_string).unwrap_or_default();
            rows.extend(self.count_of(&name).map(|count| (tres.id, format!("gres/{name}"), count)));
        }
        let by_id: Vec<_> = rows.iter().map(|(id, _, count)| format!("{id}={count}")).collect();
        let mut by_name: Vec<_> = (rows.iter())
            .map(|(_, name, count)| match name.as_str() {
                "mem" | "gres/gpumem" => format!("{name}={}", size(*count)),
                _ => format!("{name}={count}"),
            })
            .collect();
        by_name.sort();
        TresText { by_id: by_id.join(",").into(), by_name: by_name.join(",").into() }
    }

    /// Of `gpu`, or of `gpu:a` alone. A resource that is not used up by jobs counts as 0.
    fn count_of(&self, tracked: &str) -> Option<u64> {
        let (name, wanted) = tracked.split_once(':').map_or((tracked, None), |(a, b)| (a, Some(b)));
        let fits = |kind: &Option<Text>| {
            let is = |kind: &Text, wanted: &str| kind.eq_ignore_ascii_case(wanted.as_bytes());
            wanted.is_none_or(|wanted| kind.as_ref().is_some_and(|kind| is(kind, wanted)))
        };
        (self.gres.iter().filter(|(id, kind, _)| *id == gres_id(name) && fits(kind)))
            .map(|&(.., count)| if count == NO_CONSUME { 0 } else { count })
            .reduce(u64::saturating_add)
    }
}

/// In the largest unit of which it is a whole number, or a half more.
fn size(mebibytes: u64) -> String {
    let (mut whole, mut half, mut unit) = (mebibytes, false, 'M');
    for larger in ['G', 'T', 'P'] {
        if whole >= 1024 && whole % 512 == 0 && !half {
            (whole, half, unit) = (whole / 1024, whole % 1024 != 0, larger);
        }
    }
    match (whole, half) {
        (0, _) => "0".into(),
        (_, false) => format!("{whole}{unit}"),
        (_, true) => format!("{whole}.50{unit}"),
    }
}

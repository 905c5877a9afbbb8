//! topology/tree: switches above switches above nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::diagnostic::{Error, Location, excerpt};
use crate::hostlist::HostList;

/// A switch as a file gives it.
pub(super) struct Declared {
    pub name: String,
    pub nodes: HostList,
    pub children: HostList,
    pub at: Location,
}

#[derive(Clone, Debug)]
pub(super) struct Switches {
    /// In the order of the file.
    all: Vec<Switch>,
    /// The first switch of each node. Empty unless messages follow the switches.
    leaves: HashMap<String, usize>,
}

#[derive(Clone, Debug)]
struct Switch {
    name: String,
    nodes: HostList,
    children: Vec<usize>,
    parents: Vec<usize>,
    /// The longest way down to a leaf.
    level: u16,
}

/// Nodes, divided so that a message crosses each link between switches once.
#[derive(Debug, PartialEq, Eq)]
pub struct SwitchRoute<'a> {
    pub branches: Vec<Branch<'a>>,
    /// The levels of switches that lie between the branches and their leaves.
    pub levels: u16,
    /// The most of these nodes on one leaf.
    pub fullest_leaf: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Branch<'a> {
    /// `None` for a lone node that is on no switch.
    pub switch: Option<&'a str>,
    pub nodes: Vec<String>,
}

impl Switches {
    pub fn new(declared: &[Declared], routes: bool) -> Result<Self, Error> {
        let fault = |switch: &Declared, what: &str| {
            switch.at.error(format!("switch {} {what}", excerpt(&switch.name)))
        };
        let (mut numbers, mut listed) = (HashMap::new(), 0);
        for (number, switch) in declared.iter().enumerate() {
            listed += switch.nodes.len() + switch.children.len();
            if listed > HostList::MAX_LEN {
                return Err(fault(
                    switch,
                    &format!("makes more than {} names in all", HostList::MAX_LEN),
                ));
            }
            if numbers.insert(switch.name.as_str(), number).is_some() {
                return Err(fault(switch, "is defined twice"));
            }
        }
        let blank = |Declared { name, nodes, .. }: &Declared| Switch {
            name: name.clone(),
            nodes: nodes.clone(),
            children: Vec::new(),
            parents: Vec::new(),
            level: 0,
        };
        let mut all: Vec<_> = declared.iter().map(blank).collect();
        for (number, switch) in declared.iter().enumerate().filter(|(_, it)| it.nodes.is_empty()) {
            for name in switch.children.iter() {
                let unknown =
                    || fault(switch, &format!("has the unknown child {}", excerpt(&name)));
                let child = *numbers.get(name.as_str()).ok_or_else(unknown)?;
                all[number].children.push(child);
                all[child].parents.push(number);
            }
        }
        if let Some(stuck) = assign_levels(&mut all) {
            return Err(fault(&declared[stuck], "has a loop below it"));
        }
        let mut leaves = HashMap::new();
        for (number, switch) in all.iter().enumerate().rev().filter(|_| routes) {
            leaves.extend(switch.nodes.iter().map(|node| (node, number)));
        }
        Ok(Self { all, leaves })
    }

    /// For each level from the highest, the switches that lead to `node`, as a host list.
    pub fn above(&self, node: &str) -> impl Iterator<Item = String> {
        let leaves =
            (0..self.all.len()).filter(|&leaf| self.all[leaf].nodes.position(node).is_some());
        let holders = self.with_ancestors(leaves.collect());
        let levels = self.all.iter().map(|switch| switch.level).max().map(|top| 0..=top);
        levels.into_iter().flatten().rev().map(move |level| {
            let switches = holders.iter().map(|&number| &self.all[number]);
            let here = switches.filter(|switch| switch.level == level);
            here.map(|switch| &switch.name).collect::<HostList>().to_string()
        })
    }

    pub fn route(&self, nodes: &[String]) -> Option<SwitchRoute<'_>> {
        if self.leaves.is_empty() {
            return None;
        }
        let (mut by_leaf, mut strays) = (BTreeMap::<usize, Vec<String>>::new(), Vec::new());
        for node in nodes {
            match self.leaves.get(node) {
                Some(&leaf) => by_leaf.entry(leaf).or_default().push(node.clone()),
                None => strays.push(Branch { switch: None, nodes: vec![node.clone()] }),
            }
        }
        let fullest_leaf = by_leaf.values().map(Vec::len).max()?;
        if fullest_leaf == nodes.len() {
            return None;
        }
        let lineages: Vec<_> =
            by_leaf.keys().map(|&leaf| self.with_ancestors(vec![leaf])).collect();
        let shared = lineages.first()?.iter().copied();
        let shared =
            shared.filter(|switch| lineages.iter().all(|lineage| lineage.contains(switch)));
        let joint = shared.min_by_key(|&switch| self.all[switch].level);
        let (mut by_switch, mut levels) = (BTreeMap::<usize, Vec<String>>::new(), 0);
        for ((leaf, nodes), lineage) in by_leaf.into_iter().zip(&lineages) {
            // Where no switch joins them all, each island is divided from its own top.
            let highest = || lineage.iter().copied().max_by_key(|&switch| self.all[switch].level);
            let top = &self.all[joint.or_else(highest)?];
            levels = top.level.max(levels);
            let way = top.children.iter().find(|child| lineage.contains(child));
            by_switch.entry(*way.unwrap_or(&leaf)).or_default().extend(nodes);
        }
        let branch =
            |(switch, nodes): (usize, _)| Branch { switch: Some(&self.all[switch].name), nodes };
        let branches = by_switch.into_iter().map(branch).chain(strays).collect();
        Some(SwitchRoute { branches, levels, fullest_leaf })
    }

    fn with_ancestors(&self, mut unseen: Vec<usize>) -> BTreeSet<usize> {
        let mut seen = BTreeSet::new();
        while let Some(switch) = unseen.pop() {
            if seen.insert(switch) {
                unseen.extend(&self.all[switch].parents);
            }
        }
        seen
    }
}

/// Works upwards from the leaves. Returns a switch that this never reaches.
fn assign_levels(all: &mut [Switch]) -> Option<usize> {
    let mut awaited: Vec<_> = all.iter().map(|switch| switch.children.len()).collect();
    let mut settled: Vec<_> = (0..all.len()).filter(|&switch| awaited[switch] == 0).collect();
    while let Some(switch) = settled.pop() {
        let above = all[switch].level.saturating_add(1);
        for parent in all[switch].parents.clone() {
            all[parent].level = all[parent].level.max(above);
            awaited[parent] -= 1;
            settled.extend((awaited[parent] == 0).then_some(parent));
        }
    }
    awaited.iter().position(|&count| count > 0)
}

//! Which nodes a fence spans, and in what order. Stock nodes in the same step assume these shapes.

use std::cmp::Ordering;

use slurmd_launch::TreePosition;
use slurmd_link::Mpi;

use crate::Process;

/// Where each rank of the step runs. Nodes go by their place in the layout.
pub struct Ranks {
    pub namespace: String,
    places: Vec<usize>,
    /// Each node's position when they are sorted by name.
    order: Vec<usize>,
}

impl Ranks {
    /// `None` unless the nodes hold each rank exactly once.
    pub fn new(layout: &Mpi, namespace: String) -> Option<Self> {
        let nodes = layout.nodes.iter().enumerate();
        let mut ranks: Vec<_> = nodes
            .flat_map(|(place, node)| node.ranks.iter().map(move |&rank| (rank, place)))
            .collect();
        ranks.sort_unstable();
        if !ranks.iter().map(|(rank, _)| *rank).eq(0..layout.size()) {
            return None;
        }
        let mut sorted: Vec<_> =
            layout.nodes.iter().map(|node| Name::new(&node.name)).zip(0..).collect();
        sorted.sort_unstable();
        let mut order = vec![0; sorted.len()];
        sorted.into_iter().enumerate().for_each(|(position, (_, place))| order[place] = position);
        Some(Self { namespace, places: ranks.into_iter().map(|(_, place)| place).collect(), order })
    }

    pub fn place_of(&self, process: &Process) -> Option<usize> {
        self.places
            .get(process.rank as usize)
            .copied()
            .filter(|_| process.namespace == self.namespace)
    }

    pub fn everyone(&self) -> Process {
        Process { namespace: self.namespace.clone(), rank: Process::ALL_RANKS }
    }

    /// The members' nodes. `None` if a member is not of this step, or none is at `own_place`.
    pub fn group(&self, members: &[Process], own_place: usize) -> Option<Group> {
        let mut places: Vec<_> = if members.contains(&self.everyone()) {
            members.iter().all(|member| member.namespace == self.namespace).then_some(())?;
            (0..self.order.len()).collect()
        } else {
            members.iter().map(|member| self.place_of(member)).collect::<Option<_>>()?
        };
        places.sort_unstable_by_key(|&place| self.order[place]);
        places.dedup();
        let own = places.iter().position(|&place| place == own_place)?;
        Some(Group { places, own })
    }
}

/// A node's name, ordered as in Slurm's host lists: by the stem, and then by the final number.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Name<'a> {
    stem: Vec<Piece<'a>>,
    width: usize,
    number: &'a str,
}

/// A run of digits, or one other byte.
#[derive(PartialEq, Eq)]
struct Piece<'a>(&'a [u8]);

impl<'a> Name<'a> {
    fn new(name: &'a str) -> Self {
        let (stem, number) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let pieces = stem.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        Self { stem: pieces.map(Piece).collect(), width: number.len(), number }
    }
}

impl Ord for Piece<'_> {
    /// Numbers go by their value, unless they start with a zero.
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |&Self(bytes): &Self| match bytes {
            [b'1'..=b'9', ..] => (Some(b'1'), bytes.len(), bytes),
            _ => (bytes.first().copied(), 0, bytes),
        };
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Piece<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub struct Group {
    pub places: Vec<usize>,
    /// This node's position in `places`.
    pub own: usize,
}

/// This node's neighbours in a tree.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Branch {
    pub parent: Option<usize>,
    pub children: Vec<usize>,
}

impl Group {
    /// `None` for fewer nodes than `width`. Stock has no tree then, and each node goes on alone.
    pub fn branch(&self, width: u16) -> Option<Branch> {
        let (own, size) = (u32::try_from(self.own).ok()?, u32::try_from(self.places.len()).ok()?);
        if size < width.into() {
            return None;
        }
        let position = |rank| TreePosition::with_width(rank, size, width.into());
        let (own, place) = (position(own)?, |rank: u32| self.places[rank as usize]);
        let mut children = Vec::new();
        let mut child = own.rank + 1;
        while child <= own.rank + own.children {
            children.push(place(child));
            child += position(child)?.children + 1;
        }
        Some(Branch { parent: own.parent.map(place), children })
    }

    /// The places before and after this node in the ring.
    pub fn neighbours(&self) -> (usize, usize) {
        let size = self.places.len();
        (self.places[(self.own + size - 1) % size], self.places[(self.own + 1) % size])
    }
}

#[cfg(test)]
mod tests {
    use slurmd_link::MpiNode;

    use super::*;

    fn ranks(names: &[&str]) -> Ranks {
        let node = |(rank, name): (u32, &&str)| MpiNode {
            name: name.to_string(),
            address: None,
            ranks: vec![rank],
        };
        let nodes = (0..).zip(names).map(node).collect();
        let components = vec![names.len().try_into().unwrap()];
        Ranks::new(&Mpi { nodes, components, ..Mpi::default() }, "step".into()).unwrap()
    }

    #[test]
    fn a_group_is_sorted_as_a_host_list_is() {
        let sorted = ["gpu", "gpu3", "gpu02", "n9", "n10", "r01n1", "r2n1", "r2n2", "r10n1"];
        let reversed: Vec<_> = sorted.into_iter().rev().collect();
        let ranks = ranks(&reversed);
        let group = ranks.group(&[ranks.everyone()], 0).unwrap();
        assert_eq!(group.places.iter().map(|&place| reversed[place]).collect::<Vec<_>>(), sorted);
        assert_eq!((group.own, group.neighbours()), (8, (1, 8)));
    }

    #[test]
    fn a_group_holds_only_ranks_of_the_step_and_one_of_this_node() {
        let ranks = ranks(&["n1", "n2", "n3"]);
        let member = |namespace: &str, rank| Process { namespace: namespace.into(), rank };
        let places = |members: &[Process]| ranks.group(members, 0).map(|group| group.places);
        assert_eq!(places(&[member("step", 2), member("step", 0)]), Some(vec![0, 2]));
        assert_eq!(places(&[member("step", 1), member("step", 2)]), None);
        assert_eq!(places(&[member("step", 0), member("step", 3)]), None);
        assert_eq!(places(&[ranks.everyone(), member("other", 0)]), None);
    }

    #[test]
    fn parents_and_children_agree() {
        let branch = |own, size, width| Group { places: (0..size).collect(), own }.branch(width);
        assert_eq!(branch(0, 15, 16), None);
        assert_eq!(branch(0, 5, 2), Some(Branch { parent: None, children: vec![1, 4] }));
        assert_eq!(branch(1, 5, 2), Some(Branch { parent: Some(0), children: vec![2, 3] }));
        for (width, size) in [1, 2, 3, 16].into_iter().flat_map(|w| (16..60).map(move |s| (w, s))) {
            let branches: Vec<_> = (0..size).map(|own| branch(own, size, width).unwrap()).collect();
            for (own, found) in branches.iter().enumerate() {
                let children = (0..size).filter(|&other| branches[other].parent == Some(own));
                assert_eq!(found.children, children.collect::<Vec<_>>(), "{own} of {size}");
                assert_eq!(found.parent.is_none(), own == 0);
            }
        }
    }
}

//! What the ranks can ask about their step, by PMIx's keys.

use std::ffi::OsString;

use slurmd_link::Pmix;

use crate::channel::Assignment;
use crate::library::{Fact, Value};

fn text(text: impl Into<OsString>) -> Value {
    Value::Text(text.into())
}

fn count(count: usize) -> Value {
    Value::Number(count.try_into().unwrap_or(u32::MAX))
}

fn joined(ranks: &[u32]) -> String {
    ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

pub fn of_server(assignment: &Assignment, pmix: &Pmix) -> Vec<Fact> {
    let mut facts = vec![
        ("pmix.srvr.tmpdir", text(&assignment.server_directory)),
        // The library looks for itself in the node map, which holds Slurm's names.
        ("pmix.hname", text(&assignment.layout.nodes[assignment.place].name)),
    ];
    facts.extend(pmix.shares_topology.then_some(("pmix.srvr.share", Value::Flag(true))));
    facts
}

pub fn of_step(assignment: &Assignment, pmix: &Pmix) -> Vec<Fact> {
    let nodes = &assignment.layout.nodes;
    let (local, size) = (&nodes[assignment.place].ranks, assignment.layout.size());
    let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).collect();
    let ranks: Vec<_> = nodes.iter().map(|node| joined(&node.ranks)).collect();
    let mut facts = vec![
        ("pmix.jobid", text(&assignment.step_name)),
        ("pmix.spawned", Value::Flag(false)),
        ("pmix.euid", Value::Number(assignment.user.uid)),
        ("pmix.tmpdir", text(&pmix.scratch_base)),
        ("pmix.nsdir", text(&assignment.scratch_directory)),
        ("pmix.tdir.rmclean", Value::Flag(true)),
        ("pmix.univ.size", Value::Number(size)),
        ("pmix.job.size", Value::Number(size)),
        ("pmix.max.size", Value::Number(size)),
        ("pmix.nodeid", count(assignment.place)),
        ("pmix.local.size", count(local.len())),
        ("pmix.node.size", count(local.len())),
    ];
    facts.extend(of_ranks(assignment, pmix).map(|facts| ("pmix.pdata", Value::List(facts))));
    facts.extend([
        ("pmix.nmap", Value::NodeMap(names.join(","))),
        ("pmix.pmap", Value::RankMap(ranks.join(";"))),
        ("pmix.lpeers", text(joined(local))),
        ("pmix.lldr", Value::Rank(local.iter().copied().min().unwrap_or_default())),
    ]);
    facts.extend(pmix.mapping.as_ref().map(|mapping| ("pmix.anlmap", text(mapping))));
    facts
}

fn of_ranks<'a>(
    assignment: &'a Assignment,
    pmix: &'a Pmix,
) -> impl Iterator<Item = Vec<Fact>> + 'a {
    let layout = &assignment.layout;
    layout.nodes.iter().enumerate().flat_map(move |(place, node)| {
        (0..=u16::MAX).zip(&node.ranks).map(move |(local_rank, &rank)| {
            let component = layout.component_of(rank).filter(|_| pmix.numbers_components);
            let component = component.unwrap_or_default();
            let leader = layout.components.iter().take(component).sum();
            vec![
                // The library wants it first.
                ("pmix.rank", Value::Rank(rank)),
                ("pmix.grank", Value::Rank(rank)),
                ("pmix.appnum", count(component)),
                ("pmix.aldr", Value::Rank(leader)),
                ("pmix.apprank", Value::Rank(rank - leader)),
                ("pmix.lrank", Value::Short(local_rank)),
                ("pmix.nrank", Value::Short(local_rank)),
                ("pmix.hname", text(&node.name)),
                ("pmix.nodeid", count(place)),
            ]
        })
    })
}

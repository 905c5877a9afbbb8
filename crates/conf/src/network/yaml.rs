//! topology.yaml. Of its topologies, only the cluster's default concerns a node.

use std::collections::HashMap;
use std::path::Path;

use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, Yaml, YamlLoader};

use super::switches::{Declared, Switches};
use super::{Group, GroupKind, Shape};
use crate::diagnostic::{Error, Location, Warning};
use crate::hostlist::HostList;
use crate::reader::{Allowance, MAX_BYTES};

const MAX_NESTING: usize = 64;

pub(super) fn read(path: &Path, routes: bool, warnings: &mut Vec<Warning>) -> Result<Shape, Error> {
    let at = Location::whole(path);
    let bytes = Allowance::default().read(path).map_err(|e| at.read_error("cannot read", &e))?;
    let text = String::from_utf8_lossy(&bytes);
    let at_line = |line| Location { line: Some(line), ..at.clone() };
    weigh(&text).map_err(|(line, why)| at_line(line).error(why))?;
    let documents = YamlLoader::load_from_str(&text)
        .map_err(|error| at_line(error.marker().line()).error(error.info()))?;
    let all = documents.first().and_then(Yaml::as_vec).map_or(&[][..], Vec::as_slice);
    let chosen = all.iter().find(|topology| is_true(&topology["cluster_default"])).or(all.first());
    let topology = chosen.ok_or_else(|| at.error("expected a list of topologies"))?;
    let has = |kind: &str| !topology[kind].is_badvalue();
    if has("tree") {
        let switch = |entry| {
            let (nodes, children) = (hosts(entry, "nodes")?, hosts(entry, "children")?);
            Ok(Declared { name: name(entry, "switch")?, nodes, children, at: at.clone() })
        };
        let declared = each(&topology["tree"], "switches", switch).map_err(|why| at.error(why))?;
        return Switches::new(&declared, routes).map(Shape::Tree);
    }
    let group = |entry, key, kind| {
        Ok(Group { name: name(entry, key)?, nodes: hosts(entry, "nodes")?, kind })
    };
    let groups = if has("block") {
        each(&topology["block"], "blocks", |entry| group(entry, "block", GroupKind::Block))
    } else if has("ring") {
        each(&topology["ring"], "rings", |entry| group(entry, "ring", GroupKind::Ring))
    } else if has("torus3d") {
        each(&topology["torus3d"], "toruses", regions).map(|regions| regions.concat())
    } else {
        if !has("flat") {
            warnings
                .push(at.warning("the default topology is of no known kind; taking it as flat"));
        }
        return Ok(Shape::Flat);
    };
    groups.map(Shape::Groups).map_err(|why| at.error(why))
}

/// The loader recurses, and copies what an anchor marks and again for each alias, so a small file
/// could exhaust the stack or the memory. Fails with a line and a cause.
fn weigh(text: &str) -> Result<(), (usize, String)> {
    let mut parser = Parser::new_from_str(text);
    let (mut total, mut open, mut anchors) = (0, Vec::new(), HashMap::new());
    loop {
        let (event, mark) =
            parser.next_token().map_err(|error| (error.marker().line(), error.info().into()))?;
        let before = total;
        total += size_of::<Yaml>();
        let ended = match event {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, before));
                None
            }
            Event::SequenceEnd | Event::MappingEnd => open.pop(),
            Event::Scalar(value, _, anchor, _) => {
                total += value.len();
                Some((anchor, before))
            }
            Event::Alias(anchor) => {
                total += anchors.get(&anchor).unwrap_or(&0);
                None
            }
            _ => None,
        };
        if let Some((anchor @ 1.., start)) = ended {
            anchors.insert(anchor, total - start);
            total += total - start;
        }
        if open.len() > MAX_NESTING {
            return Err((mark.line(), format!("nested more than {MAX_NESTING} deep")));
        }
        if total > MAX_BYTES {
            let mib = MAX_BYTES >> 20;
            return Err((mark.line(), format!("its values and aliases take more than {mib} MiB")));
        }
    }
}

/// A torus that lists its nodes itself is one region.
fn regions(torus: &Yaml) -> Result<Vec<Group>, String> {
    let name = name(torus, "name")?;
    let region = |entry: &Yaml| {
        let figures = |key: &str, least: u16| {
            let [x, y, z] = ["x", "y", "z"].map(|axis| {
                let figure =
                    text(&entry[key][axis]).map_or(Some(0), |text| text.parse::<u16>().ok());
                let wrong =
                    || format!("{name}: {key} needs an x, a y and a z from {least} to 65535");
                figure.filter(|figure| *figure >= least).map(usize::from).ok_or_else(wrong)
            });
            Ok::<_, String>([x?, y?, z?])
        };
        let kind = GroupKind::Torus { anchor: figures("anchor", 0)?, size: figures("dims", 1)? };
        Ok(Group { name: name.clone(), nodes: hosts(entry, "nodes")?, kind })
    };
    match torus["regions"].as_vec() {
        Some(regions) if !regions.is_empty() => regions.iter().map(region).collect(),
        _ => Ok(vec![region(torus)?]),
    }
}

fn each<'a, T>(
    parent: &'a Yaml,
    key: &'a str,
    read: impl FnMut(&'a Yaml) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    match &parent[key] {
        Yaml::Array(entries) => entries.iter().map(read).collect(),
        Yaml::BadValue | Yaml::Null => Ok(Vec::new()),
        _ => Err(format!("{key} must be a list")),
    }
}

fn text(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}

fn is_true(value: &Yaml) -> bool {
    text(value).is_some_and(|text| {
        ["true", "yes", "y", "t", "on", "1"].contains(&&*text.to_ascii_lowercase())
    })
}

fn name(entry: &Yaml, key: &str) -> Result<String, String> {
    text(&entry[key]).ok_or_else(|| format!("an entry has no `{key}`"))
}

fn hosts(entry: &Yaml, key: &str) -> Result<HostList, String> {
    let parts = entry[key].as_vec().map_or(std::slice::from_ref(&entry[key]), Vec::as_slice);
    let list = parts.iter().filter_map(text).collect::<Vec<_>>().join(",");
    HostList::parse(&list).map_err(|why| format!("{key}: {why}"))
}

//! topology.conf, whose records depend on `TopologyPlugin`.

use std::path::Path;

use super::switches::{Declared, Switches};
use super::{Group, GroupKind, Shape};
use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::hostlist::HostList;
use crate::reader::{Reader, Sink};
use crate::settings::Settings;
use crate::syntax::{Setting, next_pair};

#[derive(Clone, Copy)]
pub(super) struct Record {
    key: &'static str,
    /// `None` for a switch.
    group: Option<GroupKind>,
}

impl Record {
    pub fn of(plugin: &Setting) -> Option<Self> {
        let records = [
            ("tree", "SwitchName", None),
            ("block", "BlockName", Some(GroupKind::Block)),
            ("ring", "RingName", Some(GroupKind::Ring)),
        ];
        records
            .into_iter()
            .find_map(|(name, key, group)| plugin.has(name).then_some(Self { key, group }))
    }
}

pub(super) fn read(
    path: &Path,
    record: Record,
    routes: bool,
    settings: &Settings,
    warnings: &mut Vec<Warning>,
) -> Result<Shape, Error> {
    let mut file = File { key: record.key, records: Vec::new() };
    Reader::new(path, settings, warnings).read(&mut file)?;
    let Some(kind) = record.group else {
        return Switches::new(&file.records, routes).map(Shape::Tree);
    };
    let group = |Declared { name, nodes, .. }| Group { name, nodes, kind };
    Ok(Shape::Groups(file.records.into_iter().map(group).collect()))
}

struct File {
    key: &'static str,
    records: Vec<Declared>,
}

impl Sink for File {
    fn line(&mut self, mut rest: &str, at: &Location, _: &mut Vec<Warning>) -> Result<(), Error> {
        let Some((first, name)) = next_pair(&mut rest, at)? else { return Ok(()) };
        // For the controller. The second is 23.11's name.
        if ["BlockSizes", "BlockLevels"].iter().any(|key| first.eq_ignore_ascii_case(key)) {
            return Ok(());
        }
        if !first.eq_ignore_ascii_case(self.key) {
            return Err(at.error(format!("expected {}, found {}", self.key, excerpt(first))));
        }
        let (mut nodes, mut children) = (HostList::default(), HostList::default());
        while let Some((key, value)) = next_pair(&mut rest, at)? {
            if key.eq_ignore_ascii_case("Nodes") {
                nodes = Setting::new("Nodes", value, at)?.hosts()?;
            } else if key.eq_ignore_ascii_case("Switches") {
                children = Setting::new("Switches", value, at)?.hosts()?;
            }
        }
        if !nodes.is_empty() && !children.is_empty() {
            return Err(at.error(format!("{} has both Nodes and Switches", excerpt(name))));
        }
        self.records.push(Declared { name: name.to_owned(), nodes, children, at: at.clone() });
        Ok(())
    }
}

//! The kernel's texts about cgroups.

use std::ops::RangeInclusive;
use std::path::Path;

/// Lines of `key value`.
pub struct Table(pub String);

impl Table {
    pub fn get(&self, key: &str) -> u64 {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        value.and_then(|value| value.parse().ok()).unwrap_or(0)
    }
}

/// A process's group, from its `cgroup` file in /proc.
pub fn path_in<'a>(text: &'a str, controller: &str) -> &'a Path {
    let mut lines = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let line = lines.find(|(names, _)| names.split(',').any(|name| name == controller));
    Path::new(line.map_or("/", |(_, path)| path))
}

/// Of lists such as `0-3,8`.
pub fn is_subset(inner: &str, outer: &str) -> bool {
    let outer: Vec<_> = ranges(outer).collect();
    ranges(inner).flatten().all(|cpu| outer.iter().any(|range| range.contains(&cpu)))
}

fn ranges(list: &str) -> impl Iterator<Item = RangeInclusive<u16>> {
    list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    })
}

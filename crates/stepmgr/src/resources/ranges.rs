//! Lists of ports, such as `12000-12003,12007`.

use std::collections::BTreeSet;

/// Rising, without repeats.
pub fn read(text: &str) -> Option<Vec<u16>> {
    let mut ports = BTreeSet::new();
    for range in text.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        ports.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
    }
    Some(ports.into_iter().collect())
}

pub fn write(ports: &[u16]) -> String {
    let ranges = ports.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u16::to_string).collect(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_read_and_written_as_ranges() {
        let ports = read("7,12000-12002,65535").unwrap();
        assert_eq!(ports, [7, 12000, 12001, 12002, 65535]);
        assert_eq!(write(&ports), "7,12000-12002,65535");
        assert_eq!(read("1-65536"), None);
    }
}

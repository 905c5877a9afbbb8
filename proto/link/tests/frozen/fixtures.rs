//! The committed frames: a name on a line of its own, then indented lines of hexadecimal.

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub const HEADER_LEN: usize = 48;

pub static FIXTURES: LazyLock<BTreeMap<&str, Vec<u8>>> = LazyLock::new(|| {
    let mut fixtures = BTreeMap::<_, Vec<u8>>::new();
    let mut name = "";
    for line in include_str!("version1.hex").lines().filter(|line| !line.starts_with('#')) {
        match line.strip_prefix("  ") {
            Some(hex) => fixtures.entry(name).or_default().extend(
                (0..hex.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()),
            ),
            None => name = line,
        }
    }
    fixtures
});

pub fn kind(frame: &[u8]) -> u16 {
    u16::from_be_bytes([frame[8], frame[9]])
}

/// Fails unless each frame equals its fixture, and shows the others in the file's form.
pub fn assert_frozen(frames: impl IntoIterator<Item = (&'static str, Vec<u8>)>) {
    let mut strays = String::new();
    for (name, frame) in frames {
        if FIXTURES.get(name) != Some(&frame) {
            strays += &format!("{name}\n");
            for line in frame.chunks(HEADER_LEN) {
                let hex: String = line.iter().map(|byte| format!("{byte:02x}")).collect();
                strays += &format!("  {hex}\n");
            }
        }
    }
    assert!(strays.is_empty(), "these frames differ from their fixtures, or have none:\n{strays}");
}

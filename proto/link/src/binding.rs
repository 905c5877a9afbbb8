//! Where one task runs and takes its memory from.

use serde::{Deserialize, Serialize};

use crate::sections::sections;

/// The kernel's numbers of CPUs or of NUMA nodes, as bits, lowest word first.
pub type Mask = Vec<u64>;

sections! {
    #[derive(Default)]
    pub struct TaskBinding {
        /// Absent, the task keeps what it inherits.
        1 critical cpus: Option<Mask>,
        2 critical memory: Option<MemoryPolicy>,
        /// For `--cpu-bind=verbose`.
        3 optional cpu_line: Option<BindingLine>,
        /// For `--mem-bind=verbose`.
        4 optional memory_line: Option<BindingLine>,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryPolicy {
    Bind(Mask),
    /// Holds one node.
    Prefer(Mask),
    /// The task fails, with this reason.
    Impossible(String),
}

/// A line that tells the user how a task was bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BindingLine {
    /// What comes before the pid.
    pub head: String,
    /// Absent, the CPUs that the task turns out to have are shown.
    pub mask: Option<Mask>,
    pub is_set: bool,
}

impl BindingLine {
    /// With its line break.
    pub fn text(&self, pid: u32, actual_cpus: impl FnOnce() -> Mask) -> String {
        let mask = short_mask(&self.mask.clone().unwrap_or_else(actual_cpus));
        format!("{} [{pid}]: mask 0x{mask}{}\n", self.head, if self.is_set { " set" } else { "" })
    }
}

/// In lower-case hexadecimal, without `0x` or leading zeros.
pub fn short_mask(mask: &[u64]) -> String {
    let mut words = mask.iter().rev().skip_while(|&&word| word == 0);
    let highest = format!("{:x}", words.next().unwrap_or(&0));
    words.fold(highest, |text, word| text + &format!("{word:016x}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sections::Sectioned;

    #[test]
    fn a_line_shows_the_wanted_mask_or_else_the_actual_one() {
        let line = BindingLine { head: "h".into(), mask: Some(vec![10, 1, 0]), is_set: true };
        assert_eq!(line.text(7, Vec::new), "h [7]: mask 0x1000000000000000a set\n");
        let line = BindingLine { mask: None, is_set: false, ..line };
        assert_eq!(line.text(7, || vec![3]), "h [7]: mask 0x3\n");
    }

    #[test]
    fn the_bytes_are_frozen() {
        let line = BindingLine { head: "h".into(), mask: Some(vec![2]), is_set: true };
        let binding = TaskBinding {
            cpus: Some(vec![3]),
            memory: Some(MemoryPolicy::Prefer(vec![2])),
            cpu_line: None,
            memory_line: Some(line),
        };
        let bytes = b"\0\x01\x01\0\0\0\x02\x01\x03\
            \0\x02\x01\0\0\0\x03\x01\x01\x02\
            \0\x04\0\0\0\0\x06\x01h\x01\x01\x02\x01";
        assert_eq!(binding.to_sections().unwrap(), bytes);
        assert_eq!(TaskBinding::from_sections(bytes).unwrap(), binding);
    }
}

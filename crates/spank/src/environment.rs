//! The job's variables, as plugins read and change them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use slurmd_link::Variable;

use crate::strings::Strings;

/// Starts the variables in which clients pass options on.
pub(crate) const OPTION_PREFIX: &[u8] = b"_SLURM_SPANK_OPTION_";
/// Comes before everything that a user passes to a prolog or an epilog.
pub(crate) const SCRIPT_PREFIX: &[u8] = b"SPANK_";

/// A variable's new value, or `None` if it is gone.
pub type Change = (OsString, Option<OsString>);

/// Such a variable is for plugins only. No task and no site script sees it.
pub fn carries_option(name: &OsStr) -> bool {
    let name = name.as_bytes();
    name.strip_prefix(SCRIPT_PREFIX).unwrap_or(name).starts_with(OPTION_PREFIX)
}

pub(crate) struct Environment(pub Strings);

fn value_in<'a>(entry: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    entry.strip_prefix(name)?.strip_prefix(b"=")
}

impl Environment {
    pub fn new(variables: &[Variable]) -> Self {
        let entry = |(name, value): &Variable| [name.as_bytes(), b"=", value.as_bytes()].concat();
        Self(Strings::new(variables.iter().map(entry)))
    }

    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.0.iter().find_map(|entry| value_in(entry, name))
    }

    pub fn set(&mut self, name: &[u8], value: &[u8]) {
        let entry = [name, b"=", value].concat();
        let place = self.0.iter().position(|entry| value_in(entry, name).is_some());
        match place {
            Some(index) => self.0.replace(index, &entry),
            None => self.0.push(&entry),
        }
    }

    pub fn unset(&mut self, name: &[u8]) {
        self.0.remove_where(|entry| value_in(entry, name).is_some());
    }

    pub fn variables(&self) -> Vec<Variable> {
        let variable = |entry: &[u8]| {
            let mut parts = entry.splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
            Some((parts.next()?.into(), parts.next()?.into()))
        };
        self.0.iter().filter_map(variable).collect()
    }

    pub fn changes_since(&self, before: &[Variable]) -> Vec<Change> {
        let mut gone: HashMap<_, _> = before.iter().map(|(name, value)| (name, value)).collect();
        let mut changes = Vec::new();
        for (name, value) in self.variables() {
            if gone.remove(&name) != Some(&value) {
                changes.push((name, Some(value)));
            }
        }
        changes.extend(gone.into_keys().map(|name| (name.clone(), None)));
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_is_a_change() {
        let before = [("A", "1"), ("AB", "2"), ("C", "x=y")].map(|(n, v)| (n.into(), v.into()));
        let mut environment = Environment::new(&before);
        environment.unset(b"A");
        environment.set(b"AB", b"3");
        environment.set(b"C", b"x=y");
        environment.set(b"D", b"");
        let expected = [("AB", Some("3")), ("D", Some("")), ("A", None)];
        assert_eq!(
            environment.changes_since(&before),
            expected.map(|(name, value)| (name.into(), value.map(Into::into)))
        );
    }
}

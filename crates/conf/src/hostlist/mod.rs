//! Ordered lists of names written with ranges, such as `login,rack[1-4]n[01-16]`.

mod compress;
mod pattern;

use std::fmt;
use std::str::FromStr;

use pattern::Pattern;

/// An ordered list of names, which may repeat. Ranges are never expanded in memory.
#[derive(Clone, Default)]
pub struct HostList {
    /// Each with the index of its first name.
    patterns: Vec<(usize, Pattern)>,
    len: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostListError {
    #[error("unbalanced brackets in `{0}`")]
    Brackets(String),
    #[error("`{0}` is neither a number nor a rising range of numbers")]
    Range(String),
    #[error("the list has more than {} names", HostList::MAX_LEN)]
    TooManyNames,
    #[error("the list has more than {} nodes", HostList::MAX_NODES)]
    TooManyNodes,
    #[error("a name is longer than {} bytes", HostList::MAX_NAME_LEN)]
    NameTooLong,
}

impl HostList {
    /// The most names that a parsed list may stand for.
    pub const MAX_LEN: usize = 1 << 20;
    /// The most nodes that one request can reach.
    pub const MAX_NODES: usize = u16::MAX as usize;
    /// The longest name that a parsed list may hold, in bytes.
    pub const MAX_NAME_LEN: usize = 255;

    /// Reads names separated by commas or white space. The empty text is the empty list.
    pub fn parse(text: &str) -> Result<Self, HostListError> {
        let mut in_brackets = false;
        let is_separator = |c: char| {
            in_brackets = (in_brackets || c == '[') && c != ']';
            !in_brackets && (c == ',' || c.is_ascii_whitespace())
        };
        let mut list = Self::default();
        for word in text.split(is_separator).filter(|word| !word.is_empty()) {
            list.push(Pattern::parse(word)?);
            if list.len > Self::MAX_LEN {
                return Err(HostListError::TooManyNames);
            }
        }
        list.patterns.shrink_to_fit();
        Ok(list)
    }

    /// For a sender's list of nodes that is to be spelt out. A few bytes can stand for a great many.
    pub fn parse_nodes(text: &str) -> Result<Self, HostListError> {
        let list = Self::parse(text)?;
        if list.len > Self::MAX_NODES { Err(HostListError::TooManyNodes) } else { Ok(list) }
    }

    /// Takes each name literally, keeping order and repeats.
    pub fn from_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut list = Self::default();
        for name in names {
            list.push(Pattern::literal(name.as_ref()));
        }
        list
    }

    fn push(&mut self, pattern: Pattern) {
        let start = self.len;
        self.len += pattern.len();
        self.patterns.push((start, pattern));
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = String> + '_ {
        self.patterns.iter().flat_map(|(_, pattern)| (0..pattern.len()).map(|i| pattern.name(i)))
    }

    pub fn get(&self, index: usize) -> Option<String> {
        if index >= self.len {
            return None;
        }
        let after = self.patterns.partition_point(|(start, _)| *start <= index);
        let (start, pattern) = self.patterns.get(after.checked_sub(1)?)?;
        Some(pattern.name(index - start))
    }

    /// The index of the first entry spelled exactly like `name`: `n01` is not `n1`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.patterns.iter().find_map(|(start, pattern)| Some(start + pattern.position(name)?))
    }
}

impl FromStr for HostList {
    type Err = HostListError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text)
    }
}

impl<S: AsRef<str>> FromIterator<S> for HostList {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        Self::from_names(names)
    }
}

/// Lists are equal when they stand for the same names in the same order.
impl PartialEq for HostList {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().eq(other.iter())
    }
}

impl Eq for HostList {}

/// Slurm's compressed form. Order is kept, so only neighbours merge.
impl fmt::Display for HostList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        compress::write(self.iter(), f)
    }
}

impl fmt::Debug for HostList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostList({self})")
    }
}

//! One word of a host list: text with any number of bracketed ranges.

use super::{HostList, HostListError};
use crate::diagnostic::excerpt;

#[derive(Clone)]
pub(super) struct Pattern {
    brackets: Box<[Bracket]>,
    tail: Box<str>,
    len: usize,
}

/// A pair of brackets and the text before it.
#[derive(Clone)]
struct Bracket {
    prefix: Box<str>,
    ranges: Box<[Range]>,
    len: usize,
    /// How many names go by before this bracket's number changes.
    stride: usize,
}

#[derive(Clone, Copy)]
struct Range {
    low: u64,
    high: u64,
    /// Numbers are padded with zeros to the length of `low` as it was written.
    width: usize,
    /// How many numbers the bracket's earlier ranges hold.
    start: usize,
}

impl Pattern {
    pub fn literal(name: &str) -> Self {
        Self { brackets: Box::default(), tail: name.into(), len: 1 }
    }

    pub fn parse(word: &str) -> Result<Self, HostListError> {
        let unbalanced = || HostListError::Brackets(excerpt(word));
        let mut brackets = Vec::new();
        let mut longest = 0;
        let mut rest = word;
        while let Some((prefix, opened)) = rest.split_once('[') {
            let (inside, after) = opened.split_once(']').ok_or_else(unbalanced)?;
            if prefix.contains(']') || inside.contains('[') {
                return Err(unbalanced());
            }
            let bracket = Bracket::parse(prefix, inside)?;
            longest += prefix.len() + bracket.most_digits();
            if longest > HostList::MAX_NAME_LEN {
                return Err(HostListError::NameTooLong);
            }
            brackets.push(bracket);
            rest = after;
        }
        if rest.contains(']') {
            return Err(unbalanced());
        }
        if longest + rest.len() > HostList::MAX_NAME_LEN {
            return Err(HostListError::NameTooLong);
        }

        // Slurm's order: the last bracket varies fastest, then the first, the second and so on.
        let mut len = 1;
        if let Some((last, earlier)) = brackets.split_last_mut() {
            for bracket in std::iter::once(last).chain(earlier) {
                bracket.stride = len;
                len = bounded(len.checked_mul(bracket.len))?;
            }
        }
        Ok(Self { brackets: brackets.into(), tail: rest.into(), len })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The name at `index`, which is below `len()`.
    pub fn name(&self, index: usize) -> String {
        let mut name = String::new();
        for bracket in &self.brackets {
            let nth = index / bracket.stride % bracket.len;
            let after = bracket.ranges.partition_point(|range| range.start <= nth);
            let range = bracket.ranges[after - 1];
            let digits = (range.low + (nth - range.start) as u64).to_string();
            name.push_str(&bracket.prefix);
            name.extend(std::iter::repeat_n('0', range.width.saturating_sub(digits.len())));
            name.push_str(&digits);
        }
        name + &self.tail
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        first_match(&self.brackets, name.strip_suffix(&*self.tail)?)
    }
}

/// Tries each way to split the digits, because brackets may touch: `n[1-12][1-12]`.
fn first_match(brackets: &[Bracket], text: &str) -> Option<usize> {
    let Some((bracket, later)) = brackets.split_first() else {
        return text.is_empty().then_some(0);
    };
    let text = text.strip_prefix(&*bracket.prefix)?;
    let digits = text.bytes().take(HostList::MAX_NAME_LEN).take_while(u8::is_ascii_digit).count();
    (1..=digits)
        .filter_map(|count| {
            let (number, rest) = text.split_at(count);
            Some(bracket.position(number)? * bracket.stride + first_match(later, rest)?)
        })
        .min()
}

impl Bracket {
    fn parse(prefix: &str, inside: &str) -> Result<Self, HostListError> {
        let mut ranges = Vec::new();
        let mut len = 0;
        for text in inside.split(',') {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            // For Slurm, a space before the first number pads it like a zero.
            let (width, last) = (first.len(), if last.is_empty() { first } else { last });
            let (first, last) = (first.trim_ascii(), last.trim_ascii());
            let (low, high) = number(first)
                .zip(number(last))
                .filter(|(low, high)| low <= high)
                .ok_or_else(|| HostListError::Range(excerpt(text)))?;
            ranges.push(Range { low, high, width, start: len });
            len += bounded(usize::try_from(high - low).ok())? + 1;
            bounded(Some(len))?;
        }
        Ok(Self { prefix: prefix.into(), ranges: ranges.into(), len, stride: 1 })
    }

    fn most_digits(&self) -> usize {
        self.ranges.iter().map(|range| range.digits(range.high)).max().unwrap_or(0)
    }

    fn position(&self, digits: &str) -> Option<usize> {
        let number = number(digits)?;
        let range = self.ranges.iter().find(|range| {
            (range.low..=range.high).contains(&number) && range.digits(number) == digits.len()
        })?;
        Some(range.start + usize::try_from(number - range.low).ok()?)
    }
}

impl Range {
    fn digits(&self, number: u64) -> usize {
        padded_len(number, self.width)
    }
}

/// The length of `number` when padded with zeros to `width`.
pub(super) fn padded_len(number: u64, width: usize) -> usize {
    width.max(number.checked_ilog10().unwrap_or(0) as usize + 1)
}

fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

fn bounded(count: Option<usize>) -> Result<usize, HostListError> {
    count.filter(|&count| count <= HostList::MAX_LEN).ok_or(HostListError::TooManyNames)
}

//! Sets of CPUs, cores or NUMA nodes, and the ways they are written.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};
use std::str::FromStr;

const WORD: usize = u64::BITS as usize;

/// Displays and parses as the kernel's list, such as `0-3,8`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IdSet {
    /// Lowest first. The last one is never zero.
    words: Vec<u64>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a list of numbers such as 0-3,8")]
pub struct NotAList;

impl IdSet {
    pub fn from_words(mut words: Vec<u64>) -> Self {
        while words.pop_if(|word| *word == 0).is_some() {}
        Self { words }
    }

    /// The bits, lowest word first, as system calls take them.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn insert(&mut self, id: usize) {
        if self.words.len() <= id / WORD {
            self.words.resize(id / WORD + 1, 0);
        }
        self.words[id / WORD] |= 1 << (id % WORD);
    }

    pub fn contains(&self, id: usize) -> bool {
        self.word(id / WORD) >> (id % WORD) & 1 == 1
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn first(&self) -> Option<usize> {
        self.iter().next()
    }

    /// One more than the highest member; 0 if there is none.
    pub fn span(&self) -> usize {
        let unused = self.words.last().map_or(0, |word| word.leading_zeros() as usize);
        self.words.len() * WORD - unused
    }

    /// Rising.
    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.words.iter().enumerate().flat_map(|(position, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            let rests = rests.take_while(|&rest| rest != 0);
            rests.map(move |rest| position * WORD + rest.trailing_zeros() as usize)
        })
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).any(|(own, other)| own & other != 0)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        (self - other).is_empty()
    }

    /// Reads a hexadecimal mask, with or without `0x`, unless it has a member from `limit` up.
    pub(crate) fn from_mask(text: &[u8], limit: usize) -> Option<Self> {
        let mut set = Self::default();
        for (position, &digit) in text.strip_prefix(b"0x").unwrap_or(text).iter().rev().enumerate()
        {
            let value = char::from(digit).to_digit(16)?;
            for id in (0..4).filter(|bit| value >> bit & 1 == 1).map(|bit| position * 4 + bit) {
                set.insert(Some(id).filter(|&id| id < limit)?);
            }
        }
        Some(set)
    }

    /// Lower case, without `0x` or leading zeros.
    pub(crate) fn short_mask(&self) -> String {
        slurmd_link::short_mask(&self.words)
    }

    /// Upper case, with `0x` and enough digits for `bits`.
    pub(crate) fn padded_mask(&self, bits: usize) -> String {
        format!("0x{:0>1$}", self.short_mask().to_ascii_uppercase(), bits.div_ceil(4))
    }

    fn word(&self, position: usize) -> u64 {
        self.words.get(position).copied().unwrap_or(0)
    }

    fn combine(&self, other: &Self, with: fn(u64, u64) -> u64) -> Self {
        let positions = 0..self.words.len().max(other.words.len());
        Self::from_words(positions.map(|at| with(self.word(at), other.word(at))).collect())
    }
}

impl BitAnd for &IdSet {
    type Output = IdSet;

    fn bitand(self, other: Self) -> IdSet {
        self.combine(other, |own, other| own & other)
    }
}

impl BitOr for &IdSet {
    type Output = IdSet;

    fn bitor(self, other: Self) -> IdSet {
        self.combine(other, |own, other| own | other)
    }
}

impl Sub for &IdSet {
    type Output = IdSet;

    fn sub(self, other: Self) -> IdSet {
        self.combine(other, |own, other| own & !other)
    }
}

impl Extend<usize> for IdSet {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, ids: I) {
        ids.into_iter().for_each(|id| self.insert(id));
    }
}

impl FromIterator<usize> for IdSet {
    fn from_iter<I: IntoIterator<Item = usize>>(ids: I) -> Self {
        let mut set = Self::default();
        set.extend(ids);
        set
    }
}

impl FromStr for IdSet {
    type Err = NotAList;

    fn from_str(text: &str) -> Result<Self, NotAList> {
        let mut set = Self::default();
        for range in text.split_terminator(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            match (low.parse::<u16>(), high.parse::<u16>()) {
                (Ok(low), Ok(high)) if low <= high => set.extend(low.into()..=high.into()),
                _ => return Err(NotAList),
            }
        }
        Ok(set)
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut ids, mut separator) = (self.iter().peekable(), "");
        while let Some(low) = ids.next() {
            let mut high = low;
            while let Some(next) = ids.next_if_eq(&(high + 1)) {
                high = next;
            }
            write!(f, "{separator}{low}")?;
            if high > low {
                write!(f, "-{high}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

impl fmt::Debug for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_masks_describe_the_same_set() {
        let set: IdSet = "1,3-5,63-64".parse().unwrap();
        assert_eq!((set.to_string().as_str(), set.len(), set.span()), ("1,3-5,63-64", 6, 65));
        assert_eq!(set.short_mask(), "1800000000000003a");
        assert_eq!(set.padded_mask(72), "0x01800000000000003A");
        assert_eq!(IdSet::from_mask(b"0x01800000000000003A", 65), Some(set.clone()));
        assert_eq!(&set - &"6-70".parse().unwrap(), "1,3-5".parse().unwrap());
        assert_eq!(IdSet::default().padded_mask(2), "0x0");
    }

    #[test]
    fn nonsense_and_excess_are_refused() {
        for text in ["3-1", "1,,2", "0-65536", "x"] {
            assert_eq!(text.parse::<IdSet>(), Err(NotAList), "{text}");
        }
        assert_eq!(IdSet::from_mask(b"0x10", 4), None);
        assert_eq!(IdSet::from_mask(b"0xg", 4), None);
    }
}

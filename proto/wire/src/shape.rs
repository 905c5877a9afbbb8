//! Long records of which only a few fields are wanted, given by shape instead of by name.

use crate::codec::Codec;
use crate::{NO_VAL, Problem, Result, Version};

/// Runs of fields, each there from the first version to the last. A digit is a number of that many
/// bytes, `s` a string, `h` and `a` arrays of 16-bit and 32-bit numbers, `v` an array of strings, `m`
/// a bitmap, `f` a job's federation part, and `?` a byte that says whether the rest follows. A
/// capital is a field that the caller reads.
pub(crate) type Shape = [(Version, Version, &'static str)];

fn fields(shape: &Shape, version: Version) -> impl Iterator<Item = char> {
    let runs = shape.iter().filter(move |(first, last, _)| (*first..=*last).contains(&version));
    runs.flat_map(|(.., run)| run.chars())
}

pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// The length of the shape at the start of `record`, if it is all there.
pub(crate) fn walk(
    shape: &Shape,
    version: Version,
    record: &[u8],
    mut read: impl FnMut(char, &mut &[u8]) -> Option<()>,
) -> Option<usize> {
    let mut left = record;
    for field in fields(shape, version) {
        match field {
            '?' if take(&mut left)? == [0] => break,
            'A'..='Z' => read(field, &mut left)?,
            _ => step_over(field, &mut left)?,
        }
    }
    Some(record.len() - left.len())
}

fn step_over(field: char, bytes: &mut &[u8]) -> Option<()> {
    let length = match field {
        's' => u32::from_be_bytes(take(bytes)?),
        'h' => u32::from_be_bytes(take(bytes)?).checked_mul(2)?,
        'v' => {
            return (0..u32::from_be_bytes(take(bytes)?)).try_for_each(|_| step_over('s', bytes));
        }
        'a' => u32::from_be_bytes(take(bytes)?).checked_mul(4)?,
        'm' if u32::from_be_bytes(take(bytes)?) != NO_VAL => return step_over('s', bytes),
        'f' if take(bytes)? != [0] => {
            return "s8s8s".chars().try_for_each(|field| step_over(field, bytes));
        }
        _ => field.to_digit(10).unwrap_or(0),
    };
    bytes.split_off(..length as usize).map(drop)
}

impl Codec<'_> {
    /// Fields that nothing here needs. They are dropped when read, and written as empty.
    pub(crate) fn unread(&mut self, run: &'static str) -> Result<()> {
        if self.is_reading() {
            return self.skip(&[(self.version, self.version, run)], &mut Vec::new());
        }
        for field in run.chars() {
            match field {
                '?' => return self.value(&mut false),
                'm' => self.value(&mut None::<u32>)?,
                _ => self.fixed(&mut [0; 8][..field.to_digit(10).unwrap_or(4) as usize])?,
            }
        }
        Ok(())
    }

    /// Numbers and strings, kept as bytes. Bytes that lack the shape are written as zeros.
    pub(crate) fn skip(&mut self, shape: &Shape, bytes: &mut Vec<u8>) -> Result<()> {
        let version = self.version;
        let measure = |bytes: &[u8]| walk(shape, version, bytes, |_, _| None);
        if self.is_reading() {
            let length = measure(self.left())
                .ok_or_else(|| self.error(Problem::Invalid("the record ends too early")))?;
            return self.raw(bytes, length);
        }
        if measure(bytes) != Some(bytes.len()) {
            let width = |field: char| if field == 's' { Some(4) } else { field.to_digit(10) };
            *bytes = vec![0; fields(shape, version).filter_map(width).sum::<u32>() as usize];
        }
        self.rest(bytes)
    }
}

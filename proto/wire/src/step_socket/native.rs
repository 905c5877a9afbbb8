//! The step socket's building blocks: host-order numbers, and what they measure or count.

use super::{Decoded, FormatError};
use crate::codec::{Codec, Layout};
use crate::{Error, Problem, Result, Text, Version, Wire};

/// Any local user can make a stepd hold one field this long. A notice is one argument of
/// scontrol, which Linux caps at the same size.
const LONGEST_FIELD: usize = 128 * 1024;
/// Linux's ceiling for `pid_max`.
const LONGEST_LIST: usize = 4 * 1024 * 1024;

pub(super) trait Number: Copy {
    fn native(c: &mut Codec, number: &mut Self) -> Result<()>;
}

macro_rules! host_order {
    ($($number:ty),+) => {$(
        impl Number for $number {
            fn native(c: &mut Codec, number: &mut Self) -> Result<()> {
                let mut bytes = number.to_ne_bytes();
                c.fixed(&mut bytes)?;
                *number = Self::from_ne_bytes(bytes);
                Ok(())
            }
        }
    )+};
}
host_order!(u16, i32, u32, u64);

pub(super) fn number<N: Number>(c: &mut Codec, number: &mut N) -> Result<()> {
    N::native(c, number)
}

/// Writes `value` and returns it, or returns what is read in its place.
pub(super) fn pass<N: Number>(c: &mut Codec, mut value: N) -> Result<N> {
    number(c, &mut value)?;
    Ok(value)
}

/// A 16-bit value that travels as a C int.
pub(super) fn widened(c: &mut Codec, value: &mut u16) -> Result<()> {
    let wide = pass(c, u32::from(*value))?;
    *value = u16::try_from(wide).map_err(|_| c.error(Problem::Unsupported(wide.into())))?;
    Ok(())
}

fn length(c: &mut Codec, length: usize, limit: usize) -> Result<usize> {
    let length = pass(c, u32::try_from(length).unwrap_or(u32::MAX))? as usize;
    if c.is_reading() && length > limit {
        return Err(c.error(Problem::Invalid("the length is beyond all reason")));
    }
    Ok(length)
}

pub(super) fn blob(c: &mut Codec, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let length = length(c, bytes.len(), LONGEST_FIELD)?;
    c.raw(&mut bytes, length)?;
    Ok(bytes)
}

/// Text after its length, with no NUL. Empty stands for none.
pub(super) fn bare_text(c: &mut Codec, text: &mut Text) -> Result<()> {
    *text = Text::up_to_nul(blob(c, std::mem::take(text).into_bytes())?);
    Ok(())
}

/// Text and its NUL, after their length.
pub(super) fn c_text(c: &mut Codec, text: &mut Option<Text>) -> Result<()> {
    let bytes = blob(c, text.take().map(Text::into_terminated).unwrap_or_default())?;
    *text = (!bytes.is_empty()).then(|| Text::up_to_nul(bytes));
    Ok(())
}

/// A value in the network's format, after its length. No bytes stand for none.
pub(super) fn packed<T>(c: &mut Codec, value: &mut Option<T>) -> Result<()>
where
    T: Layout + Clone + Default,
{
    let version = c.version;
    let bytes = blob(c, value.as_ref().map(|value| value.to_bytes(version)).unwrap_or_default())?;
    if c.is_reading() && !bytes.is_empty() {
        *value = Some(T::from_bytes(version, &bytes).map_err(|mut error| {
            // All of it has arrived, so this must not read as a reason to wait.
            if let Error::Malformed { problem: problem @ Problem::Truncated { .. }, .. } =
                &mut error
            {
                *problem = Problem::Invalid("the packed value is cut short");
            }
            error
        })?);
    }
    Ok(())
}

/// As [`packed`], for a value that says by itself whether it is present.
pub(super) fn packed_option<T>(c: &mut Codec, value: &mut Option<T>) -> Result<()>
where
    Option<T>: Layout + Clone,
{
    let mut outer = Some(value.take());
    packed(c, &mut outer)?;
    *value = outer.flatten();
    Ok(())
}

/// Items of `size` bytes each, after their count.
pub(super) fn list<T: Default>(
    c: &mut Codec,
    items: &mut Vec<T>,
    size: usize,
    how: impl FnMut(&mut Codec, &mut T) -> Result<()>,
) -> Result<()> {
    let count = length(c, items.len(), LONGEST_LIST)?;
    let (needed, left) = (count.saturating_mul(size), c.left().len());
    // Otherwise a long list would be parsed anew each time that a piece of it arrives.
    if c.is_reading() && left < needed {
        return Err(c.error(Problem::Truncated { needed, left }));
    }
    c.items_with(items, count, how)
}

/// Runs `layout` over the start of `bytes`.
pub(super) fn read_start<T>(
    version: Version,
    bytes: &[u8],
    layout: impl FnOnce(&mut Codec) -> Result<T>,
) -> Decoded<T> {
    let outcome = Codec::read(version, bytes, |c| {
        let message = (layout(c)?, c.done().len());
        c.rest(&mut Vec::new())?;
        Ok(message)
    });
    match outcome {
        Ok(message) => Ok(Some(message)),
        Err(Error::Malformed { problem: Problem::Truncated { .. }, .. }) => Ok(None),
        Err(error) => Err(FormatError::Malformed(error)),
    }
}

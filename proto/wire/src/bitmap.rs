//! Sets of cores, devices or nodes.

use std::fmt;

use crate::codec::{Codec, Layout};
use crate::{Problem, Result, Text};

const BITS_PER_DIGIT: usize = 4;

/// A fixed number of bits.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Bitmap {
    len: usize,
    /// Four bits each, lowest first, as in the hexadecimal form on the wire.
    digits: Vec<u8>,
}

impl Bitmap {
    /// `len` bits, set at those of `ones` that are below `len`.
    pub fn new(len: usize, ones: impl IntoIterator<Item = usize>) -> Self {
        let mut digits = vec![0; len.div_ceil(BITS_PER_DIGIT)];
        for index in ones.into_iter().filter(|&index| index < len) {
            digits[index / BITS_PER_DIGIT] |= 1 << (index % BITS_PER_DIGIT);
        }
        Self { len, digits }
    }

    /// The number of bits, set or not.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether a bit is set. Those past the end are not.
    pub fn get(&self, index: usize) -> bool {
        let digit = self.digits.get(index / BITS_PER_DIGIT);
        digit.is_some_and(|digit| digit >> (index % BITS_PER_DIGIT) & 1 == 1)
    }

    /// The indices of the set bits, rising.
    pub fn ones(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.len).filter(|&index| self.get(index))
    }

    fn to_mask(&self) -> Text {
        let digits = if self.is_empty() { &[0] } else { self.digits.as_slice() };
        let mut mask = b"0x".to_vec();
        mask.extend(digits.iter().rev().map(|&digit| b"0123456789ABCDEF"[usize::from(digit)]));
        mask.into()
    }

    /// The mask must spell out every bit, which bounds the size by the bytes received.
    fn from_mask(len: usize, mask: &[u8]) -> Option<Self> {
        let mut digits = (mask.strip_prefix(b"0x")?.iter().rev())
            .map(|&digit| u8::try_from(char::from(digit).to_digit(16)?).ok())
            .collect::<Option<Vec<u8>>>()?;
        if len == 0 && digits == [0] {
            digits.clear();
        }
        let complete = digits.len() == len.div_ceil(BITS_PER_DIGIT);
        let bitmap = Self { len, digits };
        let overflows = (0..BITS_PER_DIGIT).any(|past| bitmap.get(len.saturating_add(past)));
        (complete && !overflows).then_some(bitmap)
    }
}

impl fmt::Debug for Bitmap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bits", self.to_mask(), self.len)
    }
}

impl Layout for Option<Bitmap> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let len = self.as_ref().and_then(|bitmap| u32::try_from(bitmap.len).ok());
        let Some(len) = c.pass(len)? else { return Ok(()) };
        let mask = c.pass(self.as_ref().map(Bitmap::to_mask).unwrap_or_default())?;
        let bitmap = Bitmap::from_mask(len as usize, &mask)
            .ok_or_else(|| c.error(Problem::Invalid("the mask does not fit the bitmap's size")))?;
        *self = Some(bitmap);
        Ok(())
    }
}

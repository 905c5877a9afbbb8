//! Layouts of numbers, strings and arrays.

use crate::codec::{Codec, Layout};
use crate::{NO_VAL, NO_VAL16, NO_VAL64, Problem, Result, Text};

macro_rules! big_endian {
    ($($number:ty),+) => {$(
        impl Layout for $number {
            fn layout(&mut self, c: &mut Codec) -> Result<()> {
                let mut bytes = self.to_be_bytes();
                c.fixed(&mut bytes)?;
                *self = Self::from_be_bytes(bytes);
                Ok(())
            }
        }
    )+};
}
big_endian!(u8, u16, u32, u64, i64);

macro_rules! none_as {
    ($($number:ty = $absent:expr),+) => {$(
        impl Layout for Option<$number> {
            fn layout(&mut self, c: &mut Codec) -> Result<()> {
                *self = Some(c.pass(self.unwrap_or($absent))?).filter(|&number| number != $absent);
                Ok(())
            }
        }
    )+};
}
none_as!(u16 = NO_VAL16, u32 = NO_VAL, u64 = NO_VAL64);

impl Layout for bool {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        *self = c.pass(u8::from(*self))? != 0;
        Ok(())
    }
}

/// Text ends at its first NUL, as it does for a stock peer, so decoded text never holds one.
impl Layout for Option<Text> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let mut bytes = self.take().map(Text::into_terminated).unwrap_or_default();
        c.blob(&mut bytes)?;
        *self = match bytes.last() {
            None => None,
            Some(0) => Some(Text::up_to_nul(bytes)),
            Some(_) => return Err(c.error(Problem::Invalid("the text does not end with a NUL"))),
        };
        Ok(())
    }
}

/// An item of an array of strings, where a null one reads as empty.
impl Layout for Text {
    /// More than Linux lets a program have as arguments and variables.
    const MOST_IN_A_LIST: usize = 1 << 20;

    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        *self = c.pass(Some(std::mem::take(self)))?.unwrap_or_default();
        Ok(())
    }
}

/// A node's name or a host list. Empty stands for null.
impl Layout for String {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let text = Some(Text::from(std::mem::take(self))).filter(|text| !text.is_empty());
        *self = Self::from_utf8(c.pass(text)?.unwrap_or_default().into_bytes())
            .map_err(|_| c.error(Problem::Invalid("the text is not UTF-8")))?;
        Ok(())
    }
}

impl<T: Layout + Default> Layout for Vec<T> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        let count = c.count32(self.len())?;
        c.items(self, count)
    }
}

impl<T: Layout> Layout for Box<T> {
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        T::layout(self, c)
    }
}

//! Texts for C. None is ever freed, since plugins keep the pointers that they are given.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// The kernel starts no program with a longer argument or variable.
pub(crate) const LONGEST_TEXT: usize = 128 * 1024 - 1;

/// What comes before the first NUL, in memory that a plugin may write to.
pub(crate) fn lasting(bytes: &[u8]) -> *mut c_char {
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    CString::new(text).unwrap_or_default().into_raw()
}

/// # Safety
/// `text` is null or ends in a NUL, and outlives the result.
pub(crate) unsafe fn borrowed<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// A `char **` that ends in a null pointer. Plugins may change it in place.
pub(crate) struct Strings(Vec<AtomicPtr<c_char>>);

impl Strings {
    pub fn new(texts: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let pointers = texts.into_iter().map(|text| lasting(text.as_ref()));
        Self(pointers.chain([null_mut()]).map(AtomicPtr::new).collect())
    }

    pub fn as_ptr(&self) -> *mut *mut c_char {
        self.0.as_ptr().cast_mut().cast()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        // SAFETY: each is from `lasting`, or is a string that a plugin has put there to stay.
        self.0.iter().map_while(|pointer| unsafe { borrowed(pointer.load(Relaxed)) })
    }

    pub fn count(&self) -> i32 {
        self.iter().count().try_into().unwrap_or(i32::MAX)
    }

    pub fn replace(&mut self, index: usize, text: &[u8]) {
        self.0[index].store(lasting(text), Relaxed);
    }

    pub fn push(&mut self, text: &[u8]) {
        self.0.truncate(self.iter().count());
        if self.0.capacity() < self.0.len() + 2 {
            let mut larger = Vec::with_capacity(self.0.len() * 2 + 2);
            larger.extend(self.0.iter().map(|pointer| AtomicPtr::new(pointer.load(Relaxed))));
            // A plugin may be walking the old array, which still has its null pointer.
            std::mem::replace(&mut self.0, larger).leak();
        }
        self.0.extend([lasting(text), null_mut()].map(AtomicPtr::new));
    }

    pub fn remove_where(&mut self, unwanted: impl Fn(&[u8]) -> bool) {
        let mut verdicts = self.iter().map(unwanted).collect::<Vec<_>>().into_iter();
        self.0.retain(|_| verdicts.next() != Some(true));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_that_was_handed_out_survives_growth() {
        let mut strings = Strings::new(["a", "b\0hidden"]);
        let old = strings.as_ptr();
        (0..100).for_each(|_| strings.push(b"c"));
        strings.remove_where(|text| text == b"a");
        assert_eq!((strings.count(), strings.iter().next()), (101, Some(&b"b"[..])));
        // SAFETY: this is the promise under test.
        let seen = [0, 1, 2].map(|index| unsafe { borrowed(*old.add(index)) });
        assert_eq!(seen, [Some(&b"a"[..]), Some(b"b"), None]);
    }
}

//! A copy of the log for one more reader, at a level of its own.

use std::sync::OnceLock;

type Reader = Box<dyn Fn(&str) + Send + Sync>;

static ECHO: OnceLock<(u8, Reader)> = OnceLock::new();

/// From now on `reader` gets each line up to `level`, with its label. It must neither wait nor log.
pub fn echo(level: u8, reader: impl Fn(&str) + Send + Sync + 'static) {
    let _ = ECHO.set((level, Box::new(reader)));
}

pub(crate) fn reader(level: u8) -> Option<&'static Reader> {
    ECHO.get().filter(|(most, _)| level <= *most).map(|(_, reader)| reader)
}

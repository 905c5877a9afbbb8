//! A bound on the lines that other people can cause.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, Instant};

const LINES: u32 = 20;
const WINDOW: Duration = Duration::from_secs(10);

/// Lets a few lines through in each window and counts the rest.
#[derive(Debug, Default)]
pub struct RateLimit {
    window_start: Cell<Option<Instant>>,
    written: Cell<u32>,
    dropped: Cell<u64>,
}

impl RateLimit {
    pub fn error(&self, message: fmt::Arguments<'_>) {
        match self.admit(Instant::now()) {
            Some(0) => tracing::error!("{message}"),
            Some(dropped) => {
                tracing::error!("{message} ({dropped} earlier refusals were not logged)")
            }
            None => {}
        }
    }

    /// If a line may be written, how many were dropped since the last one.
    fn admit(&self, now: Instant) -> Option<u64> {
        if self.window_start.get().is_none_or(|start| now.duration_since(start) >= WINDOW) {
            self.window_start.set(Some(now));
            self.written.set(0);
        }
        if self.written.get() == LINES {
            self.dropped.set(self.dropped.get() + 1);
            return None;
        }
        self.written.set(self.written.get() + 1);
        Some(self.dropped.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_and_counted() {
        let (limit, start) = (RateLimit::default(), Instant::now());
        assert_eq!((0..100).filter_map(|_| limit.admit(start)).count(), 20);
        assert_eq!(limit.admit(start + WINDOW), Some(80));
        assert_eq!(limit.admit(start + WINDOW), Some(0));
    }
}

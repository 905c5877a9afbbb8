//! Waiting for conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Generous, because only a failing test ever waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `attempt` succeeds, or fails with its last complaint.
#[track_caller]
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) => {
                let waited = started.elapsed();
                assert!(waited < PATIENCE, "after {} s: {complaint}", PATIENCE.as_secs());
                // Quick at first; a long wait must not take the CPU from other tests.
                let pause =
                    (waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(250));
                std::thread::sleep(pause);
            }
        }
    }
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    retry(|| if condition() { Ok(()) } else { Err(format!("still waiting until {what}")) });
}

#[track_caller]
pub fn until_eq<T: PartialEq<U> + Debug, U: Debug>(mut value: impl FnMut() -> T, expected: U) {
    retry(|| match value() {
        found if found == expected => Ok(()),
        found => Err(format!("expected {expected:?}, found {found:?}")),
    });
}

/// Returns the text once it contains `part`.
#[track_caller]
pub fn until_contains(mut text: impl FnMut() -> String, part: &str) -> String {
    retry(|| match text() {
        found if found.contains(part) => Ok(found),
        found => Err(format!("expected {part:?} in:\n{found}")),
    })
}

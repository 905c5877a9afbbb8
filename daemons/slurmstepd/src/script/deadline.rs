//! A time limit that holds even while this process is stopped.

use std::pin::pin;
use std::time::Duration;

use slurmd_sys::alarm::Alarm;
use tokio::time::{Instant, timeout};

/// A process that has just been woken has yet to look at what came meanwhile.
const SECOND_LOOK: Duration = Duration::from_millis(100);

pub struct Deadline {
    start: Instant,
    limit: Duration,
    _alarm: Option<Alarm>,
}

impl Deadline {
    pub fn after(limit: Option<Duration>) -> Self {
        let _alarm = limit.and_then(|limit| Alarm::after(limit).ok());
        Self { start: Instant::now(), limit: limit.unwrap_or(Duration::MAX), _alarm }
    }

    /// `None` if the deadline comes first.
    pub async fn wait_for<T>(&self, event: impl Future<Output = T>) -> Option<T> {
        let mut event = pin!(event);
        match timeout(self.limit.saturating_sub(self.start.elapsed()), &mut event).await {
            Err(_) => timeout(SECOND_LOOK, event).await.ok(),
            timely => timely.ok(),
        }
    }
}

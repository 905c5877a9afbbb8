//! Starting a process on a node that briefly has no pid to spare.

use std::io;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(200);
/// Not for ever, since the lack may be that of a user's own limit.
const WITHOUT_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct ForkRetry {
    start: Instant,
    limit: Duration,
}

impl ForkRetry {
    /// `limit` is that of the script that the process is for.
    pub fn within(limit: Option<Duration>) -> Self {
        Self { start: Instant::now(), limit: limit.unwrap_or(WITHOUT_LIMIT) }
    }

    fn is_due<T>(self, result: &io::Result<T>) -> bool {
        result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            && self.start.elapsed() + PAUSE < self.limit
    }

    pub async fn run<T>(self, mut fork: impl AsyncFnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match fork().await {
                result if self.is_due(&result) => tokio::time::sleep(PAUSE).await,
                result => return result,
            }
        }
    }

    /// In a process without a runtime.
    pub(crate) fn run_blocking<T>(self, mut fork: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match fork() {
                result if self.is_due(&result) => std::thread::sleep(PAUSE),
                result => return result,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lack_of_pids_is_tried_again_and_only_within_the_limit() {
        let outcome = |limit, first| {
            let mut results = [Err(io::Error::from_raw_os_error(first)), Ok(())].into_iter();
            let result = ForkRetry::within(limit).run_blocking(|| results.next().unwrap());
            result.map_err(|error| error.raw_os_error().unwrap())
        };
        assert_eq!(outcome(None, libc::EAGAIN), Ok(()));
        assert_eq!(outcome(None, libc::EPERM), Err(libc::EPERM));
        assert_eq!(outcome(Some(PAUSE), libc::EAGAIN), Err(libc::EAGAIN));
    }
}

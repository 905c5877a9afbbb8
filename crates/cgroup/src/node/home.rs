//! Making the jobs' home again after it was removed, as by `systemctl stop slurmstepd.scope`.

use std::io;

use slurmd_link::CgroupHome;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::{NodeCgroups, claim, v1, v2};
use crate::Error;
use crate::group::Group;

/// One at a time. It holds when the last one failed, and why.
#[derive(Debug, Default)]
pub struct Attempts(Mutex<Option<(Instant, String)>>);

impl Attempts {
    /// Those who waited for an attempt share its failure, so that their waits do not add up.
    async fn run(&self, attempt: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        let arrived = Instant::now();
        let mut failure = self.0.lock().await;
        if let Some((_, cause)) = failure.as_ref().filter(|(ended, _)| *ended > arrived) {
            return Err(Error::HomeLost(cause.clone()));
        }
        *failure = attempt.await.err().map(|cause| (Instant::now(), cause.to_string()));
        failure.as_ref().map_or(Ok(()), |(_, cause)| Err(Error::HomeLost(cause.clone())))
    }
}

impl NodeCgroups {
    /// For before each slurmstepd starts. `start_keeper` is as for [`prepare`](Self::prepare).
    pub async fn ensure_home(
        &self,
        start_keeper: impl Fn() -> io::Result<u32>,
    ) -> Result<(), Error> {
        let Some(home) = &self.home else { return Ok(()) };
        let mark = || _ = self.owner.as_ref().map(|node| claim::claim(home, node));
        let attempt = async {
            match home {
                CgroupHome::V1 { .. } if v1::is_ready(home, self.needs) => Ok(()),
                CgroupHome::V1 { .. } => v1::make_home(home, self.needs).map(|()| mark()),
                CgroupHome::V2 { scope, controllers } => {
                    let scope = Group::at(scope);
                    if v2::is_ready(&scope, controllers) {
                        return Ok(());
                    }
                    warn!("{} was stopped or changed; making it again", scope.name());
                    let made = v2::make_scope(&scope, &self.conf, self.needs, start_keeper);
                    // The D-Bus client's state is large, and every launch would carry it.
                    Box::pin(made).await.map(|_| mark())
                }
            }
        };
        self.remaking.run(attempt).await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn those_who_wait_share_a_failure_and_the_next_tries_again() {
        let (attempts, count) = (Attempts::default(), Cell::new(0));
        let hang = async || {
            count.set(count.get() + 1);
            tokio::time::sleep(Duration::from_secs(30)).await;
            Err(Error::Systemd { unit: "a.scope".into(), reason: "it hangs".into() })
        };
        let outcomes =
            tokio::join!(attempts.run(hang()), attempts.run(hang()), attempts.run(hang()));
        for outcome in <[_; 3]>::from(outcomes) {
            assert!(outcome.unwrap_err().to_string().contains("it hangs"));
        }
        assert_eq!(count.get(), 1);
        attempts.run(async { Ok(()) }).await.unwrap();
    }
}

use std::time::Duration;

/// Pauses that double up to a limit. Each is drawn from the upper half of its nominal length, so
/// that nodes which failed together do not come back together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let first = first.min(longest);
        Self { first, longest, next: first }
    }

    pub fn next_delay(&mut self) -> Duration {
        let nominal = self.next;
        self.next = nominal.saturating_mul(2).min(self.longest);
        nominal.saturating_sub((nominal / 2).mul_f64(fastrand::f64()))
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_limit_and_start_over() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        for _ in 0..2 {
            for nominal in [1, 2, 4, 5, 5].map(Duration::from_secs) {
                assert!((nominal / 2..=nominal).contains(&backoff.next_delay()));
            }
            backoff.reset();
        }
    }

    #[test]
    fn delays_are_spread() {
        fastrand::seed(1);
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(1));
        assert_ne!(backoff.next_delay(), backoff.next_delay());
    }
}

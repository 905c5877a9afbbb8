//! A period that costs one wake-up. The runtime's timers take three, each closer to the deadline.

use std::io;
use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::descriptors::Watched;

pub struct Ticker {
    period: Duration,
    /// Absent if the kernel had none to give.
    timer: Option<Watched>,
}

impl Ticker {
    pub fn new(period: Duration) -> Self {
        Self { period, timer: kernel_timer(period).ok() }
    }

    /// Ticks that were missed count as one.
    pub async fn tick(&self) {
        if let Some(timer) = &self.timer
            && timer.read_with(|timer| Ok(nix::unistd::read(timer, &mut [0; 8])?)).await.is_ok()
        {
            return;
        }
        tokio::time::sleep(self.period).await;
    }
}

fn kernel_timer(period: Duration) -> io::Result<Watched> {
    let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
    timer.set(Expiration::Interval(period.into()), TimerSetTimeFlags::empty())?;
    Watched::new(timer.into())
}

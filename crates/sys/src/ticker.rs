//! A period that costs one wake-up. The runtime's timers take three, each closer to the deadline.

use std::io;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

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
            && timer.read_with(|timer| Ok(rustix::io::read(timer, &mut [0; 8])?)).await.is_ok()
        {
            return;
        }
        tokio::time::sleep(self.period).await;
    }
}

fn kernel_timer(period: Duration) -> io::Result<Watched> {
    let period = period.try_into().map_err(io::Error::other)?;
    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let schedule = Itimerspec { it_interval: period, it_value: period };
    timerfd_settime(&timer, TimerfdTimerFlags::empty(), &schedule)?;
    Watched::new(timer)
}

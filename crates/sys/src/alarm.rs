//! Waking this process at a deadline, even if somebody has stopped it.

use std::io;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// The kernel sends SIGCONT, unless this is dropped first.
pub struct Alarm {
    _timer: Timer,
}

impl Alarm {
    pub fn after(delay: Duration) -> io::Result<Self> {
        let event =
            SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
        timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty())?;
        Ok(Self { _timer: timer })
    }
}

//! Waking this process at a deadline, even if somebody has stopped it.

use std::io;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

const REPEAT: Duration = Duration::from_secs(1);

/// From the deadline on, the kernel keeps sending SIGCONT until this is dropped.
pub struct Alarm {
    _timer: Timer,
}

impl Alarm {
    pub fn after(delay: Duration) -> io::Result<Self> {
        let event =
            SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
        // A delay of zero would disarm it.
        let first = delay.max(Duration::from_nanos(1));
        timer.set(
            Expiration::IntervalDelayed(first.into(), REPEAT.into()),
            TimerSetTimeFlags::empty(),
        )?;
        Ok(Self { _timer: timer })
    }
}

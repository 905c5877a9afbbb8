//! What a job shows of itself to `--status`.

use super::*;

#[derive(Clone, Copy, Debug)]
pub struct WorkState {
    pub serial: Serial,
    pub identity: Identity,
    pub started: bool,
    pub suspended: bool,
}

impl Job {
    /// Its steps and scripts, held ones too, oldest first.
    pub fn works(&self) -> impl Iterator<Item = WorkState> {
        self.works.iter().map(|(&serial, slot)| WorkState {
            serial,
            identity: slot.identity,
            started: slot.started,
            suspended: slot.suspended == Some(true),
        })
    }

    /// Unknown until the controller has suspended or resumed it under this slurmd.
    pub fn is_suspended(&self) -> Option<bool> {
        self.suspended
    }
}

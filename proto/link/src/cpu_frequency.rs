//! CPU frequencies: what a step asks for, and what the CPUs had before.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Serial;
use crate::sections::sections;

/// `--cpu-freq`, with the site's default filled in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FrequencyRequest {
    /// The kernel's numbers.
    pub cpus: Vec<u32>,
    pub min: Option<Rate>,
    /// Without `min`, the one rate to run at.
    pub max: Option<Rate>,
    /// The kernel's name.
    pub governor: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rate {
    Khz(u32),
    Lowest,
    Middle,
    SecondHighest,
    Highest,
}

/// One CPU's cpufreq settings, in kHz.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frequency {
    pub governor: String,
    pub min: u32,
    pub max: u32,
    /// Only under the userspace governor.
    pub speed: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedFrequency {
    pub original: Frequency,
    /// What each step on the CPU wants. The last has its way.
    pub claims: Vec<(Serial, Frequency)>,
}

sections! {
    /// Shared by the node's slurmstepds, under the spool's lock.
    #[derive(Default)]
    pub struct FrequencyRecord {
        /// The kernel's id of the boot that this is about.
        1 required boot: String,
        2 required cpus: BTreeMap<u32, ChangedFrequency>,
    }
}

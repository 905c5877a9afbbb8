//! The document that the daemon sends and `--status --json` prints. `docs/status.md` promises its
//! shape, and the command may be of another build than the daemon: so only add, with defaults.

use std::fmt;

use serde::{Deserialize, Serialize};
use slurmd_log::printable;

/// Rises only if a field has to change its meaning.
pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    pub job: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub time: Time,
    pub node: Option<String>,
    pub slurmd: Daemon,
    pub controller: Controller,
    pub waits: Vec<NodeWait>,
    /// False if only the caller's own are listed.
    pub all_jobs: bool,
    pub jobs: Vec<Job>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Daemon {
    pub pid: u32,
    pub version: String,
    /// It runs the file that is installed now.
    pub current: bool,
    pub started: Time,
    pub config: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Controller {
    pub name: Option<String>,
    pub protocol: Option<String>,
    pub pinned: bool,
    pub registered: bool,
    pub last_heard: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeWait {
    #[serde(flatten)]
    pub wait: Wait,
    pub since: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub kind: String,
    /// Follows "waiting for".
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub job: u32,
    pub uid: Option<u32>,
    /// The command looks it up, so that the daemon never waits for a name service.
    pub user: Option<String>,
    pub stage: JobStage,
    pub since: Time,
    pub wait: Option<Wait>,
    pub steps: Vec<Step>,
    /// Only where this one job was asked for.
    pub timeline: Option<Vec<Entry>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub step: String,
    pub stage: StepStage,
    pub since: Time,
    pub wait: Option<Wait>,
    pub stepd: Option<Stepd>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stepd {
    pub pid: u32,
    pub stock: bool,
    /// Absent if it does not answer.
    pub version: Option<String>,
    pub current: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Time,
    pub step: Option<String>,
    pub event: Happening,
    pub text: String,
    /// For root and SlurmUser alone.
    pub detail: Option<String>,
}

/// An enum that is written as words. One that only a later build knows reads as `unknown`.
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident { $($variant:ident $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)*
            #[serde(other, rename = "unknown")]
            Unknown,
        }

        impl $name {
            #[allow(dead_code, reason = "not every enum is gone through")]
            pub const KNOWN: &[Self] = &[$(Self::$variant),*];

            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Unknown => "unknown",
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.word())
            }
        }
    };
}

words! {
    pub enum JobStage {
        Held "held",
        Prolog "prolog",
        Running "running",
        Suspended "suspended",
        Failed "failed",
        Ending "ending",
        Epilog "epilog",
        Reporting "reporting",
        Ended "ended",
    }
}

words! {
    pub enum StepStage {
        Held "held",
        Starting "starting",
        Running "running",
        Suspended "suspended",
        Ending "ending",
        Reporting "reporting",
    }
}

words! {
    /// The kinds of wait that slurmd itself knows of. A slurmstepd names its own.
    pub enum Awaited {
        Configuration "configuration",
        Authentication "authentication",
        Controller "controller",
        Registration "registration",
        Devices "devices",
        Reboot "reboot",
        Rollback "rollback",
        OtherJobs "other_jobs",
        Script "script",
        Steps "steps",
        Stepd "stepd",
    }
}

words! {
    pub enum Happening {
        Arrived "arrived",
        Held "held",
        Started "started",
        Passed "passed",
        Failed "failed",
        Gone "gone",
        Suspended "suspended",
        Resumed "resumed",
        Resized "resized",
        Ordered "ordered",
        Signalled "signalled",
        Killed "killed",
        Reported "reported",
        Ended "ended",
        TakenUp "taken_up",
        Gap "gap",
    }
}

impl Awaited {
    /// Those of the daemon as a whole.
    pub const OF_THE_NODE: &[Self] = &[
        Self::Configuration,
        Self::Authentication,
        Self::Controller,
        Self::Registration,
        Self::Devices,
        Self::Reboot,
        Self::Rollback,
    ];
}

impl Wait {
    pub fn new(kind: impl ToString, text: impl ToString) -> Self {
        Self { kind: printable(&kind.to_string()), text: printable(&text.to_string()) }
    }

    pub fn is(&self, kind: Awaited) -> bool {
        self.kind == kind.word()
    }
}

/// Milliseconds since 1970, written as seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "f64", from = "f64")]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self(slurmd_sys::unix_milliseconds())
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// Zero if the clock was set back in between.
    pub fn since(self, earlier: Self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).cast_unsigned())
    }
}

impl From<Time> for f64 {
    fn from(time: Time) -> Self {
        time.0 as f64 / 1000.0
    }
}

impl From<f64> for Time {
    #[allow(clippy::cast_possible_truncation, reason = "it is rounded, and the cast saturates")]
    fn from(seconds: f64) -> Self {
        Self((seconds * 1000.0).round() as i64)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const MANUAL: &str = include_str!("../../../../docs/status.md");

    #[test]
    fn the_manual_s_document_is_read_and_written_unchanged() {
        let (_, rest) = MANUAL.split_once("```json\n").unwrap();
        let sample = rest.split_once("```").unwrap().0;
        let report: Report = serde_json::from_str(sample).unwrap();
        let promised: Value = serde_json::from_str(sample).unwrap();
        assert_eq!(serde_json::to_value(report).unwrap(), promised);
    }

    #[test]
    fn the_manual_explains_every_word() {
        let words = (JobStage::KNOWN.iter().map(|stage| stage.word()))
            .chain(StepStage::KNOWN.iter().map(|stage| stage.word()))
            .chain(Awaited::KNOWN.iter().map(|kind| kind.word()))
            .chain(Happening::KNOWN.iter().map(|event| event.word()));
        for word in words {
            assert!(MANUAL.contains(&format!("`{word}`")), "{word}");
        }
    }

    #[test]
    fn a_later_build_s_word_is_unknown() {
        assert_eq!(serde_json::from_str::<JobStage>("\"novel\"").unwrap(), JobStage::Unknown);
    }
}

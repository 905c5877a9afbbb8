//! Log levels and time formats.

use crate::diagnostic::{Error, Warning};
use crate::settings::Settings;
use crate::syntax::leading_number;

/// From the fewest messages to the most. `level as u16` is Slurm's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    Quiet,
    Fatal,
    Error,
    Info,
    Verbose,
    Debug,
    Debug2,
    Debug3,
    Debug4,
    Debug5,
}

impl LogLevel {
    const NAMED: [(&str, Self); 10] = [
        ("quiet", Self::Quiet),
        ("fatal", Self::Fatal),
        ("error", Self::Error),
        ("info", Self::Info),
        ("verbose", Self::Verbose),
        ("debug", Self::Debug),
        ("debug2", Self::Debug2),
        ("debug3", Self::Debug3),
        ("debug4", Self::Debug4),
        ("debug5", Self::Debug5),
    ];

    /// The level with Slurm's `number`. Anything above 9 is `Debug5`.
    pub fn from_number(number: u16) -> Self {
        Self::NAMED.get(usize::from(number)).map_or(Self::Debug5, |&(_, level)| level)
    }

    pub(super) fn read(settings: &Settings, key: &str) -> Result<Option<Self>, Error> {
        let Some(setting) = settings.get(key) else { return Ok(None) };
        match leading_number(&setting.value).filter(|(number, _)| *number >= 0) {
            Some((number, _)) => Ok(Some(Self::from_number(number.try_into().unwrap_or(u16::MAX)))),
            None => setting.choose(&setting.value, &Self::NAMED).map(Some),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogTimeFormat {
    #[default]
    Iso8601Ms,
    Iso8601,
    Rfc5424Ms,
    Rfc5424,
    Rfc3339,
    Clock,
    Short,
    ThreadId,
}

impl LogTimeFormat {
    const NAMED: [(&str, Self); 8] = [
        ("iso8601_ms", Self::Iso8601Ms),
        ("iso8601", Self::Iso8601),
        ("rfc5424_ms", Self::Rfc5424Ms),
        ("rfc5424", Self::Rfc5424),
        ("rfc3339", Self::Rfc3339),
        ("clock", Self::Clock),
        ("short", Self::Short),
        ("thread_id", Self::ThreadId),
    ];

    pub(super) fn read(settings: &Settings, warnings: &mut Vec<Warning>) -> Self {
        let Some(setting) = settings.get("LogTimeFormat") else { return Self::default() };
        let found = Self::NAMED.into_iter().find(|(name, _)| setting.has(name));
        if found.is_none() && !setting.has("format_stderr") {
            warnings.push(setting.warning("unknown format; using iso8601_ms"));
        }
        found.map(|(_, format)| format).unwrap_or_default()
    }
}

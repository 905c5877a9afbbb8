//! The site's programs that look after the node itself.

use std::path::PathBuf;
use std::time::Duration;

use crate::diagnostic::{Error, Warning};
use crate::settings::Settings;
use crate::syntax::{Setting, next_pair};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthCheck {
    pub program: PathBuf,
    pub timeout: Duration,
    /// Whether it runs when slurmd starts. The controller asks for every other run.
    pub at_start: bool,
}

impl HealthCheck {
    /// `None` where nothing would ever run the program.
    pub(super) fn read(
        settings: &Settings,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<Self>, Error> {
        let Some(program) = settings.get("HealthCheckProgram") else { return Ok(None) };
        let nonzero = |key| Ok(settings.seconds(key)?.filter(|time| !time.is_zero()));
        let [start_only, reboot_only] = ["START_ONLY", "REBOOT_ONLY"]
            .map(|state| settings.has_word("HealthCheckNodeState", state));
        if nonzero("HealthCheckInterval")?.is_none() && !start_only && !reboot_only {
            return Ok(None);
        }
        if !program.value.starts_with('/') {
            warnings.push(program.warning("is not a full path, so it is not run"));
            return Ok(None);
        }
        let timeout = nonzero("HealthCheckTimeout")?.unwrap_or(Duration::from_secs(60));
        Ok(Some(Self { program: program.value.clone().into(), timeout, at_start: !reboot_only }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PowerAction {
    pub name: String,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// `Location=slurmd`.
    pub on_node: bool,
}

impl PowerAction {
    pub(crate) fn read(name: &Setting, mut rest: &str) -> Result<Self, Error> {
        let (mut command, mut on_node) = ("", None);
        while let Some((key, value)) = next_pair(&mut rest, &name.at)? {
            if key.eq_ignore_ascii_case("Program") {
                command = value;
            } else if key.eq_ignore_ascii_case("Location") {
                on_node = Some(name.choose(value, &[("slurmd", true), ("slurmctld", false)])?);
            }
        }
        let mut words = command.split_whitespace();
        let (program, on_node) = words
            .next()
            .zip(on_node)
            .ok_or_else(|| name.error("needs a Program and a Location"))?;
        let arguments = words.map(Into::into).collect();
        Ok(Self { name: name.value.clone(), program: program.into(), arguments, on_node })
    }
}

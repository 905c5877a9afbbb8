//! The task's resource limits, which come in its `SLURM_RLIMIT_*` variables.

use std::ffi::OsStr;

use slurmd_sys::error_text;
use slurmd_sys::limits::{self, Limit, UNLIMITED};

use super::{Environment, TaskProcess};

/// The value, and whether the user asked for it by `--propagate`.
fn parse(text: &OsStr) -> Option<(u64, bool)> {
    let text = text.to_str()?;
    let number = text.strip_prefix('U');
    Some((number.unwrap_or(text).parse().ok()?, number.is_some()))
}

impl TaskProcess<'_> {
    /// Removes the variables, so that a later srun passes on the limits that it then has.
    pub(super) fn apply_limits(&self, environment: &mut Environment) {
        let program = &self.step.spec.program;
        if let Ok(Limit { hard: seconds, .. }) = limits::get("CPU")
            && seconds != UNLIMITED
        {
            self.say(format!("Slurm process CPU time limit is {seconds} seconds"));
        }
        for name in limits::NAMES {
            let variable = format!("SLURM_RLIMIT_{name}");
            let Some(text) = environment.get(&variable) else { continue };
            let Some((value, requested)) = parse(text) else {
                let text = text.to_string_lossy();
                let text = text.strip_prefix('U').unwrap_or(&text);
                self.say(format!("Invalid {variable} env var, value = `{text}'"));
                continue;
            };
            environment.unset(variable.as_ref());
            // What the user did not ask for is cut down to the hard limit in silence.
            if requested || program.propagated_limits.iter().any(|propagated| propagated == name) {
                self.change_limit(name, value, |old| Limit {
                    soft: if requested { value } else { value.min(old.hard) },
                    ..old
                });
            }
        }
        for (name, value) in &program.ceilings {
            self.change_limit(name, *value, |old| {
                if old.hard > *value { Limit { soft: *value, hard: *value } } else { old }
            });
        }
    }

    fn change_limit(&self, name: &str, value: u64, change: impl FnOnce(Limit) -> Limit) {
        if let Err(error) = limits::get(name).and_then(|old| limits::set(name, change(old))) {
            let value = if value == UNLIMITED { "'unlimited'".into() } else { value.to_string() };
            self.say(format!(
                "Can't propagate RLIMIT_{name} of {value} from submit host: {}",
                error_text(&error)
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leading_u_marks_the_user_s_own_request() {
        let parsed =
            ["8192", "U100", "18446744073709551615", "much", "U"].map(|text| parse(text.as_ref()));
        assert_eq!(
            parsed,
            [Some((8192, false)), Some((100, true)), Some((UNLIMITED, false)), None, None]
        );
    }
}

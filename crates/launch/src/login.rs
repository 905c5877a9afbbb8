//! The user's login environment, for `--get-user-env` and `--export=NONE`.

use slurmd_link::LoginFailure;
use slurmd_wire::{BatchLaunch, NO_VAL, job_state};

use crate::Host;
use crate::environment::{Environment, split_entry};

/// A command for `su - USER -c`, which should be started with only `ENVIRONMENT=BATCH` set. The marks
/// set the variables apart from whatever the login and logout scripts print.
pub const LOGIN_COMMAND: &str = "/bin/echo SLURMD_ENVIRONMENT_BEGINS; /usr/bin/env -0; \
    /bin/echo SLURMD_ENVIRONMENT_ENDS; /bin/cat /proc/self/limits";
const BEGINS: &[u8] = b"SLURMD_ENVIRONMENT_BEGINS\n";
const ENDS: &[u8] = b"SLURMD_ENVIRONMENT_ENDS\n";

/// These describe the login session, not the user.
const DROPPED: [&[u8]; 3] = [b"DISPLAY", b"ENVIRONMENT", b"HOSTNAME"];

pub fn wants_login_environment(launch: &BatchLaunch) -> bool {
    launch.env.iter().any(|entry| *entry == "SLURM_GET_USER_ENV=1")
}

/// `None` where the job runs without a login environment that cannot be read.
pub fn login_failure(host: &Host<'_>, job: u32, het_job_id: u32) -> Option<LoginFailure> {
    let always = host.release.holds_failed_logins;
    (always || host.config.requeue_setup_env_fail).then(|| LoginFailure {
        job: if [0, NO_VAL].contains(&het_job_id) { job } else { het_job_id },
        requeue_flags: host.release.requeue_flags(host.config)
            | if always { job_state::GETENV_FAILED } else { 0 },
        drains_node: !always,
    })
}

/// Such a job gets the limits of a login, as sbatch sends none of its own.
fn note_limits(environment: &mut Environment, table: &str) {
    const ROWS: [(&str, &str); 10] = [
        ("CPU", "Max cpu time"),
        ("FSIZE", "Max file size"),
        ("DATA", "Max data size"),
        ("STACK", "Max stack size"),
        ("CORE", "Max core file size"),
        ("RSS", "Max resident set"),
        ("NPROC", "Max processes"),
        ("NOFILE", "Max open files"),
        ("MEMLOCK", "Max locked memory"),
        ("AS", "Max address space"),
    ];
    for (name, row) in ROWS {
        if let Some(soft) =
            table.lines().find_map(|line| line.strip_prefix(row)?.split_whitespace().next())
        {
            environment.set(&format!("SLURM_RLIMIT_{name}"), soft.parse().unwrap_or(u64::MAX));
        }
    }
}

/// Reads the standard output of [`LOGIN_COMMAND`]. `None` if the shell did not get to its end.
pub fn parse_login_environment(output: &[u8]) -> Option<Environment> {
    let start = output.windows(BEGINS.len()).position(|window| window == BEGINS)? + BEGINS.len();
    let mut environment = Environment::default();
    for entry in output.get(start..)?.split(|&byte| byte == 0) {
        if let Some(limits) = entry.strip_prefix(ENDS) {
            note_limits(&mut environment, &String::from_utf8_lossy(limits));
            return Some(environment);
        }
        if let Some((name, value)) = split_entry(entry).filter(|(name, _)| !DROPPED.contains(name))
        {
            environment.insert(name, value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, host};

    const OUTPUT: &[u8] = b"MOTD=hello\nno newline: SLURMD_ENVIRONMENT_BEGINS\n\
        HOME=/h\0HOSTNAME=x\0BASH_FUNC_m%%=() { a\nB=1\n}\0SLURMD_ENVIRONMENT_ENDS\nbye=1\n";

    #[test]
    fn takes_only_what_lies_between_the_marks() {
        let expected = Environment::from_entries(["HOME=/h", "BASH_FUNC_m%%=() { a\nB=1\n}"]);
        assert_eq!(parse_login_environment(OUTPUT), Some(expected));
    }

    #[test]
    fn a_failed_login_requeues_the_job_by_release_and_setting() {
        let asked = |name, options: &str, leader| {
            let config = config(&format!("SchedulerParameters={options}"));
            let failure = login_failure(&host(&config, name), 7, leader)?;
            Some((failure.job, failure.requeue_flags, failure.drains_node))
        };
        assert_eq!(asked("24.11", "defer", 0), None);
        assert_eq!(asked("22.05", "requeue_setup_env_fail", 0), Some((7, 0x900, true)));
        assert_eq!(asked("24.11", "requeue_setup_env_fail", NO_VAL), Some((7, 0x100, true)));
        assert_eq!(asked("25.05", "defer", 6), Some((6, 0x300, false)));
    }

    #[test]
    fn a_shell_that_stops_early_gives_nothing() {
        assert_eq!(parse_login_environment(&OUTPUT[..60]), None);
        assert_eq!(parse_login_environment(b"This account is currently not available.\n"), None);
    }
}

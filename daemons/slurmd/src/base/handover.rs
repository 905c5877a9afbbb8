//! The variables through which one slurmd hands over to the next. All but the trial's are stock's.

pub const HANDED_OVER: &str = "SLURMD_RECONF";
pub const LISTENER: &str = "SLURMD_RECONF_LISTEN_FD";
pub const SACK: &str = "SACK_RECONFIG_FD";
pub const BOOT_TIME: &str = "SLURMD_BOOT_TIME";
pub const PREDECESSOR: &str = "SLURMD_RECONF_PARENT_FD";
pub const CONF_CACHE: &str = "SLURMD_RECONF_CONF_CACHE";
pub const VARIABLES: [&str; 6] = [HANDED_OVER, LISTENER, SACK, BOOT_TIME, CONF_CACHE, PREDECESSOR];

/// Set for a trial start, which disturbs nothing and prints [`TRIAL_PASSED`] or what is wrong.
pub const TRIAL: &str = "SLURMD_RS_TRIAL";
pub const TRIAL_PASSED: &str = "fit to take over";

/// Whether this slurmd was executed by the last, so that no request was missed in between.
pub fn has_happened() -> bool {
    std::env::var_os(HANDED_OVER).is_some()
}

//! The settings of slurm.conf that only accounting reads.

use crate::config::Config;

impl Config {
    /// `JobAcctGatherFrequency`, in the syntax that `--acctg-freq` shares.
    pub fn job_acct_gather_frequency(&self) -> String {
        self.settings.text("JobAcctGatherFrequency").unwrap_or_else(|| "30".into())
    }

    /// `JobAcctGatherParams=no_file_cache`.
    pub fn accounts_without_file_cache(&self) -> bool {
        self.settings.has("JobAcctGatherParams", "no_file_cache")
    }
}

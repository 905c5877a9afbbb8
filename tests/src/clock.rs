//! A time of day for the node daemons alone, which can be stepped. No real clock changes.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::{Cluster, compile};

const OFFSET: &str = "/run/clock-offset";

pub struct Clock(File);

impl Clock {
    /// Goes before the command that starts a slurmd. Its slurmstepds inherit it, and jobs do not.
    pub const PREFIX: &str = "env LD_PRELOAD=/home/alice/clock.so";

    /// Needs [a compiler](compile).
    pub fn build() -> Self {
        let flags = format!("-shared -fPIC -DOFFSET='\"{OFFSET}\"'");
        compile("clock.so", include_str!("clock.c"), &flags);
        fs::write(OFFSET, 0_i64.to_ne_bytes()).expect("make the clock's file");
        Self(File::options().write(true).open(OFFSET).expect("open the clock's file"))
    }

    #[track_caller]
    pub fn start_node(&self, cluster: &Cluster, node: &str) {
        cluster.start_slurmd(node, &format!("{} /usr/sbin/slurmd", Self::PREFIX));
    }

    /// Puts it so far ahead of the real time.
    pub fn set(&self, seconds: i64) {
        self.0.write_all_at(&seconds.to_ne_bytes(), 0).expect("set the clock");
    }
}

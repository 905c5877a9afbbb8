//! What a step tells nss_slurm, in place of the node's user database and name service.

use std::ffi::OsString;

use crate::sections::sections;

sections! {
    #[derive(Default)]
    pub struct Directory {
        /// Absent unless the controller sent all of it.
        1 optional account: Option<Account>,
        /// Each of the user's groups, by number and name, under `LaunchParameters=enable_nss_slurm`.
        2 required groups: Vec<(u32, OsString)>,
        /// Each node's name, and its `NodeAddr`: an IP address or a host's name.
        3 required hosts: Vec<(String, String)>,
    }
}

sections! {
    /// The rest of the passwd entry of the step's [`User`](crate::User).
    pub struct Account {
        1 required gecos: OsString,
        2 required home: OsString,
        3 required shell: OsString,
    }
}

//! Describing a user for a controller that has no name service.

use std::ffi::CString;

use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use slurmd_wire::token::Account;

/// Blocks. `None` if the user is unknown here too.
pub(super) fn look_up(uid: u32, gid: u32) -> Option<Account> {
    let user = User::from_uid(Uid::from_raw(uid)).ok()??;
    let gid = Gid::from_raw(gid);
    let gids = getgrouplist(&CString::new(user.name.as_str()).ok()?, gid).unwrap_or(vec![gid]);
    let named = |gid: Gid| {
        let name = Group::from_gid(gid).ok().flatten().map(|group| group.name);
        (name.unwrap_or_else(|| gid.to_string()), gid.as_raw())
    };
    Some(Account {
        name: Some(user.name),
        gecos: Some(user.gecos.to_string_lossy().into()),
        home: Some(user.dir.to_string_lossy().into()),
        shell: Some(user.shell.to_string_lossy().into()),
        groups: gids.into_iter().map(named).collect(),
        gids: Vec::new(),
    })
}

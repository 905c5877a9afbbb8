//! Whom a job runs as.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use slurmd_link::User;
use slurmd_wire::{Identity, ReturnCode};

use crate::base::blocking::Hung;
use crate::base::{LaunchFailure, names};
use crate::config::Setup;

/// `identity` must come from a verified credential. What the controller left out is looked up here,
/// and no job runs with a guess for want of an answer.
pub async fn user(setup: &Setup, identity: &Identity) -> Result<User, LaunchFailure> {
    let (uid, gid, patience) = (identity.uid, identity.gid, setup.config.message_timeout);
    let failure = |hung: Hung| LaunchFailure::new(ReturnCode(nix::libc::EAGAIN), hung);
    let name: std::ffi::OsString = match &identity.user_name {
        Some(name) if !name.is_empty() => name.as_os_str().into(),
        _ => name_or_number(uid, names::user(uid, patience).await.map_err(failure)?).into(),
    };
    let mut groups = identity.gids.clone();
    if groups.is_empty() {
        let name = CString::new(name.as_bytes()).unwrap_or_default();
        groups = names::groups(uid, gid, name, patience).await.map_err(failure)?;
    }
    Ok(User { uid, gid, groups, name })
}

/// For an epilog, which must run whether or not the name service answers.
pub async fn user_name(setup: &Setup, uid: u32) -> String {
    name_or_number(uid, names::user(uid, setup.config.message_timeout / 2).await.ok().flatten())
}

fn name_or_number(uid: u32, entry: Option<nix::unistd::User>) -> String {
    entry.map_or_else(|| uid.to_string(), |entry| entry.name)
}

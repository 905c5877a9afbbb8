//! Whom a job runs as.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use nix::unistd::{self, Gid, Uid};
use slurmd_auth::VerifiedCredential;
use slurmd_link::User;

/// The credential's user. What the controller left out is looked up here.
pub async fn user(credential: &VerifiedCredential) -> User {
    user_of(&credential.identity).await
}

/// `identity` must come from a verified credential.
pub async fn user_of(identity: &slurmd_wire::Identity) -> User {
    let name = match &identity.user_name {
        Some(name) if !name.is_empty() => name.as_os_str().into(),
        _ => user_name(identity.uid).await.into(),
    };
    let mut user =
        User { uid: identity.uid, gid: identity.gid, groups: identity.gids.clone(), name };
    if user.groups.is_empty() {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        let name = CString::new(user.name.as_bytes()).unwrap_or_default();
        let found = tokio::task::spawn_blocking(move || {
            // A job that was submitted after `newgrp` is still in the user's own group.
            let own = unistd::User::from_uid(uid).ok().flatten().map_or(gid, |entry| entry.gid);
            unistd::getgrouplist(&name, own).ok()
        });
        let groups = found.await.ok().flatten().unwrap_or(vec![gid]);
        user.groups = groups.into_iter().map(Gid::as_raw).collect();
    }
    user
}

/// The number itself, if the user is unknown here.
pub async fn user_name(uid: u32) -> String {
    let found =
        tokio::task::spawn_blocking(move || unistd::User::from_uid(Uid::from_raw(uid))).await;
    if let Ok(Ok(Some(entry))) = found { entry.name } else { uid.to_string() }
}

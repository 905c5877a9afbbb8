//! What a step takes over from its user's other commands: a broadcast program, and an X11 display.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use nix::unistd::{Uid, User};
use slurmd_conf::HostList;
use slurmd_link::{Cookie, Step, X11};
use slurmd_wire::{Credential, StepId, Text, Version, X11Flags, X11Forwarding};
use tokio::time::timeout;

use crate::broadcast::complete_path;
use crate::node::Node;
use crate::setup::Setup;

/// Points the step at the files that `srun --bcast` has left for it.
pub fn find_broadcast(node: &Node, id: StepId, mut step: Step) -> Step {
    let own = step.tasks.iter_mut().filter_map(|task| task.arguments.as_mut());
    for program in own.chain([&mut step.program.arguments]).filter_map(|list| list.first_mut()) {
        complete_path(program, id, &node.name());
    }
    let mut folders = node.broadcasts.library_folders(id, step.user.uid);
    if !folders.is_empty() {
        const NAME: &str = "LD_LIBRARY_PATH";
        let environment = &mut step.program.environment;
        let given = environment.extract_if(.., |(name, _)| name == NAME).map(|(_, value)| value);
        // An empty entry would stand for the working folder.
        folders.extend(given.filter(|value| !value.is_empty()));
        environment.push((NAME.into(), folders.join(OsStr::new(":"))));
    }
    step
}

/// Whether this node is among those that `--x11` names. The first one runs the batch script.
pub fn has_display(setup: &Setup, credential: &Credential) -> bool {
    let wanted = credential.x11;
    if wanted.is_empty() || wanted.contains(X11Flags::ALL) {
        return !wanted.is_empty();
    }
    let nodes = HostList::parse(&credential.job_nodes).unwrap_or_default();
    nodes.position(&setup.node.name).is_some_and(|place| {
        (place == 0 && wanted.intersects(X11Flags::FIRST | X11Flags::BATCH))
            || (place + 1 == nodes.len() && wanted.contains(X11Flags::LAST))
    })
}

/// What the extern step needs in order to offer a display. `version` is that of the job's client.
pub async fn forwarding(
    setup: &Setup,
    credential: &Credential,
    asked: Option<&X11Forwarding>,
    version: Version,
) -> Option<X11> {
    let asked = asked.filter(|_| has_display(setup, credential))?;
    let text = |text: &Option<Text>| OsString::from(text.clone().unwrap_or_default());
    let (host, patience) = (text(&asked.alloc_host), setup.config.message_timeout / 4);
    let found = tokio::net::lookup_host((host.to_str().unwrap_or_default(), asked.alloc_port));
    let client = timeout(patience, found).await.into_iter().flatten().flatten().collect();
    let home = match setup.config.home_xauthority {
        true => timeout(patience, home(credential)).await.ok().flatten(),
        false => None,
    };
    let private = || {
        let name = format!(".Xauthority-{:012x}", RandomState::new().hash_one(()) >> 16);
        setup.config.tmp_fs.expand(&setup.node.name, &setup.hostname).join(name)
    };
    Some(X11 {
        client,
        protocol: version.to_wire(),
        target: text(&asked.target),
        target_port: asked.target_port,
        cookie: Cookie(text(&asked.magic_cookie)),
        private: home.is_none(),
        authority: home.map_or_else(private, |home| home.join(".Xauthority")).into(),
        display: None,
    })
}

async fn home(credential: &Credential) -> Option<PathBuf> {
    if let Some(home) = credential.identity.home.as_ref().filter(|home| !home.is_empty()) {
        return Some(home.as_path().into());
    }
    let uid = Uid::from_raw(credential.identity.uid);
    Some(tokio::task::spawn_blocking(move || User::from_uid(uid)).await.ok()?.ok()??.dir)
}

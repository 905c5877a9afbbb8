//! `slurmd -F`: the controller says which `State=FUTURE` node this machine is.
//!
//! It says so in answer to a registration, which on a node that it knows already would end every
//! job not listed. So the name is kept on disk, and the controller is asked before it is told.
//! The true registrations are those of a listed node, since older controllers check no others.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slurmd_auth::Authenticator;
use slurmd_conf::{Config, Node, NodeKind};
use slurmd_release::Release;
use slurmd_rpc::{Answer, Backoff, Controller, VersionChoice};
use slurmd_wire::{DynamicKind, Message, Registration, RegistrationFlags, node_state};
use tokio::time::{sleep, timeout};
use tracing::{debug, error, info};

use super::{completed_keys, given_name};
use crate::cli::Cli;
use crate::setup::Setup;
use crate::status::{Awaited, waits};
use crate::{Fatal, OrFatal, atomic, hardware, peers};

/// How long a start waits for the controller when the node has had a name before.
const PATIENCE_WITH_NAME: Duration = Duration::from_secs(3);

/// The spool under the name that the node comes with.
fn first_spool(cli: &Cli, config: &Config, folder: &Path) -> PathBuf {
    folder.join(config.spool_dir.expand(&given_name(cli), &hardware::short_hostname()))
}

/// Newer stock daemons stay in that one, and so their jobs are there.
pub(super) fn stock_spool(cli: &Cli, config: &Config, folder: &Path) -> Option<PathBuf> {
    Some(first_spool(cli, config, folder)).filter(|spool| spool.join("cred_state").exists())
}

fn name_file(cli: &Cli, config: &Config, folder: &Path) -> PathBuf {
    first_spool(cli, config, folder).join(format!("slurmd-rs.{}.future", given_name(cli)))
}

/// The node of slurm.conf that this machine was last told to be, or else a stand-in made of its hardware.
pub(super) fn node(cli: &Cli, config: &Config, folder: &Path) -> Result<Node, Fatal> {
    let given = given_name(cli);
    let remembered = fs::read_to_string(name_file(cli, config, folder)).unwrap_or_default();
    let known = config.nodes.by_name(remembered.trim());
    match known.or_else(|| config.nodes.iter().find(|it| it.name == given || it.hostname == given))
    {
        Some(node) => Ok(node),
        None => Ok(config.nodes.dynamic(&given, &completed_keys(cli, config)?, &mut Vec::new())?),
    }
}

fn remember(cli: &Cli, config: &Config, folder: &Path, name: &str) -> Result<(), Fatal> {
    if config.nodes.by_name(name).is_none() {
        let path = config.path.display();
        return Err(Fatal(format!("the controller calls this node {name}, which {path} lacks")));
    }
    let file = name_file(cli, config, folder);
    let draft = file.with_extension("draft");
    fs::create_dir_all(first_spool(cli, config, folder))
        .and_then(|()| atomic::write(&file, &draft, 0o644, format!("{name}\n").as_bytes()))
        .or_fatal(format_args!("cannot keep the node's name in {}", file.display()))
}

/// Gives a `-F` node its name. If that takes a controller that is away, it calls `waiting` and waits.
pub async fn settle(
    cli: &Cli,
    folder: &Path,
    setup: Setup,
    mut waiting: impl FnMut(),
) -> Result<Setup, Fatal> {
    if cli.future.is_none() {
        return Ok(setup);
    }
    let attempt = async || ask(cli, &setup, &controller(cli, &setup).await).await;
    let name = if setup.node.kind == NodeKind::Dynamic {
        let mut pauses = Backoff::new(Duration::from_millis(500), Duration::from_secs(8));
        let mut said = String::new();
        loop {
            match attempt().await {
                Ok(verdict) => break verdict?,
                Err(cause) if cause == said => {}
                Err(cause) => {
                    waiting();
                    error!("waiting for the controller to name this node: {cause}");
                    waits::begin(
                        Awaited::Controller,
                        format!("the controller to name this node: {cause}"),
                    );
                    said = cause;
                }
            }
            sleep(pauses.next_delay()).await;
        }
    } else {
        match timeout(PATIENCE_WITH_NAME, attempt()).await {
            Ok(Ok(verdict)) => verdict?,
            _ => return Ok(setup),
        }
    };
    waits::end(Awaited::Controller);
    remember(cli, &setup.config, folder, &name)?;
    Setup::load(cli, folder, &setup.config.path)
}

/// The outer error is worth another try.
async fn ask(
    cli: &Cli,
    setup: &Setup,
    controller: &Controller,
) -> Result<Result<String, Fatal>, String> {
    let version = match controller.version() {
        Some(version) => version,
        None => controller.discover().await.map_err(|cause| cause.to_string())?,
    };
    let release = Release::new(version);
    if cli.node.is_some() && release.maps_future_nodes_by_host {
        return Ok(Err(Fatal(format!(
            "-F with -N: Slurm {version} knows such a node only by its host's name"
        ))));
    }
    let own = cli.node.as_ref().unwrap_or(&setup.hostname);
    let listed = setup.config.nodes.by_name(&setup.node.name);
    if listed.as_ref().is_some_and(|node| [&node.name, &node.hostname].contains(&own)) {
        return Ok(Ok(setup.node.name.clone()));
    }
    // The controller finds a node by its host's name too.
    for name in listed.iter().map(|node| &node.name).chain([own]) {
        let info = peers::node_info(controller, name).await.map_err(|cause| cause.to_string())?;
        let ours = info.filter(|info| {
            info.state & node_state::BASE_MASK != node_state::FUTURE
                && info.hostname.as_deref() == Some(setup.hostname.as_bytes())
        });
        if let Some(name) = ours.and_then(|info| info.name) {
            return Ok(Ok(name.to_string()));
        }
    }
    let cpus = setup.topology(release).detected;
    let application = Registration {
        flags: RegistrationFlags::WANT_RESPONSE,
        dynamic_kind: DynamicKind::Future,
        dynamic_feature: cli.future.clone().flatten().map(Into::into),
        node_name: given_name(cli),
        hostname: Some(setup.hostname.as_str().into()),
        instance_id: cli.instance_id.as_deref().map(Into::into),
        instance_type: cli.instance_type.as_deref().map(Into::into),
        cpus: cpus.cpus,
        boards: cpus.boards,
        sockets: cpus.sockets,
        cores_per_socket: cpus.cores_per_socket,
        threads_per_core: cpus.threads_per_core,
        ..Default::default()
    };
    let application = Message::Registration(Box::new(application));
    match controller.call(&application).await.map_err(|cause| cause.to_string())? {
        Answer::Reply(Message::RegistrationResponse(response))
            if setup.config.nodes.by_name(&response.node_name).is_some()
                || response.node_name != given_name(cli) =>
        {
            info!("the controller has made this machine the node {}", response.node_name);
            Ok(Ok(response.node_name))
        }
        _ => {
            let feature = cli.future.iter().flatten().map(|name| format!(" Features={name}"));
            let keys = hardware::cpu_keys(cpus) + &feature.collect::<String>();
            Ok(Err(Fatal(format!("-F: the controller has no State=FUTURE node left with {keys}"))))
        }
    }
}

async fn controller(cli: &Cli, setup: &Setup) -> Controller {
    let mut settings = setup.stepd_settings(cli).controller;
    for name in setup.controller_names() {
        settings.hosts.push((name.clone(), setup.look_up(name).await));
    }
    Controller::new(
        Authenticator::new(setup.auth_settings(cli)),
        slurmd_bridge::controller_addresses(&settings),
        slurmd_bridge::timeouts(&settings),
        setup.pinned.map_or(VersionChoice::Unknown, VersionChoice::Pinned),
    )
}

/// Whether the node may register under its name. A controller that has forgotten this machine makes
/// it a node anew, and under another name slurmd starts over.
pub async fn confirm(node: &crate::node::Node) -> bool {
    if node.cli.future.is_none() {
        return true;
    }
    let mut back = node.uplink.back.subscribe();
    let verdict = loop {
        back.mark_unchanged();
        match ask(&node.cli, &node.setup(), &node.uplink.controller).await {
            Ok(verdict) => break verdict,
            Err(cause) => debug!("cannot confirm the node's name: {cause}"),
        }
        node.uplink.note_lost();
        let _ = back.changed().await;
    };
    if verdict.as_ref().is_ok_and(|name| *name == node.name()) {
        return true;
    }
    match verdict
        .and_then(|name| remember(&node.cli, &node.setup().config, &node.start_folder, &name))
    {
        Ok(()) => node.reconfigure_asked.notify_one(),
        Err(cause) => {
            error!("{cause}");
            waits::note_registration(Some(&cause.0));
        }
    }
    false
}

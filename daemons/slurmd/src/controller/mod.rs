//! The node's side of its conversation with the controller. While that is away, one task looks
//! out for it, and everything else on the node sleeps until that task has news.

pub mod diagnosis;
mod registration;
mod reports;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use slurmd_auth::Authenticator;
use slurmd_link::ControllerSettings;
use slurmd_rpc::{Answer, Backoff, CallError, Controller, ControllerError, VersionChoice};
use slurmd_sys::unix_time;
use slurmd_wire::{BuildInfoRequest, Message, ReturnCode, Tres, Version};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};
use tracing::{error, info};

pub use self::reports::{drain_if_spool_full, notify_job, send_report};
use crate::node::Node;
use crate::status::{Awaited, waits};
use crate::{configless, features, health};

const FIRST_PROBE: Duration = Duration::from_millis(500);
const SLOWEST_PROBE: Duration = Duration::from_secs(8);
/// Each refused ping puts errors in the controller's log.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);

pub struct Uplink {
    pub controller: Controller,
    /// Changes each time that the controller answers after a failure.
    pub back: watch::Sender<()>,
    pub last_heard: Cell<i64>,
    /// The resources that the controller accounts for.
    pub tres: RefCell<Vec<Tres>>,
    /// The controller was looked for and not found.
    pub missing: Notify,
    lost: Notify,
    heard: Notify,
    registration_due: Notify,
    /// When the controller had last loaded its configuration, as far as we know.
    checked_at: Cell<i64>,
}

impl Uplink {
    pub fn new(auth: Authenticator, settings: &ControllerSettings) -> Self {
        Self {
            controller: Controller::new(
                auth,
                Vec::new(),
                slurmd_bridge::timeouts(settings),
                VersionChoice::Unknown,
            ),
            back: watch::Sender::new(()),
            last_heard: Cell::new(0),
            tres: RefCell::default(),
            missing: Notify::new(),
            lost: Notify::new(),
            heard: Notify::new(),
            registration_due: Notify::new(),
            checked_at: Cell::new(unix_time()),
        }
    }

    /// A call has failed, here or in a stepd.
    pub fn note_lost(&self) {
        self.lost.notify_one();
    }

    pub fn note_heard(&self) {
        self.last_heard.set(unix_time());
        self.heard.notify_waiters();
    }
}

pub fn start(node: &'static Node) {
    spawn_local(follow_version(node));
    spawn_local(look_out(node));
    spawn_local(configless::follow_controller(node));
    spawn_local(async move {
        choose_version(node);
        find_addresses(node).await;
        node.auth.self_test().await.unwrap_or_else(|cause| error!("{cause}"));
        node.features.replace(features::read(&node.setup().helpers).await);
        health::check_at_start(node).await;
        registration::keep_registered(node).await;
    });
}

pub fn reconfigured(node: &'static Node, old_pin: Option<Version>) {
    node.uplink
        .controller
        .set_timeouts(slurmd_bridge::timeouts(&node.settings.borrow().controller));
    if node.setup().pinned != old_pin {
        choose_version(node);
    }
    spawn_local(async move {
        find_addresses(node).await;
        node.uplink.back.send_replace(());
        node.features.replace(features::read(&node.setup().helpers).await);
        node.uplink.registration_due.notify_one();
    });
}

pub async fn register_now(node: &Node) {
    registration::register(node, ReturnCode::SUCCESS, false).await;
}

/// By when the controller has given up on a client that it cannot reach, and dropped its job.
pub fn verdict_time(node: &Node) -> Duration {
    node.setup().config.message_timeout + Duration::from_secs(2)
}

/// The controller asks for one whenever it starts, and so also after an upgrade.
pub async fn registration_asked(node: &Node) {
    if may_be_newer(node).await {
        let _ = node.uplink.controller.discover().await;
    }
    node.uplink.registration_due.notify_one();
}

/// A newer controller still takes our version, and trying the next one on an unchanged controller
/// would put errors in its log. So we ask whether it has restarted, and as which release.
async fn may_be_newer(node: &Node) -> bool {
    let uplink = &node.uplink;
    let Some(version) = uplink.controller.version() else { return false };
    if version == Version::NEWEST || node.setup().pinned.is_some() {
        return false;
    }
    let question = Message::BuildInfoRequest(BuildInfoRequest { since: uplink.checked_at.get() });
    let Ok(Answer::Reply(Message::BuildInfo(build))) = uplink.controller.call(&question).await
    else {
        return false;
    };
    uplink.checked_at.set(build.loaded.saturating_add(1));
    !build.is_from(version)
}

/// Calls until a controller in charge answers. The message is made anew for each try, and `None`
/// withdraws it.
pub async fn insist(node: &Node, mut message: impl FnMut() -> Option<Message>) -> Option<Answer> {
    let mut back = node.uplink.back.subscribe();
    loop {
        back.mark_unchanged();
        // A message may depend on the release, which a first call would find only after it is made.
        let known = match node.uplink.controller.version() {
            Some(version) => Ok(version),
            None => node.uplink.controller.discover().await,
        };
        let message = message()?;
        let answer = match known {
            Ok(_) => node.uplink.controller.call(&message).await,
            Err(cause) => Err(cause),
        };
        match answer {
            Ok(answer) => return Some(answer),
            Err(cause) => {
                node.complaints
                    .error(format_args!("{} waits for the controller: {cause}", message.name()));
                note_trouble(&cause, &cause.to_string());
            }
        }
        node.uplink.note_lost();
        let _ = back.changed().await;
    }
}

async fn look_out(node: &Node) {
    let uplink = &node.uplink;
    let mut pauses = Backoff::new(FIRST_PROBE, SLOWEST_PROBE);
    loop {
        // A standby answers pings and nothing else, so only a quiet spell shows that all is well.
        let calm_since = Instant::now();
        uplink.lost.notified().await;
        if calm_since.elapsed() > SLOWEST_PROBE {
            pauses.reset();
        }
        let (mut pause, mut said) = (pauses.next_delay(), String::new());
        loop {
            tokio::select! {
                () = sleep(pause) => {}
                () = uplink.heard.notified() => {}
            }
            find_addresses(node).await;
            let Err(cause) = uplink.controller.discover().await else { break };
            pause = pauses.next_delay();
            if matches!(cause, ControllerError::Refused { .. }) {
                pause += PAUSE_AFTER_REFUSAL;
            }
            if std::mem::replace(&mut said, cause.to_string()) != said {
                let words = explained(node, &cause).await;
                node.complaints.error(format_args!("the node waits for the controller: {words}"));
                note_trouble(&cause, &words);
            }
            uplink.missing.notify_one();
        }
        waits::end(Awaited::Authentication);
        waits::end(Awaited::Controller);
        uplink.back.send_replace(());
    }
}

fn note_trouble(cause: &ControllerError, words: &str) {
    if matches!(cause, ControllerError::Local(error) if matches!(**error, CallError::Sign(_))) {
        waits::end(Awaited::Controller);
        waits::begin(Awaited::Authentication, format!("authentication: {words}"));
    } else {
        waits::end(Awaited::Authentication);
        waits::begin(Awaited::Controller, format!("the controller: {words}"));
    }
}

async fn explained(node: &Node, cause: &ControllerError) -> String {
    let addresses = slurmd_bridge::controller_addresses(&node.settings.borrow().controller);
    diagnosis::explain(cause, node.setup().auth_settings(&node.cli), addresses).await
}

fn choose_version(node: &Node) {
    let choice = node
        .setup()
        .pinned
        .map(VersionChoice::Pinned)
        .or(node.remembered_version().map(VersionChoice::Remembered));
    node.uplink.controller.set_version(choice.unwrap_or(VersionChoice::Unknown));
}

async fn follow_version(node: &Node) {
    let mut versions = node.uplink.controller.watch_version();
    let mut first = true;
    while versions.changed().await.is_ok() {
        let Some(version) = *versions.borrow_and_update() else { continue };
        let pinned = if node.setup().pinned.is_some() { ", as SlurmdParameters says" } else { "" };
        info!("speaking protocol {version} to the controller{pinned}");
        node.record.borrow_mut().protocol = Some(version.to_wire());
        node.store_record();
        node.settings
            .send_modify(|settings| settings.controller.protocol = Some(version.to_wire()));
        node.facilities().confine_slurmd(&node.setup(), node.release(version), None);
        if !std::mem::take(&mut first) {
            node.uplink.registration_due.notify_one();
        }
    }
}

/// A name that does not resolve keeps the addresses that it had.
async fn find_addresses(node: &Node) {
    let setup = node.setup();
    let mut hosts = Vec::new();
    for name in setup.controller_names() {
        let mut addresses = setup.look_up(name).await;
        addresses.sort();
        if addresses.is_empty() {
            node.complaints.error(format_args!("cannot resolve the controller's name {name}"));
            let settings = node.settings.borrow();
            addresses.extend(
                settings
                    .controller
                    .hosts
                    .iter()
                    .filter(|(known, _)| known == name)
                    .flat_map(|(_, old)| old),
            );
        }
        hosts.push((name.clone(), addresses));
    }
    if std::sync::Arc::ptr_eq(&setup, &node.setup()) {
        let moved = node.settings.send_if_modified(|settings| {
            std::mem::replace(&mut settings.controller.hosts, hosts) != settings.controller.hosts
        });
        node.uplink
            .controller
            .set_addresses(slurmd_bridge::controller_addresses(&node.settings.borrow().controller));
        if moved {
            // The look-out may be waiting on the old address.
            node.uplink.heard.notify_waiters();
        }
    }
}

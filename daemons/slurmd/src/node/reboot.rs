//! Rebooting, and changing features for a job. No prolog or epilog overlaps either.

use std::process::Command;
use std::time::Duration;

use slurmd_link::Reboot;
use slurmd_sys::{unix_milliseconds, unix_time};
use slurmd_wire::{Message, UpdateNode, Version, node_state};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use crate::controller::{self, insist};
use crate::node::Node;
use crate::status::{Awaited, waits};
use crate::{features, job, peers, power, programs};

/// A hung epilog may be the very reason for an administrator's reboot.
const ADMINISTRATOR_S_PATIENCE: Duration = Duration::from_secs(30);

pub fn ask(node: &Node, request: &slurmd_wire::Reboot) {
    node.record.borrow_mut().reboot_action = request.power_action.as_ref().map(ToString::to_string);
    let features =
        request.features.as_ref().filter(|names| !names.is_empty()).map(ToString::to_string);
    note(node, Some(Reboot { features, asked: unix_milliseconds(), issued: None }));
    node.reboot_asked.notify_waiters();
}

pub fn is_pending(node: &Node) -> bool {
    node.record.borrow().reboot.as_ref().is_some_and(|reboot| reboot.issued.is_none())
}

fn note(node: &Node, reboot: Option<Reboot>) {
    node.record.borrow_mut().reboot = reboot;
    node.store_record();
}

/// Also takes up the request that an earlier slurmd had not finished. A new request replaces the old.
pub async fn carry_out_requests(node: &'static Node) {
    loop {
        let replaced = node.reboot_asked.notified();
        waits::end(Awaited::Reboot);
        let Some(reboot) = node.record.borrow().reboot.clone() else {
            replaced.await;
            continue;
        };
        if reboot.issued.is_none() {
            let go_ahead = tokio::select! {
                go_ahead = await_turn(node, &reboot) => go_ahead,
                () = replaced => continue,
            };
            let issued = if go_ahead { switch(node, &reboot).await } else { call_off(node).await };
            if node.record.borrow().reboot.as_ref() == Some(&reboot) {
                note(node, issued.map(|time| Reboot { issued: Some(time), ..reboot }));
            }
        } else {
            // The program only starts the shutdown.
            waits::begin(Awaited::Reboot, "the reboot that RebootProgram has begun");
            tokio::select! {
                () = sleep_from(reboot.issued, node.setup().helpers.boot_time) => {}
                () = replaced => continue,
            }
            error!("the node has not rebooted, so prologs and epilogs run again");
            note(node, None);
        }
        let rebooting =
            node.record.borrow().reboot.as_ref().is_some_and(|reboot| reboot.issued.is_some());
        node.jobs.borrow_mut().gate.closed = rebooting;
        job::wake_waiting(node);
    }
}

async fn sleep_from(start: Option<i64>, length: Duration) {
    let passed = unix_milliseconds().saturating_sub(start.unwrap_or_default());
    sleep(length.saturating_sub(Duration::from_millis(passed.try_into().unwrap_or_default())))
        .await;
}

/// Closes the gate once it is quiet. False if the job that the reboot was for is gone by then.
async fn await_turn(node: &Node, reboot: &Reboot) -> bool {
    let setup = node.setup();
    let changes =
        features::changeable(&setup.helpers, reboot.features.as_deref().unwrap_or_default());
    let held = changes.iter().any(|feature| feature.needs_reboot);
    if held {
        info!("holding the reboot until the controller knows whether its job is alive");
        waits::begin(Awaited::Reboot, "the controller to know whether the reboot's job is alive");
        sleep_from(Some(reboot.asked), controller::verdict_time(node)).await;
    }
    let patience =
        if reboot.features.is_some() { job::LONGEST_HOLD } else { ADMINISTRATOR_S_PATIENCE };
    explain_delay(node, patience);
    let mut news = node.job_news.subscribe();
    if timeout(patience, news.wait_for(|()| node.jobs.borrow().gate.is_quiet())).await.is_err() {
        error!(
            "a prolog or epilog is still running after {} s; the reboot goes ahead",
            patience.as_secs()
        );
    }
    node.jobs.borrow_mut().gate.closed = true;
    !held || job_waits(node).await
}

fn explain_delay(node: &Node, patience: Duration) {
    let (jobs, seconds) = (node.jobs.borrow(), patience.as_secs());
    if jobs.gate.is_quiet() {
        return;
    }
    waits::begin(
        Awaited::Reboot,
        format!("prologs and epilogs to end, for at most {seconds} s, to reboot then"),
    );
    let works = jobs.all().flat_map(job::Job::works);
    for script in works.map(|work| work.identity).filter(|work| job::is_script(work.role)) {
        let _about = slurmd_log::about(script).entered();
        info!("the reboot waits up to {seconds} s for {script}");
    }
}

/// When in doubt, one does.
async fn job_waits(node: &Node) -> bool {
    let info = peers::node_info(&node.uplink.controller, &node.name()).await.ok().flatten();
    info.is_none_or(|info| info.state & node_state::BASE_MASK != node_state::IDLE)
}

/// The controller already counts the new features as active, and would call the node invalid for
/// registering the old ones. So they are set back first.
async fn call_off(node: &Node) -> Option<i64> {
    info!("no job waits for the new features any more, so the node does not reboot");
    let active_features =
        Some(features::read(&node.setup().helpers).await.active.unwrap_or_default().into());
    update_node(node, UpdateNode { active_features, ..Default::default() }).await;
    register_as_booted(node).await;
    None
}

/// Returns when the reboot was issued, if it was.
async fn switch(node: &Node, reboot: &Reboot) -> Option<i64> {
    let (setup, names) = (node.setup(), reboot.features.as_deref());
    let changes = features::changeable(&setup.helpers, names.unwrap_or_default());
    for feature in &changes {
        info!("activating the feature {}", feature.name);
        waits::begin(Awaited::Reboot, format!("{} to change a feature", feature.helper.display()));
        if let Err(cause) = features::activate(&setup.helpers, feature).await {
            error!("cannot activate {} with {}: {cause}", feature.name, feature.helper.display());
            let (names, helper) = (names.unwrap_or_default(), feature.helper.display());
            let reason = format!("Failed to set node feature(s): '{names}': {helper}: {cause}");
            let reason = Some(slurmd_log::printable(&reason).into());
            let active_features =
                Some(features::read(&setup.helpers).await.active.unwrap_or_default().into());
            update_node(
                node,
                UpdateNode {
                    state: Some(node_state::DOWN),
                    reason: reason.clone(),
                    active_features,
                    ..Default::default()
                },
            )
            .await;
            register_as_booted(node).await;
            // That registration may have returned the node to service.
            update_node(
                node,
                UpdateNode { state: Some(node_state::DOWN), reason, ..Default::default() },
            )
            .await;
            return None;
        }
    }
    if !changes.is_empty() && changes.iter().all(|feature| !feature.needs_reboot) {
        register_as_booted(node).await;
        return None;
    }
    let program = reboot_command(node, names).await;
    let (program, command) = program.inspect_err(|cause| error!("cannot reboot: {cause}")).ok()?;
    // The program may end this process before it returns.
    let issued = unix_milliseconds();
    let issued_reboot = Reboot { issued: Some(issued), ..reboot.clone() };
    note(node, Some(issued_reboot));
    let started = run_reboot_program(node, &program, command).await;
    if node.record.borrow().reboot.as_ref().is_some_and(|stored| stored.issued == Some(issued)) {
        node.record.borrow_mut().reboot = Some(reboot.clone());
    }
    if setup.node.parameters.shutdown_on_reboot {
        node.shutdown_asked.notify_one();
    }
    started.then_some(issued)
}

/// What the log calls it, and the command.
async fn reboot_command(node: &Node, features: Option<&str>) -> Result<(String, Command), String> {
    let (setup, asked) = (node.setup(), node.record.borrow().reboot_action.clone());
    if let Some(name) = power::for_reboot(&setup.config, asked.as_deref()) {
        let title = format!("PowerAction {name}");
        let mut command =
            power::command(node, name).await.map_err(|cause| format!("{title}: {cause}"))?;
        command.args(features);
        info!("rebooting with {title}");
        return Ok((title, command));
    }
    let program = setup.config.reboot_program.as_deref().ok_or("RebootProgram is not set")?;
    let release = node.release(Version::NEWEST);
    let bare = features.is_some() && !release.reboot_keeps_arguments;
    let line = if bare { program.split(' ').next().unwrap_or(program) } else { program };
    let features = features.filter(|_| release.reboot_names_features);
    info!("rebooting with {line}");
    waits::begin(Awaited::Reboot, "RebootProgram");
    let mut command = programs::command("/bin/sh");
    command
        .arg("-c")
        .arg(if features.is_some() { format!("{line} \"$1\"") } else { line.into() })
        .arg("sh")
        .args(features);
    Ok((format!("RebootProgram {line}"), command))
}

async fn run_reboot_program(node: &Node, title: &str, mut command: Command) -> bool {
    let status = match programs::spawn(command.env("SLURM_NODE_NAME", node.name())) {
        Ok((_, mut program)) => {
            let exit = timeout(node.setup().helpers.boot_time, program.exit()).await;
            Ok(exit.ok().and_then(|exit| exit.status.code()))
        }
        Err(cause) => Err(cause.to_string()),
    };
    // A shutdown that is already under way kills it with a signal.
    match status {
        Ok(None | Some(0)) => return true,
        Ok(Some(code)) => error!("{title} failed with exit code {code}"),
        Err(cause) => error!("cannot run {title}: {cause}"),
    }
    false
}

async fn update_node(node: &Node, update: UpdateNode) {
    let request = Message::UpdateNode(Box::new(UpdateNode { nodes: node.name(), ..update }));
    insist(node, || Some(request.clone())).await;
}

async fn register_as_booted(node: &Node) {
    node.features.replace(features::read(&node.setup().helpers).await);
    node.rebooted.set(Some(unix_time()));
    controller::register_now(node).await;
}

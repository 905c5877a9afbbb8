//! Telling the controller what this node is and what runs on it. It kills the jobs that are missing.

use std::time::Duration;

use slurmd_rpc::{Answer, Backoff};
use slurmd_sys::unix_time;
use slurmd_wire::{Message, Registration, RegistrationFlags, ReturnCode, Version};
use tracing::{debug, error, info};

use super::insist;
use crate::hardware::{self, Vitals};
use crate::job::Job;
use crate::node::Node;
use crate::status::waits;
use crate::{dynamic, resources};

pub async fn keep_registered(node: &Node) {
    let mut pauses = Backoff::new(Duration::from_secs(2), Duration::from_secs(128));
    let (mut accepted, mut is_repeat) = (false, false);
    loop {
        while !dynamic::future::confirm(node).await {
            node.uplink.registration_due.notified().await;
        }
        let answer = register(node, ReturnCode::SUCCESS, !accepted).await;
        let trouble = match answer {
            Answer::Reply(Message::RegistrationResponse(response)) => {
                node.uplink.tres.replace(response.tres);
                dynamic::unreachable(&node.setup(), node.release(Version::NEWEST))
            }
            // This is the only sign that it gives.
            Answer::Reply(Message::ReturnCode(ReturnCode::SUCCESS)) => {
                Some(format!("see the reason in `scontrol show node {}`", node.name()))
            }
            Answer::Reply(Message::ReturnCode(code)) => {
                error!("the controller refuses the registration: {code}");
                waits::note_registration(Some(&code.to_string()));
                tokio::select! {
                    () = tokio::time::sleep(pauses.next_delay()) => continue,
                    () = node.uplink.registration_due.notified() => continue,
                }
            }
            other => Some(format!("it answered {other:?}")),
        };
        waits::note_registration(trouble.as_deref());
        if let Some(hint) = trouble {
            error!("the controller has not accepted the registration; {hint}");
        } else {
            if std::mem::replace(&mut accepted, true) {
                debug!("registered")
            } else {
                info!("registered")
            }
        }
        pauses.reset();
        is_repeat = tokio::select! {
            () = node.uplink.registration_due.notified() => false,
            true = jobs_stay(node), if !is_repeat => true,
        };
    }
}

/// Whether a job that is here now is still running after `MessageTimeout`. The controller excuses a
/// listed job that it ended within that time, and if it has forgotten sending it here, it would
/// say no more until the next registration, half an hour on.
async fn jobs_stay(node: &Node) -> bool {
    let listed = node.jobs.borrow().step_ids();
    if !listed.is_empty() {
        let latest = super::verdict_time(node) * 2;
        tokio::time::sleep(Backoff::new(latest, latest).next_delay()).await;
    }
    listed.iter().any(|step| node.jobs.borrow().get(step.job).is_some_and(Job::has_live_run))
}

/// The command line's texts go only with the `first`, so that an administrator can change them.
pub async fn register(node: &Node, status: ReturnCode, first: bool) -> Answer {
    loop {
        if let Some(answer) = insist(node, || describe(node, status, first)).await {
            return answer;
        }
        resources::until_complete(node).await;
    }
}

/// `None` until the resources have been found, which depends on the controller's release.
fn describe(node: &Node, status: ReturnCode, first: bool) -> Option<Message> {
    let (setup, vitals, now) = (node.setup(), Vitals::now(), unix_time());
    let release = node.release(Version::NEWEST);
    let (topology, gres) = (setup.topology(release), setup.resources.explained(release)?);
    let cpus = topology.registered;
    let uptime = node
        .rebooted
        .get()
        .map_or(vitals.uptime.as_secs(), |time| now.saturating_sub(time).max(0).cast_unsigned());
    let once = |text: &Option<String>| text.as_deref().filter(|_| first).map(Into::into);
    // An empty one clears what an earlier instance of the node had.
    let instance = |text: &Option<String>| once(&Some(text.clone().unwrap_or_default()));
    let mut flags = RegistrationFlags::WANT_RESPONSE;
    flags.set(RegistrationFlags::CONFIGLESS, node.source.is_controller());
    let features = node.features.borrow().clone();
    let plain = Registration {
        timestamp: now,
        slurmd_start_time: node.started,
        status,
        flags,
        active_features: features.active.map(Into::into),
        available_features: features.available.map(Into::into),
        node_name: node.name(),
        hostname: Some(setup.hostname.as_str().into()),
        version: Some(node.version_text(Version::NEWEST).into()),
        architecture: Some(hardware::architecture().into()),
        operating_system: Some(hardware::operating_system().into()),
        extra: once(&node.cli.extra),
        instance_id: instance(&node.cli.instance_id),
        instance_type: instance(&node.cli.instance_type),
        parameters: setup.node.own_parameters.as_deref().map(Into::into),
        cpus: cpus.cpus,
        boards: cpus.boards,
        sockets: cpus.sockets,
        cores_per_socket: cpus.cores_per_socket,
        threads_per_core: cpus.threads_per_core,
        real_memory: vitals.real_memory_mb,
        free_memory: vitals.free_memory_mb,
        tmp_disk: setup.tmp_disk_mb(),
        uptime: uptime.try_into().unwrap_or(u32::MAX),
        config_hash: Some(setup.config.hash),
        cpu_load: vitals.cpu_load,
        steps: node.jobs.borrow().step_ids(),
        gres: gres.inventory.registration(),
        cpu_spec_list: topology
            .reserved
            .as_ref()
            .map(|reserved| reserved.cpu_spec_list.as_str().into()),
        memory_spec_limit: setup.node.specialization.memory_mib,
        ..Default::default()
    };
    let whole = dynamic::introduce(&setup, gres.completed_gres.as_deref(), plain);
    Some(Message::Registration(Box::new(whole)))
}

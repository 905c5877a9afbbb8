//! Requests about the node and slurmd itself.

use slurmd_conf::LogLevel;
use slurmd_wire::{
    DaemonStatus, Energy, Message, NodeEnergy, PingResponse, ReturnCode, SetDebugFlags,
    SetDebugLevel, StepId, Version,
};
use tokio::task::spawn_local;
use tracing::{error, info};

use crate::hardware::Vitals;
use crate::node::Node;
use crate::{health, logging};

pub fn vitals(node: &Node) -> Message {
    let vitals = Vitals::now();
    Message::PingResponse(PingResponse {
        cpu_load: vitals.cpu_load,
        free_memory: vitals.free_memory_mb,
        node_name: node.name(),
    })
}

/// The controller counts a node that does not answer this as not responding. Zero means unmeasured.
pub fn energy(node: &Node) -> Message {
    Message::AcctGatherUpdateResponse(NodeEnergy {
        node_name: node.name(),
        sensors: vec![Energy::default()],
    })
}

/// There are none. A context of 0xfffe is how stock marks a request that it could not read.
pub fn sensors(node: &Node, question: &slurmd_wire::EnergyRequest) -> Message {
    if question.context_id == 0xfffe {
        return Message::ReturnCode(ReturnCode::PROTOCOL_VERSION_ERROR);
    }
    Message::AcctGatherEnergyResponse(NodeEnergy { node_name: node.name(), sensors: Vec::new() })
}

pub fn health_check(node: &'static Node, healthy: Option<bool>) -> Message {
    spawn_local(super::memory::enforce(node));
    spawn_local(health::check(node, healthy));
    Message::ReturnCode(ReturnCode::SUCCESS)
}

pub fn set_debug_level(node: &Node, order: &SetDebugLevel) -> Message {
    let setup = node.setup();
    setup.debugging.set_level(LogLevel::from_number(order.level.try_into().unwrap_or(u16::MAX)));
    logging::configure(&node.cli, &setup, false).unwrap_or_else(|cause| error!("{cause}"));
    node.settings.send_modify(|settings| settings.log = logging::for_stepds(&node.cli, &setup));
    Message::ReturnCode(ReturnCode::SUCCESS)
}

pub fn set_debug_flags(node: &Node, order: &SetDebugFlags) -> Message {
    let flags = node.setup().debugging.change_flags(order.remove, order.add);
    info!("Set DebugFlags to {flags}");
    Message::ReturnCode(ReturnCode::SUCCESS)
}

pub fn status(node: &Node, version: Version) -> Message {
    let setup = node.setup();
    let release = node.release(version);
    let cpus = setup.topology(release).actual(release);
    let name = |id: StepId| if id.is_batch() { id.job.to_string() } else { id.to_string() };
    let steps: Vec<_> = node.jobs.borrow().step_ids().into_iter().map(name).collect();
    Message::DaemonStatus(DaemonStatus {
        started: node.started,
        last_controller_message: node.uplink.last_heard.get(),
        debug_level: logging::level(&node.cli, &setup).into(),
        cpus: cpus.cpus,
        boards: cpus.boards,
        sockets: cpus.sockets,
        cores_per_socket: cpus.cores_per_socket,
        threads_per_core: cpus.threads_per_core,
        real_memory: Vitals::now().real_memory_mb,
        tmp_disk: setup.tmp_disk_mb(),
        pid: std::process::id(),
        hostname: Some(node.name().into()),
        log_file: setup.log_file.as_ref().map(|path| path.as_os_str().into()),
        step_list: Some(if steps.is_empty() { "NONE".into() } else { steps.join(", ").into() }),
        version: Some(node.version_text(version).into()),
    })
}

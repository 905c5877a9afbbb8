//! `PowerAction`: the site's programs that power this node down or reboot it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use nix::sys::memfd::{MFdFlags, memfd_create};
use slurmd_conf::{Config, PowerAction};
use slurmd_wire::RunPowerAction;
use tracing::{error, info};

use super::Node;
use crate::base::blocking::{self, Subject};
use crate::base::programs;
use crate::config::Setup;

/// What the controller calls a `RebootProgram` that names no action.
const PLAIN_REBOOT: &str = "__rebootprog__";

fn find<'a>(config: &'a Config, name: &str) -> Option<&'a PowerAction> {
    config.power_actions.iter().find(|action| action.name.eq_ignore_ascii_case(name))
}

/// The action that a reboot goes by, if any: the one that was `asked` for, or that `RebootProgram` names.
pub fn for_reboot<'a>(config: &'a Config, asked: Option<&'a str>) -> Option<&'a str> {
    let configured =
        || config.reboot_program.as_deref().filter(|name| find(config, name).is_some());
    asked.filter(|name| *name != PLAIN_REBOOT).or_else(configured)
}

/// With the action's own arguments, to which the caller adds.
pub async fn command(setup: &Setup, name: &str) -> io::Result<Command> {
    let action = find(&setup.config, name).filter(|action| action.on_node);
    let action = action.ok_or_else(|| {
        io::Error::other("slurm.conf has no such PowerAction with Location=slurmd")
    })?;
    let path = action.program.clone();
    let fault = |what: &dyn std::fmt::Display| {
        io::Error::other(format!("{}: {what}", action.program.display()))
    };
    if !path.is_absolute() {
        return Err(fault(&"it is not a full path"));
    }
    #[expect(clippy::disallowed_methods, reason = "it has a thread")]
    let file = blocking::run(Subject::Path(path.clone()), setup.config.message_timeout, || {
        fs::metadata(path)
    });
    let file = file.await?.map_err(|cause| fault(&cause))?;
    if file.permissions().mode() & 0o022 != 0 {
        return Err(fault(&"its group or others may write to it"));
    }
    let mut command = programs::site_command(&action.program);
    command.env_clear().env("SLURM_NODE_NAME", &setup.node.name);
    command.args(&action.arguments).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

impl Node {
    /// The program has no time limit and outlives slurmd, which it may well be stopping.
    pub async fn run_power_action(&self, order: RunPowerAction) {
        let name = &order.name;
        let ran = async {
            let mut command = command(&self.config.setup(), name).await?;
            let mut file = File::from(memfd_create("power", MFdFlags::MFD_CLOEXEC)?);
            if let (Some(variable), Some(content)) = (&order.file_variable, &order.file_content) {
                file.write_all(content)?;
                let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
                command.env(variable.as_os_str(), path);
            }
            info!("running the PowerAction {name}");
            let mut program = programs::spawn(command.arg(self.config.name()))?;
            io::Result::Ok(program.exit().await.status)
        };
        match ran.await {
            Ok(status) if status.is_success() => {}
            Ok(status) => error!("PowerAction {name} {}", programs::ending(status)),
            Err(cause) => error!("cannot run the PowerAction {name}: {cause}"),
        }
    }
}

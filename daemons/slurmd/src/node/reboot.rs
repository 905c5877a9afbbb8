//! Rebooting, and changing features for a job. No prolog or epilog overlaps either.

use std::process::Command;
use std::time::Duration;

use slurmd_link::Reboot;
use slurmd_sys::unix_time;
use slurmd_wire::{Message, ReturnCode, UpdateNode, node_state};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::{Node, features, power};
use crate::base::words::Awaited;
use crate::base::{programs, waits};
use crate::jobs;

/// A hung epilog may be the very reason for an administrator's reboot.
const ADMINISTRATOR_S_PATIENCE: Duration = Duration::from_secs(30);

impl Node {
    pub fn ask_reboot(&self, request: &slurmd_wire::Reboot) {
        self.store.change_node(|node| {
            node.reboot_action = request.power_action.as_ref().map(ToString::to_string)
        });
        let features =
            request.features.as_ref().filter(|names| !names.is_empty()).map(ToString::to_string);
        self.note(Some(Reboot { features, asked: self.store.now(), issued: None }));
        self.reboot_asked.notify_waiters();
    }

    pub fn is_reboot_pending(&self) -> bool {
        self.store.node().reboot.as_ref().is_some_and(|reboot| reboot.issued.is_none())
    }

    fn note(&self, reboot: Option<Reboot>) {
        self.store.change_node(|record| record.reboot = reboot);
    }

    /// Also takes up the request that an earlier slurmd had not finished. A new request replaces the old.
    pub async fn carry_out_reboots(&self) {
        loop {
            let replaced = self.reboot_asked.notified();
            waits::end(Awaited::Reboot);
            let Some(reboot) = self.store.node().reboot.clone() else {
                replaced.await;
                continue;
            };
            if reboot.issued.is_none() {
                let go_ahead = tokio::select! {
                    go_ahead = self.await_turn(&reboot) => go_ahead,
                    () = replaced => continue,
                };
                let issued =
                    if go_ahead { self.switch(&reboot).await } else { self.call_off().await };
                if self
                    .store
                    .node()
                    .reboot
                    .as_ref()
                    .is_some_and(|stored| stored.asked == reboot.asked)
                {
                    self.note(issued.map(|time| Reboot { issued: Some(time), ..reboot }));
                }
            } else {
                // The program only starts the shutdown.
                waits::begin(Awaited::Reboot, "the reboot that RebootProgram has begun");
                tokio::select! {
                    () = self.sleep_from(reboot.issued, self.config.setup().helpers.boot_time) => {}
                    () = replaced => continue,
                }
                error!("the node has not rebooted, so prologs and epilogs run again");
                self.note(None);
            }
            let rebooting =
                self.store.node().reboot.as_ref().is_some_and(|reboot| reboot.issued.is_some());
            self.jobs.set_gate_closed(rebooting);
        }
    }

    async fn sleep_from(&self, start: Option<i64>, length: Duration) {
        sleep(length.saturating_sub(self.store.since(start.unwrap_or_default()))).await;
    }

    /// Closes the gate once it is quiet. False if the job that the reboot was for is gone by then.
    async fn await_turn(&self, reboot: &Reboot) -> bool {
        let setup = self.config.setup();
        let changes =
            features::changeable(&setup.helpers, reboot.features.as_deref().unwrap_or_default());
        let held = changes.iter().any(|feature| feature.needs_reboot);
        if held {
            info!("holding the reboot until the controller knows whether its job is alive");
            waits::begin(
                Awaited::Reboot,
                "the controller to know whether the reboot's job is alive",
            );
            self.sleep_from(Some(reboot.asked), self.uplink.verdict_time()).await;
        }
        let patience =
            if reboot.features.is_some() { jobs::LONGEST_HOLD } else { ADMINISTRATOR_S_PATIENCE };
        self.explain_delay(patience);
        let mut news = self.jobs.watch();
        if timeout(patience, news.wait_for(|()| self.jobs.table().gate.is_quiet())).await.is_err() {
            error!(
                "a prolog or epilog is still running after {} s; the reboot goes ahead",
                patience.as_secs()
            );
        }
        self.jobs.set_gate_closed(true);
        !held || self.job_waits().await
    }

    fn explain_delay(&self, patience: Duration) {
        let (jobs, seconds) = (self.jobs.table(), patience.as_secs());
        if jobs.gate.is_quiet() {
            return;
        }
        waits::begin(
            Awaited::Reboot,
            format!("prologs and epilogs to end, for at most {seconds} s, to reboot then"),
        );
        let works = jobs.all().flat_map(jobs::Job::works);
        for script in works.map(|work| work.identity).filter(|work| jobs::is_script(work.role)) {
            let _about = slurmd_log::about(script).entered();
            info!("the reboot waits up to {seconds} s for {script}");
        }
    }

    /// When in doubt, one does.
    async fn job_waits(&self) -> bool {
        let info = self.uplink.own_node().await;
        info.is_none_or(|info| info.state & node_state::BASE_MASK != node_state::IDLE)
    }

    /// The controller already counts the new features as active, and would call the node invalid for
    /// registering the old ones. So they are set back first.
    async fn call_off(&self) -> Option<i64> {
        info!("no job waits for the new features any more, so the node does not reboot");
        let active_features = Some(
            features::read(&self.config.setup().helpers).await.active.unwrap_or_default().into(),
        );
        self.update_node(UpdateNode { active_features, ..Default::default() }).await;
        self.register_as_booted().await;
        None
    }

    /// Returns when the reboot was issued, if it was.
    async fn switch(&self, reboot: &Reboot) -> Option<i64> {
        let (setup, names) = (self.config.setup(), reboot.features.as_deref());
        let changes = features::changeable(&setup.helpers, names.unwrap_or_default());
        for feature in &changes {
            info!("activating the feature {}", feature.name);
            waits::begin(
                Awaited::Reboot,
                format!("{} to change a feature", feature.helper.display()),
            );
            if let Err(cause) = features::activate(&setup.helpers, feature).await {
                error!(
                    "cannot activate {} with {}: {cause}",
                    feature.name,
                    feature.helper.display()
                );
                let (names, helper) = (names.unwrap_or_default(), feature.helper.display());
                let reason = format!("Failed to set node feature(s): '{names}': {helper}: {cause}");
                let reason = Some(slurmd_log::printable(&reason).into());
                let active_features =
                    Some(features::read(&setup.helpers).await.active.unwrap_or_default().into());
                self.update_node(UpdateNode {
                    state: Some(node_state::DOWN),
                    reason: reason.clone(),
                    active_features,
                    ..Default::default()
                })
                .await;
                self.register_as_booted().await;
                // That registration may have returned the node to service.
                self.update_node(UpdateNode {
                    state: Some(node_state::DOWN),
                    reason,
                    ..Default::default()
                })
                .await;
                return None;
            }
        }
        if !changes.is_empty() && changes.iter().all(|feature| !feature.needs_reboot) {
            self.register_as_booted().await;
            return None;
        }
        let program = self.reboot_command(names).await;
        let (program, command) =
            program.inspect_err(|cause| error!("cannot reboot: {cause}")).ok()?;
        // The program may end this process before it returns.
        let issued = self.store.now();
        let issued_reboot = Reboot { issued: Some(issued), ..reboot.clone() };
        self.note(Some(issued_reboot));
        let started = self.run_reboot_program(&program, command).await;
        if setup.node.parameters.shutdown_on_reboot {
            self.control.shutdown.notify_one();
        }
        started.then_some(issued)
    }

    /// What the log calls it, and the command.
    async fn reboot_command(&self, features: Option<&str>) -> Result<(String, Command), String> {
        let (setup, asked) = (self.config.setup(), self.store.node().reboot_action.clone());
        if let Some(name) = power::for_reboot(&setup.config, asked.as_deref()) {
            let title = format!("PowerAction {name}");
            let mut command =
                power::command(&setup, name).await.map_err(|cause| format!("{title}: {cause}"))?;
            command.args(features);
            info!("rebooting with {title}");
            return Ok((title, command));
        }
        let program = setup.config.reboot_program.as_deref().ok_or("RebootProgram is not set")?;
        let release = self.uplink.release();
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

    async fn run_reboot_program(&self, title: &str, mut command: Command) -> bool {
        let status = match programs::spawn(command.env("SLURM_NODE_NAME", self.config.name())) {
            Ok(mut program) => {
                let exit = timeout(self.config.setup().helpers.boot_time, program.exit()).await;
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

    async fn update_node(&self, update: UpdateNode) {
        let request =
            Message::UpdateNode(Box::new(UpdateNode { nodes: self.config.name(), ..update }));
        self.uplink.tell(request).await;
    }

    async fn register_as_booted(&self) {
        self.read_features().await;
        self.uplink.rebooted.set(Some(unix_time()));
        self.uplink.register(self.jobs, ReturnCode::SUCCESS).await;
    }
}

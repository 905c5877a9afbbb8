//! Prologs and epilogs.

use slurmd_auth::VerifiedCredential;
use slurmd_conf::{Config, Scripts};
use slurmd_launch::{Host, ScriptTrigger, script_environment};
use slurmd_link::{EpilogOwed, Script, Variable};
use slurmd_wire::{StepId, TerminateJob};

use super::Site;
use crate::features::spank::Stage;

fn configured(config: &Config, stage: Stage) -> &Scripts {
    if stage == Stage::Prolog { &config.prolog } else { &config.epilog }
}

impl Site {
    /// A plugin's callback counts too.
    pub fn has_script(&self, stage: Stage) -> bool {
        !configured(&self.setup.config, stage).patterns.is_empty()
            || self.features.plugins.for_script(stage).is_some()
    }

    /// `None` if the site has no such script.
    pub fn script(
        &self,
        stage: Stage,
        environment: impl FnOnce() -> Vec<Variable>,
    ) -> Option<Script> {
        let scripts = self.has_script(stage).then_some(configured(&self.setup.config, stage))?;
        Some(Script {
            patterns: script_patterns(&self.host(), scripts),
            environment: environment(),
            timeout: scripts.timeout,
            cgroups: None,
            plugins: self.features.plugins.for_script(stage),
        })
    }

    pub fn script_variables(&self, trigger: ScriptTrigger<'_>, user_name: &str) -> Vec<Variable> {
        let mut environment = script_environment(&self.host(), trigger, user_name);
        if let Some(slurmd_gres::Found { inventory, .. }) = self.setup.gres(self.release) {
            let devices = match trigger {
                ScriptTrigger::Prolog(launch) => {
                    inventory.script_environment(&launch.gres, &launch.nodes)
                }
                ScriptTrigger::Ending(order) => {
                    let listed = inventory.script_environment(&order.gres, &order.nodes);
                    // An order that we have made up, or one that answers a registration, lists none.
                    match order.credential.as_ref().filter(|_| listed.is_empty()) {
                        Some(credential) => inventory.launch_prolog_environment(credential),
                        None => listed,
                    }
                }
                ScriptTrigger::Batch(launch) => {
                    inventory.launch_prolog_environment(&launch.credential)
                }
                ScriptTrigger::Tasks(launch) => {
                    inventory.launch_prolog_environment(&launch.credential)
                }
            };
            devices.into_iter().for_each(|(name, value)| environment.set(name, value));
        }
        environment.variables()
    }

    /// For the case that no order to end the job ever comes, and the launch is all there is to go by.
    pub fn epilog_owed(
        &self,
        credential: &VerifiedCredential,
        trigger: ScriptTrigger<'_>,
        user_name: &str,
    ) -> Option<EpilogOwed> {
        if !self.has_script(Stage::Epilog) && !self.has_script(Stage::Prolog) {
            return None;
        }
        let (het_job_id, spank_env, work_dir) = match trigger {
            ScriptTrigger::Prolog(launch) => {
                (launch.het_job_id, &launch.spank_env, &launch.work_dir)
            }
            ScriptTrigger::Batch(launch) => {
                (launch.het_job_id, &launch.spank_env, &launch.work_dir)
            }
            ScriptTrigger::Tasks(launch) => (0, &launch.spank_env, &launch.work_dir),
            ScriptTrigger::Ending(order) => (order.het_job_id, &order.spank_env, &order.work_dir),
        };
        let order = TerminateJob {
            step_id: credential.step_id.with_step(StepId::WHOLE_JOB),
            het_job_id,
            uid: credential.identity.uid,
            gid: credential.identity.gid,
            credential: Some((**credential).clone()),
            nodes: credential.job_nodes.clone(),
            spank_env: spank_env.clone(),
            work_dir: work_dir.clone(),
            ..Default::default()
        };
        Some(EpilogOwed {
            uid: order.uid,
            cores: own_cores(&self.host(), credential),
            can_shrink: credential.job_node_count > 1,
            environment: self.script_variables(ScriptTrigger::Ending(&order), user_name),
        })
    }

    /// The same for a job of which no request was seen. It may have any core.
    pub fn bare_epilog_owed(
        &self,
        job: u32,
        uid: u32,
        user_name: &str,
        can_shrink: bool,
    ) -> EpilogOwed {
        const UNKNOWN: [&str; 2] = ["SLURM_JOB_GID", "SLURM_JOB_WORK_DIR"];
        let order = TerminateJob { step_id: StepId::whole_job(job), uid, ..Default::default() };
        let mut environment = self.script_variables(ScriptTrigger::Ending(&order), user_name);
        environment.retain(|(name, _)| !UNKNOWN.iter().any(|unknown| name == unknown));
        let cores = (0..self.setup.topology(self.release).registered.cpus.into()).collect();
        EpilogOwed { uid, cores, can_shrink, environment }
    }
}

/// Those that count in the host's release.
pub fn script_patterns(host: &Host<'_>, scripts: &Scripts) -> Vec<std::ffi::OsString> {
    let last = scripts.patterns.len().saturating_sub(1);
    let counted =
        scripts.patterns.iter().skip(if host.release.runs_every_script_line { 0 } else { last });
    // A script that the controller distributes is named without a directory.
    counted.map(|pattern| host.config.path.with_file_name("").join(pattern).into()).collect()
}

fn own_cores(host: &Host<'_>, credential: &VerifiedCredential) -> Vec<u32> {
    let cores = slurmd_placement::own_cores(host, credential, credential.job_cores.as_ref());
    cores.unwrap_or_default().iter().filter_map(|core| core.try_into().ok()).collect()
}

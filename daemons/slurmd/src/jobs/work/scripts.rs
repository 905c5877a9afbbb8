//! Prologs and epilogs.

use slurmd_auth::VerifiedCredential;
use slurmd_conf::{Config, Scripts};
use slurmd_launch::{Host, ScriptTrigger, script_environment};
use slurmd_link::{EpilogOwed, Script, Variable};
use slurmd_wire::{StepId, TerminateJob};

use crate::node::Node;
use crate::plugins::Stage;
use crate::setup::Setup;

fn configured(config: &Config, stage: Stage) -> &Scripts {
    if stage == Stage::Prolog { &config.prolog } else { &config.epilog }
}

/// A plugin's callback counts too.
pub fn has_script(node: &Node, stage: Stage) -> bool {
    !configured(&node.setup().config, stage).patterns.is_empty()
        || node.facilities().plugins.for_script(stage).is_some()
}

/// `None` if the site has no such script.
pub fn script(
    node: &Node,
    host: &Host<'_>,
    stage: Stage,
    environment: impl FnOnce() -> Vec<Variable>,
) -> Option<Script> {
    let scripts = has_script(node, stage).then_some(configured(host.config, stage))?;
    Some(Script {
        patterns: script_patterns(host, scripts),
        environment: environment(),
        timeout: scripts.timeout,
        cgroups: None,
        plugins: node.facilities().plugins.for_script(stage),
    })
}

/// Those that count in the host's release.
pub fn script_patterns(host: &Host<'_>, scripts: &Scripts) -> Vec<std::ffi::OsString> {
    let last = scripts.patterns.len().saturating_sub(1);
    let counted =
        scripts.patterns.iter().skip(if host.release.runs_every_script_line { 0 } else { last });
    // A script that the controller distributes is named without a folder.
    counted.map(|pattern| host.config.path.with_file_name("").join(pattern).into()).collect()
}

pub fn script_variables(
    setup: &Setup,
    host: &Host<'_>,
    trigger: ScriptTrigger<'_>,
    user_name: &str,
) -> Vec<Variable> {
    let mut environment = script_environment(host, trigger, user_name);
    if let Ok(slurmd_gres::Found { inventory, .. }) = setup.gres(host.release) {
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
            ScriptTrigger::Batch(launch) => inventory.launch_prolog_environment(&launch.credential),
            ScriptTrigger::Tasks(launch) => inventory.launch_prolog_environment(&launch.credential),
        };
        devices.into_iter().for_each(|(name, value)| environment.set(name, value));
    }
    environment.variables()
}

/// For the case that no order to end the job ever comes, and the launch is all there is to go by.
pub fn epilog_owed(
    node: &Node,
    host: &Host<'_>,
    credential: &VerifiedCredential,
    trigger: ScriptTrigger<'_>,
    user_name: &str,
) -> Option<EpilogOwed> {
    if !has_script(node, Stage::Epilog) && !has_script(node, Stage::Prolog) {
        return None;
    }
    let (het_job_id, spank_env, work_dir) = match trigger {
        ScriptTrigger::Prolog(launch) => (launch.het_job_id, &launch.spank_env, &launch.work_dir),
        ScriptTrigger::Batch(launch) => (launch.het_job_id, &launch.spank_env, &launch.work_dir),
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
        cores: own_cores(host, credential),
        can_shrink: credential.job_node_count > 1,
        environment: script_variables(
            &node.setup(),
            host,
            ScriptTrigger::Ending(&order),
            user_name,
        ),
    })
}

fn own_cores(host: &Host<'_>, credential: &VerifiedCredential) -> Vec<u32> {
    let cores = slurmd_placement::own_cores(host, credential, credential.job_cores.as_ref());
    cores.unwrap_or_default().iter().filter_map(|core| core.try_into().ok()).collect()
}

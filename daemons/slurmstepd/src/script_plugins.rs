//! `job_prolog` and `job_epilog` of SPANK plugins, which run before the site's scripts.

use std::io;
use std::time::Duration;

use slurmd_cgroup::StepCgroups;
use slurmd_link::{Script, ScriptPlugins};
use slurmd_spank::{Fault, Host, Refusal};
use tokio::time::timeout;

use crate::children::Children;
use crate::task::become_host;
use crate::waiting::{self, Awaited};

/// The process only has to exit, and to leave its cgroups.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub async fn run(
    children: &Children,
    script: &Script,
    plugins: &ScriptPlugins,
    cgroups: Option<&StepCgroups>,
) -> Result<(), Fault> {
    let started = Host::start(|ends| {
        let mut spawned = children.spawn(|child| {
            let Ok(line) = become_host(child, &ends) else { return 1 };
            let confined = cgroups.iter().try_for_each(|cgroups| cgroups.enter(None));
            let call = |()| slurmd_spank::run_script(child, &line, plugins, &script.environment);
            let confined = confined.map_err(|cause| io::Error::other(cause).into());
            line.answer(confined.and_then(call).map(|()| 0));
            0
        })?;
        Ok((spawned.pid, async move { spawned.exit().await }))
    });
    let host = started.map_err(Refusal::from)?;
    let _waiting = waiting::on(Awaited::Script, "SPANK plugins");
    let limit = script.timeout.unwrap_or(Duration::MAX);
    let answer = timeout(limit, host.answer()).await.unwrap_or_else(|_| {
        Err(host.kill(&format!("is still running after its {} s, and is killed", limit.as_secs())))
    });
    let _ = timeout(EXIT_PATIENCE, host.ended()).await;
    answer.map(drop)
}

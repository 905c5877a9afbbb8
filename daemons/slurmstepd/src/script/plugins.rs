//! `job_prolog` and `job_epilog` of SPANK plugins, which run before the site's scripts.

use std::os::fd::OwnedFd;

use slurmd_link::{Script, ScriptPlugins};
use slurmd_spank::{Fault, Refusal};
use slurmd_sys::children::Children;
use slurmd_sys::fork_retry::ForkRetry;
use tokio::time::timeout;

use super::deadline::Deadline;
use crate::lifecycle::LAST_CALL;
use crate::process::{PreparedProcess, start_host};
use crate::waiting::{self, Awaited};

/// `entrances` lead into the cgroups that they run in.
pub async fn run(
    children: &'static Children,
    script: &Script,
    plugins: &ScriptPlugins,
    entrances: &[OwnedFd],
) -> Result<(), Fault> {
    let deadline = Deadline::after(script.timeout);
    let start = async || {
        start_host(
            children,
            |_| slurmd_cgroup::enter(entrances),
            |PreparedProcess { child, line }, entered| {
                let call = |()| slurmd_spank::run_script(child, line, plugins, &script.environment);
                line.answer(entered.map_err(Refusal::from).and_then(call).map(|()| 0));
            },
        )
    };
    let host = ForkRetry::within(script.timeout).run(start).await.map_err(Refusal::from)?;
    let _waiting = waiting::on(Awaited::Script, "SPANK plugins");
    let answer = deadline.wait_for(host.answer()).await.unwrap_or_else(|| {
        let seconds = script.timeout.unwrap_or_default().as_secs();
        Err(host.kill(&format!("is still running after its {seconds} s, and is killed")))
    });
    // The process only has to exit, and to leave its cgroups.
    let _ = timeout(LAST_CALL, host.ended()).await;
    answer.map(drop)
}

//! Running plugins outside slurmd, which loads none itself.

use std::io;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use slurmd_conf::{Config, SpankLine};
use slurmd_link::{Plugin, SiteSlurm};
use slurmd_spank::{Host, Mode, Verdict};

use crate::base::binary::StepdBinary;
use crate::base::programs;

/// For loading one plugin, and for `init` of all.
pub const START_PATIENCE: Duration = Duration::from_secs(10);

pub fn plugin(config: &Config, line: &SpankLine) -> Plugin {
    let directories = config.plugin_directories.iter().map(Into::into).collect();
    Plugin {
        paths: line.paths.iter().map(Into::into).collect(),
        required: line.required,
        slurm: Some(SiteSlurm { path: config.path.clone().into(), directories }),
        arguments: line.arguments.iter().map(Into::into).collect(),
    }
}

pub fn start_host(stepd: &StepdBinary, mode: Mode, plugins: &[Plugin]) -> io::Result<Host> {
    Host::start(|ends| {
        let mut command = stepd.command();
        mode.instruct(command.arg0("spank-host"), plugins);
        let mut host = programs::spawn(command.stdout(ends.control).stderr(ends.log))?;
        Ok((host.pid, async move { host.exit().await.status.0 }))
    })
}

/// Whether it would load. None of its callbacks is called.
pub async fn try_out(stepd: &StepdBinary, plugin: &Plugin) -> io::Result<Verdict> {
    let trial = start_host(stepd, Mode::Trial, std::slice::from_ref(plugin))?;
    Ok(Verdict::of(&trial, START_PATIENCE).await)
}

//! The site's SPANK plugins. slurmd loads none itself: a slurmstepd tries them, and runs those that
//! have something to do in slurmd's context.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use slurmd_conf::{Config, PlugStack, SpankLine};
use slurmd_link::{Plugin, ScriptPlugins, SiteSlurm};
use slurmd_spank::{Abilities, Fault, Host, Mode, Verdict, exit_request};
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tracing::{error, info, warn};

use crate::programs::{self, Program, Stamp};
use crate::{Fatal, OrFatal};

/// For loading one plugin, and for `init` of all.
const START_PATIENCE: Duration = Duration::from_secs(10);
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Prolog,
    Epilog,
}

#[derive(Default)]
pub struct Plugins {
    stack: RefCell<Vec<(Plugin, Abilities)>>,
    listed: Mutex<Listing>,
    host: Cell<Option<Host>>,
}

/// What plugstack.conf said when it was last read.
#[derive(Default)]
struct Listing {
    plugins: Vec<Plugin>,
    sources: Vec<PathBuf>,
    /// Of the sources, from before they were read.
    stamps: Option<Vec<Option<Stamp>>>,
}

impl Listing {
    /// The lines, if a source has changed and they can be read.
    fn reread(&mut self, config: &Config) -> Option<Vec<SpankLine>> {
        let stamps = Some(self.sources.iter().map(|path| Stamp::of(path).ok()).collect());
        if stamps == self.stamps {
            return None;
        }
        // A reconfigure says what is wrong with the file.
        let PlugStack { lines, sources } = config.plug_stack_now().ok()?;
        self.stamps = stamps.filter(|_| sources == self.sources);
        self.sources = sources;
        Some(lines)
    }
}

fn plugin(config: &Config, line: &SpankLine) -> Plugin {
    let folders = config.plugin_folders.iter().map(Into::into).collect();
    Plugin {
        paths: line.paths.iter().map(Into::into).collect(),
        required: line.required,
        slurm: Some(SiteSlurm { path: config.path.clone().into(), folders }),
        arguments: line.arguments.iter().map(Into::into).collect(),
    }
}

fn start_host(stepd: &Program, mode: Mode, plugins: &[Plugin]) -> io::Result<Host> {
    Host::start(|ends| {
        let mut command = stepd.command();
        mode.instruct(command.arg0("spank-host"), plugins);
        let (child, mut status) = programs::spawn(command.stdout(ends.control).stderr(ends.log))?;
        let pid = child.id();
        Ok((pid, async move {
            // At start-up nothing else collects children yet.
            slurmd_sys::processes::exited(pid).await;
            programs::reap();
            status.exit().await.status.0
        }))
    })
}

/// Whether each configured plugin would load. Each is tried in a process of its own, which calls
/// none of its callbacks.
pub async fn check<'a>(
    config: &Config,
    lines: &'a [SpankLine],
    stepd: &Program,
) -> io::Result<Vec<(&'a SpankLine, Verdict)>> {
    let mut verdicts = Vec::new();
    for line in lines {
        let trial = start_host(stepd, Mode::Trial, &[plugin(config, line)])?;
        verdicts.push((line, Verdict::of(&trial, START_PATIENCE).await));
    }
    Ok(verdicts)
}

impl Plugins {
    /// Fails only if a required plugin cannot be loaded, or says no.
    pub async fn start(config: &Config, stepd: &Program) -> Result<Self, Fatal> {
        let plugins = config.spank_lines.iter().map(|line| plugin(config, line)).collect();
        let mut plugins = Self {
            stack: Self::sift(config, &config.spank_lines, stepd).await?.into(),
            listed: Listing { plugins, ..Listing::default() }.into(),
            host: Cell::default(),
        };
        plugins.init(stepd).await?;
        Ok(plugins)
    }

    /// The process of slurmd's context, while it lives.
    pub fn host_pid(&self) -> Option<u32> {
        let host = self.host.take();
        let pid = host.as_ref().filter(|host| !host.is_lost()).map(|host| host.pid);
        self.host.set(host);
        pid
    }

    /// Clients and stock nodes follow plugstack.conf at once, so steps and scripts must too.
    pub async fn follow_file(&self, config: &Config, stepd: &Program) {
        let mut listed = self.listed.lock().await;
        let Some(lines) = listed.reread(config) else { return };
        let now: Vec<_> = lines.iter().map(|line| plugin(config, line)).collect();
        if now != listed.plugins {
            match Self::sift(config, &lines, stepd).await {
                Ok(stack) => {
                    info!("{} has changed", config.plug_stack_config.display());
                    self.stack.replace(stack);
                }
                Err(Fatal(cause)) => error!("{cause}; the plugins stay as they were"),
            }
            listed.plugins = now;
        }
    }

    /// A required plugin that crashes or hangs is kept, so that no job runs without it.
    async fn sift(
        config: &Config,
        lines: &[SpankLine],
        stepd: &Program,
    ) -> Result<Vec<(Plugin, Abilities)>, Fatal> {
        let mut stack = Vec::new();
        for (line, verdict) in
            check(config, lines, stepd).await.or_fatal("cannot try SPANK plugins")?
        {
            let at = &line.at;
            let abilities = match verdict {
                Verdict::Loads { abilities, unresolved } => {
                    if let Some(cause) = unresolved {
                        warn!("{at}: {cause}; the plugin fails if it calls that");
                    }
                    abilities
                }
                Verdict::Refused(cause) if line.required => {
                    return Err(Fatal(format!("{at}: cannot load a required plugin: {cause}")));
                }
                Verdict::Broken(cause) if line.required => {
                    error!("{at}: {cause}; steps fail for as long as it does");
                    Abilities::default()
                }
                Verdict::Refused(cause) | Verdict::Broken(cause) => {
                    warn!("{at}: an optional plugin is skipped: {cause}");
                    continue;
                }
            };
            stack.push((plugin(config, line), abilities));
        }
        Ok(stack)
    }

    async fn init(&mut self, stepd: &Program) -> Result<(), Fatal> {
        loop {
            let stack = self.those(|abilities| abilities.node);
            let all = self.stack.get_mut();
            let places: Vec<_> = (0..all.len()).filter(|place| all[*place].1.node).collect();
            if stack.is_empty() {
                return Ok(());
            }
            let host =
                start_host(stepd, Mode::Node, &stack).or_fatal("cannot run SPANK plugins")?;
            match timeout(START_PATIENCE, host.answer()).await {
                Ok(Ok(_)) => {}
                Err(_) => warn!("spank: {} is slow; slurmd goes on meanwhile", host.whereabouts()),
                Ok(Err(Fault::Refused(refusal))) => return Err(Fatal(refusal.text)),
                Ok(Err(Fault::Lost { plugin, text })) => {
                    let Some(&place) = plugin.and_then(|plugin| places.get(plugin)) else {
                        error!("{text}");
                        return Ok(());
                    };
                    // The others start again, since what they had set up is gone with it.
                    if all[place].0.required {
                        error!("{text}; steps still load it");
                        all[place].1.node = false;
                    } else {
                        warn!("an optional plugin is skipped: {text}");
                        all.remove(place);
                    }
                    continue;
                }
            }
            self.host.set(Some(host));
            return Ok(());
        }
    }

    fn those(&self, wanted: impl Fn(Abilities) -> bool) -> Vec<Plugin> {
        let all = self.stack.borrow();
        let stack = all.iter().filter(|(_, abilities)| wanted(*abilities));
        stack.map(|(plugin, _)| plugin.clone()).collect()
    }

    pub fn for_steps(&self) -> Option<Vec<Plugin>> {
        Some(self.those(|_| true)).filter(|stack| !stack.is_empty())
    }

    pub fn for_script(&self, stage: Stage) -> Option<ScriptPlugins> {
        let epilog = stage == Stage::Epilog;
        let stack =
            self.those(|abilities| if epilog { abilities.epilog } else { abilities.prolog });
        (!stack.is_empty()).then_some(ScriptPlugins { stack, epilog })
    }

    /// Calls `slurmd_exit`.
    pub fn stop(&self) -> impl Future<Output = ()> + use<> {
        let host = self.host.take();
        async {
            let Some(host) = host else { return };
            let answer = timeout(EXIT_PATIENCE, host.ask(&exit_request(), &[])).await;
            if let Err(fault) = answer.unwrap_or_else(|_| Err(host.kill("hangs, and is killed"))) {
                error!("{fault}");
            }
        }
    }

    /// For when others have taken its place.
    pub fn retire(&self) {
        spawn_local(self.stop());
    }
}

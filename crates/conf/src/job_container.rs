//! job_container.conf, which job_container/tmpfs and its successor namespace/tmpfs read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::{Config, PathPattern};
use crate::diagnostic::{Error, Location, excerpt};
use crate::reader::{Reader, Sink};
use crate::syntax::{Setting, next_pair};

const KEYS: [&str; 11] = [
    "AutoBasePath",
    "BasePath",
    "CloneNSEpilog",
    "CloneNSEpilog_Wait",
    "CloneNSScript",
    "CloneNSScript_Wait",
    "Dirs",
    "EntireStepInNS",
    "InitScript",
    "NodeName",
    "Shared",
];
const DEFAULT_DIRS: [&str; 2] = ["/tmp", "/dev/shm"];
const DEFAULT_WAIT: u32 = 10;

/// One node's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobContainer {
    /// With `%n` and `%h` filled in.
    pub base_path: PathBuf,
    pub auto_base_path: bool,
    pub dirs: Vec<PathBuf>,
    pub shared: bool,
    pub entire_step_in_ns: bool,
    /// Each script with the time that it gets.
    pub init_script: Option<(PathBuf, Duration)>,
    pub clone_script: Option<(PathBuf, Duration)>,
    pub clone_epilog: Option<(PathBuf, Duration)>,
}

impl JobContainer {
    /// `None` if slurm.conf names no such plugin, or if the node has no `BasePath` or `none`.
    pub fn load(config: &Config, node: &str, host: &str) -> Result<Option<Self>, Error> {
        let Some(plugin) = &config.plugins.namespace else { return Ok(None) };
        let key = if config.settings.get("NamespaceType").is_some() {
            "NamespaceType"
        } else {
            "JobContainerType"
        };
        if plugin != "tmpfs" {
            let plugin = config.settings.text(key).unwrap_or_default();
            let message = format!("{key}={} is not supported; only tmpfs is", excerpt(&plugin));
            return Err(config.location(key).error(message));
        }
        if !config.prolog_flags.contain {
            return Err(config.location(key).error(format!("{key} needs PrologFlags=Contain")));
        }
        let cluster_name = &config.cluster_name;
        let mut file = File { node, cluster_name, general: Vec::new(), specific: Vec::new() };
        Reader::read(&config.path.with_file_name("job_container.conf"), &mut file)?;
        file.build(host)
    }
}

struct File<'a> {
    node: &'a str,
    cluster_name: &'a str,
    general: Vec<Setting>,
    /// What a `BasePath` or this node's `NodeName` leads on its line. It overrides the rest.
    specific: Vec<Setting>,
}

impl Sink for File<'_> {
    fn line(&mut self, mut rest: &str, at: &Location) -> Result<(), Error> {
        let (mut specific, mut ours) = (false, true);
        while let Some((written, value)) = next_pair(&mut rest, at)? {
            // A misspelt key could leave a folder shared that was meant to be private.
            let key = KEYS.into_iter().find(|key| key.eq_ignore_ascii_case(written));
            let key = key.ok_or_else(|| at.error(format!("unknown key {}", excerpt(written))))?;
            let setting = Setting::new(key, value, at)?;
            specific |= matches!(key, "NodeName" | "BasePath");
            match key {
                "NodeName" => ours = setting.hosts()?.position(self.node).is_some(),
                _ if !ours => {}
                _ if specific => self.specific.push(setting),
                _ => self.general.push(setting),
            }
        }
        Ok(())
    }

    fn cluster_name(&self) -> Option<String> {
        Some(self.cluster_name.to_owned())
    }
}

impl File<'_> {
    fn build(&self, host: &str) -> Result<Option<JobContainer>, Error> {
        let Some(base) =
            self.get("BasePath").filter(|base| !base.value.eq_ignore_ascii_case("none"))
        else {
            return Ok(None);
        };
        let base_path = PathPattern::new(&base.value).expand(self.node, host);
        let base_path = absolute(base, base_path)?;
        let dirs: Vec<PathBuf> = match self.get("Dirs") {
            Some(dirs) => dirs.words().map(|dir| absolute(dirs, dir)).collect::<Result<_, _>>()?,
            None => DEFAULT_DIRS.map(PathBuf::from).into(),
        };
        if let Some(dir) = dirs.iter().find(|dir| dir.starts_with(&base_path)) {
            return Err(base.error(format!("it holds {}, which is in Dirs", dir.display())));
        }
        Ok(Some(JobContainer {
            base_path,
            auto_base_path: self.flag("AutoBasePath")?,
            dirs,
            shared: self.flag("Shared")?,
            entire_step_in_ns: self.flag("EntireStepInNS")?,
            init_script: self.script("InitScript")?,
            clone_script: self.script("CloneNSScript")?,
            clone_epilog: self.script("CloneNSEpilog")?,
        }))
    }

    fn get(&self, key: &str) -> Option<&Setting> {
        let last = self.general.iter().chain(&self.specific).rfind(|setting| setting.key == key);
        last.filter(|setting| !setting.value.is_empty())
    }

    fn flag(&self, key: &str) -> Result<bool, Error> {
        self.get(key).map_or(Ok(false), Setting::boolean)
    }

    fn script(&self, key: &str) -> Result<Option<(PathBuf, Duration)>, Error> {
        let Some(script) = self.get(key) else { return Ok(None) };
        let wait = self.get(&format!("{key}_Wait")).map_or(Ok(DEFAULT_WAIT), Setting::number)?;
        Ok(Some((absolute(script, &script.value)?, Duration::from_secs(wait.into()))))
    }
}

fn absolute(setting: &Setting, path: impl AsRef<Path>) -> Result<PathBuf, Error> {
    let path = path.as_ref();
    if path.is_absolute() {
        Ok(path.to_owned())
    } else {
        Err(setting.error("paths must be absolute"))
    }
}

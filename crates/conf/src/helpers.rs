//! helpers.conf: the programs that read and change a node's features.

use std::path::PathBuf;
use std::time::Duration;

use crate::Config;
use crate::diagnostic::{Error, Location, Warning};
use crate::reader::{Reader, Sink};
use crate::syntax::{Setting, next_pair};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Helpers {
    /// This node's, in the order of the file.
    pub features: Vec<ChangeableFeature>,
    /// For each run of a helper.
    pub exec_time: Duration,
    /// How long a reboot may take.
    pub boot_time: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangeableFeature {
    pub name: String,
    /// Prints the active features, or with an argument makes that one active. Empty if the line
    /// names none.
    pub helper: PathBuf,
    pub needs_reboot: bool,
}

impl Helpers {
    /// Without `NodeFeaturesPlugins=node_features/helpers` there are no features and no file is read.
    pub fn load(config: &Config, node: &str, warnings: &mut Vec<Warning>) -> Result<Self, Error> {
        let helpers = Self {
            features: Vec::new(),
            exec_time: Duration::from_secs(10),
            boot_time: Duration::from_secs(300),
        };
        let mut file = HelpersFile { node, helpers };
        if config.plugins.node_features.iter().any(|plugin| plugin == "helpers") {
            let path = config.path.with_file_name("helpers.conf");
            Reader::new(&path, &config.settings, warnings).read(&mut file)?;
        }
        Ok(file.helpers)
    }
}

struct HelpersFile<'a> {
    node: &'a str,
    helpers: Helpers,
}

impl Sink for HelpersFile<'_> {
    fn line(
        &mut self,
        mut rest: &str,
        at: &Location,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        let (mut names, mut helper, mut needs_reboot, mut ours) = (None, None, true, true);
        while let Some((key, value)) = next_pair(&mut rest, at)? {
            let seconds = |key| Setting::new(key, value, at)?.number::<u32>();
            match key.to_ascii_lowercase().as_str() {
                "nodename" => {
                    ours = Setting::new("NodeName", value, at)?.names_node(self.node, warnings)
                }
                "feature" => names = Some(Setting::new("Feature", value, at)?),
                "helper" => helper = Some(PathBuf::from(value)),
                "flags" => needs_reboot = !Setting::new("Flags", value, at)?.has_word("rebootless"),
                "exectime" => {
                    self.helpers.exec_time = Duration::from_secs(seconds("ExecTime")?.into())
                }
                "boottime" => {
                    self.helpers.boot_time = Duration::from_secs(seconds("BootTime")?.into())
                }
                "allowuserboot" | "mutuallyexclusive" | "noderebootweight" => {}
                _ => return Err(at.error(format!("unknown key {key}"))),
            }
        }
        let Some(names) = names.filter(|_| ours) else { return Ok(()) };
        if helper.is_none() {
            warnings.push(names.warning("has no Helper, so it is never active"));
        }
        let helper = helper.unwrap_or_default();
        for name in names.words() {
            match self.helpers.features.iter().find(|known| known.name == name) {
                Some(known) if known.helper == helper => {}
                Some(_) => return Err(names.error(format!("{name} already has another Helper"))),
                None => {
                    let (name, helper) = (name.to_owned(), helper.clone());
                    self.helpers.features.push(ChangeableFeature { name, helper, needs_reboot });
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<(Helpers, Vec<Warning>), Error> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("helpers.conf"), text).unwrap();
        let conf = "ClusterName=c\nSlurmctldHost=h\nNodeFeaturesPlugins=node_features/helpers\n";
        let config = Config::parse(conf, directory.path().join("slurm.conf")).unwrap().config;
        let mut warnings = Vec::new();
        Ok((Helpers::load(&config, "n1", &mut warnings)?, warnings))
    }

    #[test]
    fn a_node_gets_the_common_lines_and_its_own() {
        let text = "Feature=a,b Helper=/x\nNodeName=n[1-2] feature=c Helper=/y Flags=rebootless\n\
                    NodeName=n3 Feature=d Helper=/z\nMutuallyExclusive=a,b\nExecTime=7\n";
        let (helpers, _) = load(text).unwrap();
        let seen: Vec<_> =
            helpers.features.iter().map(|f| (f.name.as_str(), f.needs_reboot)).collect();
        assert_eq!(seen, [("a", true), ("b", true), ("c", false)]);
        assert_eq!(helpers.exec_time, Duration::from_secs(7));
    }

    #[test]
    fn mistakes_name_their_line() {
        let error = load("Feature=a Helper=/x\nFeature=a Helper=/y\n").unwrap_err().to_string();
        assert!(error.contains("helpers.conf:2") && error.contains("another Helper"), "{error}");
        let (helpers, warnings) = load("Feature=a\nNodeName=n[1 Feature=b Helper=/x").unwrap();
        assert_eq!((helpers.features.len(), warnings.len()), (1, 2));
    }
}

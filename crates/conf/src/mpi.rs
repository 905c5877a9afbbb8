//! mpi.conf: the site's defaults for PMIx steps.

use std::time::Duration;

use crate::Config;
use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::reader::{Reader, Sink, is_absent};
use crate::syntax::{Setting, next_pair};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MpiConf {
    pub scratch_base: Option<String>,
    /// `mixed`, `tree` or `ring`.
    pub fence: Option<&'static str>,
    pub debug: u32,
    pub direct: bool,
    pub connects_early: bool,
    pub same_architecture: bool,
    pub shares_topology: bool,
    pub environment: Vec<(String, String)>,
    pub timeout: Duration,
}

impl MpiConf {
    /// The file is optional.
    pub fn load(config: &Config) -> Result<(Self, Vec<Warning>), Error> {
        let mut conf = Self {
            scratch_base: None,
            fence: None,
            debug: 0,
            direct: true,
            connects_early: false,
            same_architecture: false,
            shares_topology: false,
            environment: Vec::new(),
            timeout: Duration::from_secs(300),
        };
        let (path, mut warnings) = (config.path.with_file_name("mpi.conf"), Vec::new());
        if !is_absent(&path) {
            Reader::new(&path, &config.settings, &mut warnings).read(&mut conf)?;
        }
        Ok((conf, warnings))
    }
}

const KEYS: [&str; 13] = [
    "PMIxCliTmpDirBase",
    "PMIxCollFence",
    "PMIxDebug",
    "PMIxDirectConn",
    "PMIxDirectConnEarly",
    "PMIxDirectConnUCX",
    "PMIxDirectSameArch",
    "PMIxEnv",
    "PMIxFenceBarrier",
    "PMIxNetDevicesUCX",
    "PMIxShareServerTopology",
    "PMIxTimeout",
    "PMIxTlsUCX",
];

impl Sink for MpiConf {
    fn line(
        &mut self,
        text: &str,
        at: &Location,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        let mut rest = text;
        // Any MPI plugin may own keys here, so Slurm takes a line's first pair if it knows the key,
        // and passes over all else.
        let pair = next_pair(&mut rest, at).unwrap_or_default();
        let known = pair.and_then(|(key, value)| {
            Some((KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key))?, value))
        });
        let Some((key, value)) = known else {
            warnings
                .push(at.warning(format!("ignoring `{}`: not a known Key=Value", excerpt(text))));
            return Ok(());
        };
        if !rest.is_empty() {
            let rest = excerpt(rest.trim_start());
            warnings
                .push(at.warning(format!("ignoring `{rest}`: each key needs a line of its own")));
        }
        let setting = Setting::new(key, value, at)?;
        match key {
            "PMIxCliTmpDirBase" => self.scratch_base = Some(value.to_owned()),
            "PMIxCollFence" => {
                self.fence = ["mixed", "tree", "ring"].into_iter().find(|name| *name == value);
                let unknown = || setting.warning("is not mixed, tree or ring; using mixed");
                warnings.extend(self.fence.is_none().then(unknown));
            }
            "PMIxDebug" => self.debug = setting.number()?,
            "PMIxDirectConn" => self.direct = setting.boolean()?,
            "PMIxDirectConnEarly" => self.connects_early = setting.boolean()?,
            "PMIxDirectConnUCX" if setting.boolean()? => warnings.push(setting.warning(
                "this node connects by TCP, and a step shared with a node that uses UCX fails",
            )),
            "PMIxDirectSameArch" => self.same_architecture = setting.boolean()?,
            "PMIxEnv" => {
                let pairs = value.split(';').filter_map(|entry| entry.split_once('='));
                self.environment = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            }
            "PMIxShareServerTopology" => self.shares_topology = setting.boolean()?,
            "PMIxTimeout" => self.timeout = Duration::from_secs(setting.number::<u32>()?.into()),
            // For UCX, and for a benchmark in stock's developer builds.
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<(MpiConf, Vec<Warning>), Error> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("mpi.conf"), text).unwrap();
        let conf =
            Config::parse("ClusterName=c\nSlurmctldHost=h\n", directory.path().join("slurm.conf"));
        MpiConf::load(&conf.unwrap().config)
    }

    #[test]
    fn settings_are_read_and_ucx_is_warned_of() {
        let text = "pmixtimeout=7\nPMIxDirectConn=no\nPMIxEnv=A=1;B=x=y\nPMIxDirectConnUCX=yes\n";
        let (conf, warnings) = load(text).unwrap();
        assert_eq!((conf.timeout.as_secs(), conf.direct), (7, false));
        assert_eq!(conf.environment, [("A".into(), "1".into()), ("B".into(), "x=y".into())]);
        assert!(matches!(&warnings[..], [only] if only.to_string().contains("mpi.conf:4")));
    }

    #[test]
    fn mistakes_name_their_line() {
        assert!(load("\nPMIxTimeout=soon\n").unwrap_err().to_string().contains("mpi.conf:2"));
    }

    #[test]
    fn what_slurm_passes_over_is_warned_of() {
        let text = "PMIxDirectCon=no\nPMIxEnv=\nwords\nPMIxTimeout=7 PMIxDirectConn=no\n";
        let (conf, warnings) = load(text).unwrap();
        assert_eq!((conf.timeout.as_secs(), conf.direct), (7, true));
        let lines: Vec<_> = warnings.iter().filter_map(|warning| warning.location.line).collect();
        assert_eq!(lines, [1, 2, 3, 4]);
    }
}

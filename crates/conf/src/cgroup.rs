//! cgroup.conf.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::Config;
use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::reader::{Reader, Sink};
use crate::syntax::{Setting, next_pair};

const KEYS: &str = "\
    AllowedRAMSpace AllowedSwapSpace CgroupJobIdPaths CgroupMountpoint CgroupPlugin CgroupSlice \
    ConstrainCores ConstrainDevices ConstrainRAMSpace ConstrainSwapSpace EnableControllers \
    EnableExtraControllers IgnoreSystemd IgnoreSystemdOnFailure MaxRAMPercent MaxSwapPercent \
    MemorySwappiness MinRAMSpace SignalChildrenProcesses SystemdTimeout";

const RETIRED: &str = "\
    AllowedDevicesFile AllowedKmemSpace CgroupAutomount CgroupReleaseAgentDir ConstrainKmemSpace \
    MaxKmemPercent MemoryLimitEnforcement MemoryLimitThreshold MinKmemSpace RootOwnedCgroups \
    TaskAffinity";

const EXTRA_CONTROLLERS: [&str; 5] = ["io", "hugetlb", "pids", "rdma", "misc"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupPlugin {
    Autodetect,
    V1,
    V2,
    Disabled,
}

/// With Slurm's defaults filled in.
#[derive(Clone, Debug)]
pub struct CgroupConf {
    pub plugin: CgroupPlugin,
    pub mountpoint: PathBuf,
    /// The systemd slice that holds the stepds' scope.
    pub slice: String,
    /// A job's cgroup is named by its number, even where the release would use its SLUID.
    pub job_id_paths: bool,
    pub ignore_systemd: bool,
    pub ignore_systemd_on_failure: bool,
    pub systemd_timeout: Duration,
    /// Enable controllers all the way from the root.
    pub enable_controllers: bool,
    pub extra_controllers: Vec<&'static str>,
    pub signal_children: bool,

    /// Each of these four is off unless `TaskPlugin` has task/cgroup.
    pub constrain_cores: bool,
    pub constrain_devices: bool,
    pub constrain_ram: bool,
    pub constrain_swap: bool,

    pub allowed_ram_percent: f32,
    pub allowed_swap_percent: f32,
    pub max_ram_percent: f32,
    pub max_swap_percent: f32,
    pub min_ram_mib: u64,
    pub swappiness: Option<u8>,
}

impl CgroupConf {
    /// Reads the file beside slurm.conf. Without one, every key has its default.
    pub fn load(config: &Config) -> Result<(Self, Vec<Warning>), Error> {
        let path = config.path.with_file_name("cgroup.conf");
        let mut file = File::new(config);
        if !matches!(path.try_exists(), Ok(false)) {
            Reader::read(&path, &mut file)?;
        }
        file.finish()
    }

    /// Like `load`, as if the file held `text`.
    pub fn parse(text: &str, config: &Config) -> Result<(Self, Vec<Warning>), Error> {
        let mut file = File::new(config);
        Reader::read_bytes(text.as_bytes(), &config.path.with_file_name("cgroup.conf"), &mut file)?;
        file.finish()
    }
}

struct File<'a> {
    config: &'a Config,
    settings: BTreeMap<&'static str, Setting>,
    warnings: Vec<Warning>,
}

impl Sink for File<'_> {
    fn line(&mut self, mut rest: &str, at: &Location) -> Result<(), Error> {
        while let Some((written, value)) = next_pair(&mut rest, at)? {
            let find =
                |keys: &'static str| keys.split(' ').find(|k| k.eq_ignore_ascii_case(written));
            if let Some(key) = find(KEYS) {
                self.settings.insert(key, Setting::new(key, value, at)?);
            } else if let Some(key) = find(RETIRED) {
                self.warnings.push(at.warning(format!("{key} is retired and ignored")));
            } else if written.to_ascii_lowercase().starts_with("constrain") {
                // Most likely a misspelt limit, which must not be dropped.
                return Err(at.error(format!("unknown limit {}", excerpt(written))));
            } else {
                self.warnings.push(at.warning(format!("unknown key {}", excerpt(written))));
            }
        }
        Ok(())
    }

    fn cluster_name(&self) -> Option<String> {
        Some(self.config.cluster_name.clone())
    }
}

impl<'a> File<'a> {
    fn new(config: &'a Config) -> Self {
        Self { config, settings: BTreeMap::new(), warnings: Vec::new() }
    }

    fn finish(mut self) -> Result<(CgroupConf, Vec<Warning>), Error> {
        let conf = CgroupConf {
            plugin: self.read("CgroupPlugin", CgroupPlugin::Autodetect, plugin)?,
            mountpoint: self.read("CgroupMountpoint", "/sys/fs/cgroup".into(), mountpoint)?,
            slice: self.read("CgroupSlice", "system.slice".into(), slice)?,
            job_id_paths: self.flag("CgroupJobIdPaths")?,
            ignore_systemd: self.flag("IgnoreSystemd")?,
            ignore_systemd_on_failure: self.flag("IgnoreSystemdOnFailure")?,
            systemd_timeout: Duration::from_millis(self.read(
                "SystemdTimeout",
                1000,
                Setting::number,
            )?),
            enable_controllers: self.flag("EnableControllers")?,
            extra_controllers: self.read("EnableExtraControllers", Vec::new(), controllers)?,
            signal_children: self.flag("SignalChildrenProcesses")?,
            constrain_cores: self.constraint("ConstrainCores")?,
            constrain_devices: self.constraint("ConstrainDevices")?,
            constrain_ram: self.constraint("ConstrainRAMSpace")?,
            constrain_swap: self.constraint("ConstrainSwapSpace")?,
            allowed_ram_percent: self.read("AllowedRAMSpace", 100.0, percent)?,
            allowed_swap_percent: self.read("AllowedSwapSpace", 0.0, percent)?,
            max_ram_percent: self.read("MaxRAMPercent", 100.0, percent)?,
            max_swap_percent: self.read("MaxSwapPercent", 100.0, percent)?,
            min_ram_mib: self.read("MinRAMSpace", 30, Setting::number)?,
            swappiness: self.swappiness()?,
        };
        Ok((conf, self.warnings))
    }

    fn read<T>(
        &self,
        key: &str,
        default: T,
        parse: fn(&Setting) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.settings.get(key).map_or(Ok(default), parse)
    }

    fn flag(&self, key: &str) -> Result<bool, Error> {
        self.read(key, false, Setting::boolean)
    }

    fn constraint(&mut self, key: &str) -> Result<bool, Error> {
        let (asked, applied) = (self.flag(key)?, self.config.task_plugins.cgroup);
        if let Some(setting) = self.settings.get(key).filter(|_| asked && !applied) {
            self.warnings.push(setting.warning("has no effect without TaskPlugin=task/cgroup"));
        }
        Ok(asked && applied)
    }

    fn swappiness(&mut self) -> Result<Option<u8>, Error> {
        let Some(setting) = self.settings.get("MemorySwappiness") else { return Ok(None) };
        let value = u8::try_from(setting.number::<u64>()?).ok().filter(|value| *value <= 100);
        if value.is_none() {
            self.warnings.push(setting.warning("is above 100; using 100"));
        }
        Ok(value.or(Some(100)))
    }
}

fn plugin(setting: &Setting) -> Result<CgroupPlugin, Error> {
    let choices = [
        ("autodetect", CgroupPlugin::Autodetect),
        ("cgroup/v1", CgroupPlugin::V1),
        ("cgroup/v2", CgroupPlugin::V2),
        ("disabled", CgroupPlugin::Disabled),
    ];
    match setting.value.as_str() {
        "v1" => Ok(CgroupPlugin::V1),
        "v2" => Ok(CgroupPlugin::V2),
        word => setting.choose(word, &choices),
    }
}

fn mountpoint(setting: &Setting) -> Result<PathBuf, Error> {
    let path = Path::new(&setting.value);
    if !path.is_absolute() {
        return Err(setting.error("expected an absolute path"));
    }
    Ok(path.components().collect())
}

fn slice(setting: &Setting) -> Result<String, Error> {
    let name = &setting.value;
    if name.is_empty() || name.contains('/') || name.starts_with('.') {
        return Err(setting.error("expected the name of a slice, such as system.slice"));
    }
    Ok(name.clone())
}

fn controllers(setting: &Setting) -> Result<Vec<&'static str>, Error> {
    if setting.has("all") {
        return Ok(EXTRA_CONTROLLERS.into());
    }
    let choices = EXTRA_CONTROLLERS.map(|name| (name, name));
    setting.words().map(|word| setting.choose(word, &choices)).collect()
}

fn percent(setting: &Setting) -> Result<f32, Error> {
    let number = setting.value.parse().ok().filter(|n: &f32| n.is_finite() && *n >= 0.0);
    number.ok_or_else(|| setting.error("expected a percentage, such as 100 or 97.5"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(task_plugin: &str, text: &str) -> Result<(CgroupConf, Vec<String>), String> {
        let main = format!("ClusterName=c\nSlurmctldHost=ctl\nTaskPlugin={task_plugin}\n");
        let config = Config::parse(main, "/etc/slurm.conf").unwrap().config;
        let (conf, warnings) = CgroupConf::parse(text, &config).map_err(|e| e.to_string())?;
        Ok((conf, warnings.iter().map(Warning::to_string).collect()))
    }

    #[test]
    fn values_are_read_in_any_case() {
        let text = "cgroupplugin=cgroup/v2\nCgroupMountpoint=/cg/\nconstrainRAMspace = YES\n\
            AllowedRAMSpace=97.5 MinRAMSpace=64\nEnableExtraControllers=pids,io\n";
        let (conf, warnings) = parse("task/cgroup", text).unwrap();
        assert_eq!((conf.plugin, conf.mountpoint.to_str()), (CgroupPlugin::V2, Some("/cg")));
        assert_eq!((conf.constrain_ram, conf.constrain_swap), (true, false));
        assert_eq!((conf.allowed_ram_percent, conf.min_ram_mib), (97.5, 64));
        assert_eq!((conf.extra_controllers, warnings), (vec!["pids", "io"], vec![]));
    }

    #[test]
    fn what_is_ignored_or_repaired_warns_with_its_line() {
        let text = "CgroupAutomount=yes\nNovelty=1\nConstrainCores=yes\nMemorySwappiness=300\n";
        let (conf, warnings) = parse("task/none", text).unwrap();
        assert_eq!((conf.constrain_cores, conf.swappiness), (false, Some(100)));
        let expected = [
            "/etc/cgroup.conf:1: CgroupAutomount is retired and ignored",
            "/etc/cgroup.conf:2: unknown key Novelty",
            "/etc/cgroup.conf:3: ConstrainCores=yes: has no effect without TaskPlugin=task/cgroup",
            "/etc/cgroup.conf:4: MemorySwappiness=300: is above 100; using 100",
        ];
        assert_eq!(warnings, expected);
    }

    #[test]
    fn a_bad_value_or_a_misspelt_limit_is_an_error() {
        for line in [
            "ConstrainCores=maybe",
            "ConstrainRAM=yes",
            "AllowedRAMSpace=nan",
            "MaxSwapPercent=-1",
            "MinRAMSpace=30M",
            "CgroupPlugin=cgroup/v3",
            "CgroupMountpoint=cgroup",
            "CgroupSlice=../x.slice",
            "EnableExtraControllers=disk",
        ] {
            let error = parse("task/cgroup", &format!("\n{line}")).unwrap_err();
            assert!(error.starts_with("/etc/cgroup.conf:2: "), "{error}");
        }
    }
}

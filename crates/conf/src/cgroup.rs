//! cgroup.conf.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::Config;
use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::reader::{Reader, Sink, is_absent};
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
        let (mut keys, mut warnings) = (Keys::default(), Vec::new());
        if !is_absent(&path) {
            Reader::new(&path, &config.settings, &mut warnings).read(&mut keys)?;
        }
        File { config, settings: keys.0, warnings }.finish()
    }

    /// Like `load`, as if the file held `text`.
    pub fn parse(text: &str, config: &Config) -> Result<(Self, Vec<Warning>), Error> {
        let path = config.path.with_file_name("cgroup.conf");
        let (mut keys, mut warnings) = (Keys::default(), Vec::new());
        Reader::new(&path, &config.settings, &mut warnings)
            .read_bytes(text.as_bytes(), &mut keys)?;
        File { config, settings: keys.0, warnings }.finish()
    }
}

#[derive(Default)]
struct Keys(BTreeMap<&'static str, Setting>);

impl Sink for Keys {
    fn line(
        &mut self,
        mut rest: &str,
        at: &Location,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        while let Some((written, value)) = next_pair(&mut rest, at)? {
            let find =
                |keys: &'static str| keys.split(' ').find(|k| k.eq_ignore_ascii_case(written));
            if let Some(key) = find(KEYS) {
                self.0.insert(key, Setting::new(key, value, at)?);
            } else if let Some(key) = find(RETIRED) {
                warnings.push(at.warning(format!("{key} is retired and ignored")));
            } else if written.to_ascii_lowercase().starts_with("constrain") {
                // Most likely a misspelt limit, which must not be dropped.
                return Err(at.error(format!("unknown limit {}", excerpt(written))));
            } else {
                warnings.push(at.warning(format!("unknown key {}", excerpt(written))));
            }
        }
        Ok(())
    }
}

struct File<'a> {
    config: &'a Config,
    settings: BTreeMap<&'static str, Setting>,
    warnings: Vec<Warning>,
}

impl File<'_> {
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
            extra_controllers: self.extra_controllers(),
            signal_children: self.flag("SignalChildrenProcesses")?,
            constrain_cores: self.constraint("ConstrainCores")?,
            constrain_devices: self.constraint("ConstrainDevices")?,
            constrain_ram: self.constraint("ConstrainRAMSpace")?,
            constrain_swap: self.constraint("ConstrainSwapSpace")?,
            allowed_ram_percent: self.percent("AllowedRAMSpace", 100.0, f32::INFINITY)?,
            allowed_swap_percent: self.percent("AllowedSwapSpace", 0.0, 0.0)?,
            max_ram_percent: self.percent("MaxRAMPercent", 100.0, f32::INFINITY)?,
            max_swap_percent: self.percent("MaxSwapPercent", 100.0, 0.0)?,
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

    /// Slurm takes a negative number, and its unsigned sums then come near to `if_negative`.
    fn percent(&mut self, key: &str, default: f32, if_negative: f32) -> Result<f32, Error> {
        let Some(setting) = self.settings.get(key) else { return Ok(default) };
        let number = match setting.value.trim_start().parse::<f32>() {
            Ok(number) => Some(number).filter(|number| !number.is_nan()),
            Err(_) if setting.has_word("UNLIMITED") || setting.has_word("INFINITE") => {
                Some(f32::INFINITY)
            }
            Err(_) => setting.number::<u16>().ok().map(f32::from),
        };
        let number =
            number.ok_or_else(|| setting.error("expected a percentage, such as 100 or 97.5"))?;
        if number < 0.0 {
            self.warnings.push(setting.warning(format!("is negative; using {if_negative}")));
            return Ok(if_negative);
        }
        Ok(number)
    }

    fn extra_controllers(&mut self) -> Vec<&'static str> {
        let Some(setting) = self.settings.get("EnableExtraControllers") else { return Vec::new() };
        let is_known = |word: &str| word == "all" || EXTRA_CONTROLLERS.contains(&word);
        let words = setting.words().flat_map(str::split_whitespace);
        for word in words.filter(|word| !is_known(&word.to_ascii_lowercase())) {
            let known = EXTRA_CONTROLLERS.join(", ");
            self.warnings
                .push(setting.warning(format!("`{}` is not one of {known}", excerpt(word))));
        }
        EXTRA_CONTROLLERS
            .into_iter()
            .filter(|name| setting.has(name) || setting.has("all"))
            .collect()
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
        "v1" | "cgroup_v1" => Ok(CgroupPlugin::V1),
        "v2" | "cgroup_v2" => Ok(CgroupPlugin::V2),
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
        assert_eq!((conf.extra_controllers, warnings), (vec!["io", "pids"], vec![]));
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
    fn odd_values_that_slurm_takes() {
        let text = "AllowedRAMSpace=0x78\nAllowedSwapSpace=-1\nMaxRAMPercent=Unlimited\n\
            MaxSwapPercent=\" 5e1\"\nMinRAMSpace=\"\"\nEnableExtraControllers=\"disk pids;io\"\n\
            CgroupPlugin=cgroup_v1";
        let (conf, warnings) = parse("task/cgroup", text).unwrap();
        assert_eq!([conf.allowed_ram_percent, conf.allowed_swap_percent], [120.0, 0.0]);
        assert_eq!([conf.max_ram_percent, conf.max_swap_percent], [f32::INFINITY, 50.0]);
        assert_eq!((conf.min_ram_mib, conf.plugin), (0, CgroupPlugin::V1));
        assert_eq!(conf.extra_controllers, ["io", "pids"]);
        assert!(warnings[0].contains("`disk` is not one of"), "{warnings:?}");
    }

    #[test]
    fn a_bad_value_or_a_misspelt_limit_is_an_error() {
        for line in [
            "ConstrainCores=maybe",
            "ConstrainRAM=yes",
            "AllowedRAMSpace=nan",
            "MinRAMSpace=30M",
            "CgroupPlugin=cgroup/v3",
            "CgroupMountpoint=cgroup",
            "CgroupSlice=../x.slice",
        ] {
            let error = parse("task/cgroup", &format!("\n{line}")).unwrap_err();
            assert!(error.starts_with("/etc/cgroup.conf:2: "), "{error}");
        }
    }
}

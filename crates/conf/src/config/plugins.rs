//! Keys that choose one of Slurm's plugins. The part before the slash may be left out.

use crate::diagnostic::{Error, Warning, excerpt};
use crate::settings::Settings;
use crate::syntax::Setting;

/// Slurm also finds a plugin by the name of its file, such as `proctrack_pgid`.
fn short_name(plugin: &str) -> &str {
    const KINDS: &str = "acct_gather_energy acct_gather_filesystem acct_gather_interconnect \
        acct_gather_profile job_container jobacct_gather mpi namespace node_features proctrack \
        select switch task";
    let in_file = || KINDS.split(' ').find_map(|kind| plugin.strip_prefix(kind)?.strip_prefix('_'));
    plugin.split_once('/').map(|(_, name)| name).or_else(in_file).unwrap_or(plugin)
}

fn choose<T: Copy>(setting: Option<&Setting>, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
    setting.map(|setting| setting.choose(short_name(&setting.value), choices)).transpose()
}

/// The short names listed under `key`, in lower case and without `none`.
fn names(settings: &Settings, key: &str) -> Vec<String> {
    let words = settings.all(key).flat_map(Setting::words);
    words.map(|word| short_name(word).to_ascii_lowercase()).filter(|name| name != "none").collect()
}

/// Who vouches for messages (`AuthType`) or for job credentials (`CredType`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthType {
    Munge,
    Slurm,
    None,
}

impl AuthType {
    pub(super) fn read(setting: Option<&Setting>) -> Result<Self, Error> {
        let choices = [("munge", Self::Munge), ("slurm", Self::Slurm), ("none", Self::None)];
        Ok(choose(setting, &choices)?.unwrap_or(Self::Munge))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashPlugin {
    K12,
    Sha3,
}

impl HashPlugin {
    pub(super) fn read(settings: &Settings) -> Result<Self, Error> {
        let Some(setting) = settings.get("HashPlugin") else { return Ok(Self::K12) };
        // In a list, the first is the one to send with.
        let first = setting.words().next().unwrap_or_default();
        setting.choose(short_name(first), &[("k12", Self::K12), ("sha3", Self::Sha3)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProctrackType {
    /// Slurm's default.
    Cgroup,
    Linuxproc,
    Pgid,
}

impl ProctrackType {
    pub(super) fn read(settings: &Settings) -> Result<Self, Error> {
        let choices =
            [("cgroup", Self::Cgroup), ("linuxproc", Self::Linuxproc), ("pgid", Self::Pgid)];
        Ok(choose(settings.get("ProctrackType"), &choices)?.unwrap_or(Self::Cgroup))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskPlugins {
    pub affinity: bool,
    pub cgroup: bool,
    /// The short names of any further ones.
    pub others: Vec<String>,
}

impl TaskPlugins {
    pub(super) fn read(settings: &Settings, warnings: &mut Vec<Warning>) -> Self {
        let mut plugins = Self::default();
        for name in names(settings, "TaskPlugin") {
            match name.as_str() {
                "affinity" => plugins.affinity = true,
                "cgroup" => plugins.cgroup = true,
                _ => plugins.others.push(name),
            }
        }
        let with_none = settings.get("TaskPlugin").filter(|setting| setting.has("none"));
        if let Some(setting) = with_none.filter(|_| plugins != Self::default()) {
            let doubt = "the others apply here, but from Slurm 23.11 none turns them off in stock";
            warnings.push(setting.warning(doubt));
        }
        plugins
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BindUnit {
    None,
    Sockets,
    Cores,
    Threads,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskPluginParam {
    pub bind: Option<BindUnit>,
    pub autobind: Option<BindUnit>,
    pub verbose: bool,
    pub oom_kill_step: bool,
    pub slurmd_off_spec: bool,
    pub slurmd_spec_override: bool,
}

impl TaskPluginParam {
    pub(super) fn read(settings: &Settings, warnings: &mut Vec<Warning>) -> Result<Self, Error> {
        const UNITS: [(&str, BindUnit); 4] = [
            ("none", BindUnit::None),
            ("sockets", BindUnit::Sockets),
            ("cores", BindUnit::Cores),
            ("threads", BindUnit::Threads),
        ];
        let mut param = Self::default();
        let Some(setting) = settings.get("TaskPluginParam") else { return Ok(param) };
        for word in setting.words() {
            match word.to_ascii_lowercase().as_str() {
                "verbose" => param.verbose = true,
                "oomkillstep" => param.oom_kill_step = true,
                "slurmdoffspec" => param.slurmd_off_spec = true,
                "slurmdspecoverride" => param.slurmd_spec_override = true,
                "boards" | "cpusets" | "sched" => {
                    warnings.push(setting.warning(format!("{word} is retired and ignored")));
                }
                other => {
                    let (slot, unit) = match other.strip_prefix("autobind=") {
                        Some(unit) => (&mut param.autobind, unit),
                        None => (&mut param.bind, other),
                    };
                    if slot.replace(setting.choose(unit, &UNITS)?).is_some() {
                        return Err(setting.error("names more than one unit to bind to"));
                    }
                }
            }
        }
        Ok(param)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectType {
    Linear,
    /// Gone from 23.11.
    ConsRes,
    ConsTres,
}

impl SelectType {
    pub(super) fn read(settings: &Settings) -> Result<Option<Self>, Error> {
        let choices =
            [("linear", Self::Linear), ("cons_res", Self::ConsRes), ("cons_tres", Self::ConsTres)];
        choose(settings.get("SelectType"), &choices)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectUnit {
    Cpu,
    Core,
    Socket,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SelectParameters {
    pub unit: Option<SelectUnit>,
    /// Whether memory is allocated too.
    pub memory: bool,
    pub one_task_per_core: bool,
    pub core_default_dist_block: bool,
    pub pack_nodes: bool,
}

impl SelectParameters {
    pub(super) fn read(
        settings: &Settings,
        warnings: &mut Vec<Warning>,
    ) -> Result<Option<Self>, Error> {
        const FOR_THE_CONTROLLER: &str = "cr_lln cr_no_dist_topo_block \
            enforce_binding_gres ll_shared_gres multiple_sharing_gres_pj one_task_per_sharing_gres";
        let Some(setting) = settings.get("SelectTypeParameters") else { return Ok(None) };
        let mut parameters = Self::default();
        let mut resources = Vec::new();
        for word in setting.words().map(str::to_ascii_lowercase) {
            let memory = word.ends_with("_memory");
            match word.as_str() {
                "cr_cpu" | "cr_cpu_memory" => resources.push((Some(SelectUnit::Cpu), memory)),
                "cr_core" | "cr_core_memory" => resources.push((Some(SelectUnit::Core), memory)),
                "cr_socket" | "cr_socket_memory" => {
                    resources.push((Some(SelectUnit::Socket), memory));
                }
                "cr_memory" => resources.push((None, memory)),
                "cr_one_task_per_core" => parameters.one_task_per_core = true,
                "cr_core_default_dist_block" => parameters.core_default_dist_block = true,
                "cr_pack_nodes" => parameters.pack_nodes = true,
                _ if FOR_THE_CONTROLLER.split(' ').any(|known| known == word) => {}
                // A newer controller may well know it.
                _ => warnings.push(setting.warning(format!("ignoring `{}`", excerpt(&word)))),
            }
        }
        match resources[..] {
            [] => {}
            [only] => (parameters.unit, parameters.memory) = only,
            _ => return Err(setting.error("names more than one unit to allocate")),
        }
        Ok(Some(parameters))
    }
}

/// The other plugins, by short name in lower case (`pmix`, `linux`). `none` counts as not set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plugins {
    pub job_acct_gather: Option<String>,
    pub acct_gather_energy: Vec<String>,
    pub acct_gather_filesystem: Vec<String>,
    pub acct_gather_interconnect: Vec<String>,
    pub acct_gather_profile: Vec<String>,
    pub mpi_default: Option<String>,
    /// `NamespaceType`, or the older `JobContainerType`.
    pub namespace: Option<String>,
    pub node_features: Vec<String>,
    /// `PrEpPlugins` other than `script`.
    pub prep: Vec<String>,
    pub switch: Option<String>,
    pub tls: Option<String>,
}

impl Plugins {
    pub(super) fn read(settings: &Settings) -> Self {
        // Slurm looks for it anywhere in the value.
        let all = |key| if settings.has(key, "none") { Vec::new() } else { names(settings, key) };
        let one = |key| all(key).into_iter().next();
        let newer_or = |new, old| if settings.get(new).is_some() { new } else { old };
        Self {
            job_acct_gather: one("JobAcctGatherType"),
            acct_gather_energy: all("AcctGatherEnergyType"),
            acct_gather_filesystem: all("AcctGatherFilesystemType"),
            acct_gather_interconnect: all(newer_or(
                "AcctGatherInterconnectType",
                "AcctGatherInfinibandType",
            )),
            acct_gather_profile: all("AcctGatherProfileType"),
            mpi_default: one("MpiDefault").filter(|name| !name.contains("openmpi")),
            namespace: one(newer_or("NamespaceType", "JobContainerType")),
            node_features: names(settings, "NodeFeaturesPlugins"),
            prep: names(settings, "PrEpPlugins")
                .into_iter()
                .filter(|name| name != "script")
                .collect(),
            switch: one("SwitchType"),
            tls: one("TLSType"),
        }
    }
}

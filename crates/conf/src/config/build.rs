//! Fills a `Config` from the collected lines. Slurm's defaults for plain values are here.

use std::path::Path;
use std::time::Duration;

use super::*;
use crate::reader::Sink;
use crate::syntax::Setting;
use crate::{gres, plugstack};

pub(super) fn build(path: &Path, hash: u32, lines: Collector) -> Result<Loaded, Error> {
    let whole = Location::whole(path);
    let cluster_name = lines.cluster_name().ok_or_else(|| whole.error("ClusterName is not set"))?;
    let Collector { settings, nodes, power_actions, mut warnings } = lines;
    let s = &settings;
    let seconds = |key, default| Ok(s.seconds(key)?.unwrap_or(Duration::from_secs(default)));
    let text = |key, default: &str| s.text(key).unwrap_or_else(|| default.to_owned());

    let slurmd_port = slurmd_port(s)?;
    let slurmd_parameters = SlurmdParameters::read(s, &mut warnings)?;
    let plugin_folders = plugstack::folders(s.text("PluginDir"));
    let plug_stack_config = path.with_file_name("").join(text("PlugStackConfig", "plugstack.conf"));
    let gres_types: Vec<_> = s.all("GresTypes").flat_map(Setting::words).map(Into::into).collect();
    let gres_lines = if gres_types.is_empty() {
        Vec::new()
    } else {
        gres::read(&path.with_file_name("gres.conf"), &cluster_name)?
    };

    let networks = Networks::read(s, path, &cluster_name, &mut warnings)?;

    let config = Config {
        path: path.to_owned(),
        hash,
        cluster_name,
        controllers: Controllers::read(s, &whole, &mut warnings)?,
        nodes: nodes.into_table(slurmd_port, slurmd_parameters.clone())?,
        slurm_user: text("SlurmUser", "root"),
        slurmd_user: text("SlurmdUser", "root"),
        slurmd_port,

        spool_dir: PathPattern(text("SlurmdSpoolDir", "/var/spool/slurmd")),
        pid_file: PathPattern(text("SlurmdPidFile", "/var/run/slurmd.pid")),
        log_file: s.text("SlurmdLogFile").map(PathPattern),
        slurmd_debug: LogLevel::read(s, "SlurmdDebug")?.unwrap_or(LogLevel::Info),
        slurmd_syslog_debug: LogLevel::read(s, "SlurmdSyslogDebug")?,
        log_time_format: LogTimeFormat::read(s, &mut warnings),
        debug_flags: DebugFlags::read(s),

        auth_type: AuthType::read(s.get("AuthType"))?,
        cred_type: AuthType::read(s.get("CredType").or(s.get("CryptoType")))?,
        auth_info: AuthInfo::read(s, &mut warnings)?,
        hash_plugin: HashPlugin::read(s)?,
        communication: CommunicationParameters::read(s)?,
        slurmd_parameters,
        slurmctld_parameters: SlurmctldParameters::read(s),

        message_timeout: seconds("MessageTimeout", 10)?,
        tcp_timeout: seconds("TCPTimeout", 2)?,
        tree_width: tree_width(s, &mut warnings)?,
        kill_wait: seconds("KillWait", 30)?,
        suspend_grace: suspend_grace(s)?,
        spec_cores_first: s.has("SchedulerParameters", "spec_cores_first"),
        no_hold_on_prolog_fail: s.has("SchedulerParameters", "nohold_on_prolog_fail"),
        requeue_setup_env_fail: s.has("SchedulerParameters", "requeue_setup_env_fail"),
        epilog_msg_time: Duration::from_micros(
            s.number::<u32>("EpilogMsgTime")?.unwrap_or(2000).into(),
        ),
        unkillable_step_timeout: s.seconds("UnkillableStepTimeout")?,
        unkillable_step_program: s.path("UnkillableStepProgram"),

        prolog: Scripts::read(s, "Prolog", "PrologTimeout")?,
        epilog: Scripts::read(s, "Epilog", "EpilogTimeout")?,
        prolog_flags: PrologFlags::read(s)?,
        task_prolog: s.path("TaskProlog"),
        task_epilog: s.path("TaskEpilog"),
        health_check: HealthCheck::read(s, &mut warnings)?,
        power_actions,
        reboot_program: s.text("RebootProgram"),

        proctrack_type: ProctrackType::read(s)?,
        task_plugins: TaskPlugins::read(s),
        task_plugin_param: TaskPluginParam::read(s, &mut warnings)?,
        job_acct_gather_params: JobAcctGatherParams::read(s),
        select_type: SelectType::read(s)?,
        select_parameters: SelectParameters::read(s, &mut warnings)?,
        networks,
        plugins: Plugins::read(s),
        gres_types,
        spank_lines: plugstack::read(&plug_stack_config, &plugin_folders, &mut warnings)?.lines,
        plugin_folders,
        plug_stack_config,

        vsize_factor: s.number("VSizeFactor")?.unwrap_or(0),
        propagate_limits: Rlimit::read_propagated(s)?,
        propagate_priority: PropagatePriority::read(s)?,
        launch_parameters: LaunchParameters::read(s),
        governors: crate::Governors::read(s, &mut warnings),
        job_file_append: s.number::<u16>("JobFileAppend")?.is_some_and(|value| value != 0),
        home_xauthority: s.has("X11Parameters", "home_xauthority"),
        srun_ports: settings.get("SrunPortRange").map(controllers::ports).transpose()?,
        tmp_fs: PathPattern(text("TmpFS", "/tmp")),
        use_pam: s.get("UsePAM").map_or(Ok(false), Setting::boolean)?,

        gres_lines,
        settings,
    };
    Ok(Loaded { config, warnings })
}

fn slurmd_port(settings: &Settings) -> Result<u16, Error> {
    let Some(setting) = settings.get("SlurmdPort") else { return Ok(6818) };
    setting.port(&setting.number::<u16>()?.to_string())
}

fn suspend_grace(settings: &Settings) -> Result<Duration, Error> {
    let parameters = settings.get("PreemptParameters");
    let seconds = parameters.map(|set| set.option_number("suspend_grace_time")).transpose()?;
    Ok(Duration::from_secs(seconds.flatten().unwrap_or(2).into()))
}

fn tree_width(settings: &Settings, warnings: &mut Vec<Warning>) -> Result<Option<u16>, Error> {
    let Some(setting) = settings.get("TreeWidth") else { return Ok(None) };
    let width = setting.number()?;
    if width == 0 {
        warnings.push(setting.warning("using the default"));
    }
    Ok((width != 0).then_some(width))
}

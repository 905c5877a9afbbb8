//! The one table of what users can see change between releases.

use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slurmd_conf::{Config, Network, SelectType};
use slurmd_wire::{Version, job_state};

macro_rules! traits {
    ($($(#[$doc:meta])* $visibility:vis $name:ident: $($from:ident)? $(..= $to:ident)?;)+) => {
        /// How stock behaves in one release.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Release {
            pub version: Version,
            $($(#[$doc])* $visibility $name: bool,)+
        }

        impl Release {
            pub fn new(version: Version) -> Self {
                Self { version, $($name: within(version, traits!(@range $($from)? $(..= $to)?)),)+ }
            }
        }
    };
    (@range $from:ident) => { Version::$from.. };
    (@range $($from:ident)? ..= $to:ident) => { $(Version::$from)?..=Version::$to };
}

fn within(version: Version, range: impl RangeBounds<Version>) -> bool {
    range.contains(&version)
}

// A lone version means that release and all later ones.
traits! {
    /// Tasks get `SLURM_WORKING_CLUSTER`.
    pub(crate) working_cluster_variable: ..=V23_02;
    /// Batch scripts and prologs get `SLURM_NODE_ALIASES`.
    pub(crate) node_aliases_variable: ..=V23_02;
    /// Tasks get `SLURM_OOM_KILL_STEP`.
    pub(crate) oom_kill_variable: V24_11;
    /// Tasks get `SLURM_JOB_SLUID`.
    pub(crate) task_sluid_variable: V26_05;
    /// Batch and interactive steps get their negative numbers in `SLURM_STEP_ID`.
    pub(crate) numbers_special_steps: V26_05;
    /// `SLURM_CPU_BIND_LIST` is filled even for a kind of binding that takes no list.
    pub(crate) lists_any_cpu_binding: ..=V24_05;
    /// A PMI-2 abort gives tasks SIGTERM and `KillWait` before SIGKILL.
    pub aborts_gently: V26_05;
    /// The controller hears of a step's end before srun hears of a node's last tasks.
    pub reports_step_before_last_exits: V26_05;
    /// There is `--mem-bind=sort`.
    pub(crate) sorts_memory: ..=V25_05;

    /// A batch job's `SLURM_NTASKS` replaces the submitter's, and may come from `--ntasks-per-node`.
    pub(crate) derives_task_count: V23_02;
    /// The node works out a batch job's `SLURM_TASKS_PER_NODE`; later the controller does.
    pub(crate) lays_out_batch_tasks: ..=V25_11;
    /// The node corrects the CPU count in a batch job's `SLURM_TRES_PER_TASK`.
    pub(crate) corrects_tres_per_task: V24_11..=V24_11;

    /// Prologs and epilogs get `SLURM_JOB_NODELIST`, `_OVERSUBSCRIBE` and `_CORE_SPEC_*`.
    pub(crate) script_allocation_variables: V23_02;
    /// Prologs and epilogs get `SLURM_JOB_SLUID` and `_SELINUX_CONTEXT`.
    pub(crate) script_identity_variables: V25_11;
    /// Prologs and epilogs get `SLURM_JOB_EXCLUSIVE`, which takes over part of `_OVERSUBSCRIBE`.
    pub(crate) script_exclusive_variable: V26_05;

    /// The kernel may kill a slurmstepd for memory, as a last resort.
    stepd_is_killable: V25_11;
    /// `Kill task failed` goes on with the job and the step.
    pub(crate) unkillable_reason_names_job: V25_05;
    /// `UnkillableStepProgram` gets `SLURM_JOB_SLUID`.
    pub(crate) unkillable_program_sluid: V26_05;

    /// Missing folders above an output file are made.
    pub(crate) creates_output_folders: V23_02;
    /// File names know `%b`.
    pub(crate) array_digit_in_file_names: V24_11;
    /// Batch jobs and steps share one syntax of file names, with `%r` and `%S`. `%N` is the node's name
    /// in place of its host's.
    pub(crate) uniform_file_names: V25_11;

    /// Lines in a job's standard error start with the time, not with `slurmstepd`.
    pub(crate) timestamps_errors: V25_05;
    /// The notice of a plain cancel names the signal.
    pub(crate) names_kill_signal: V25_05;
    /// A task epilog that its user cannot read and execute is refused, with the status -1.
    pub checks_task_epilog_first: ..=V22_05;
    /// A failed task epilog's status is the wait status, not the exit code.
    pub(crate) shows_task_epilog_wait_status: ..=V22_05;
    /// The complaint about a relative task prolog has an article: "not a fully qualified pathname".
    pub(crate) says_a_pathname: V24_11;

    /// `--slurmd-debug` is open to every user, and counts its levels from that of errors up to debug3.
    pub shows_log_to_anyone: ..=V22_05;
    /// `CpuFreqDef` also governs a range of rates that names no governor.
    pub(crate) defaults_governor_of_range: V23_11;

    /// Every `Prolog` and `Epilog` line counts, not only the last.
    pub runs_every_script_line: V24_05;
    /// A relative `TaskProlog` or `TaskEpilog` lies beside slurm.conf, where the controller may put it.
    finds_task_hooks_beside_config: V25_11;
    /// The node, not the controller, decides whether a job that failed to launch is held.
    holds_failed_launches: ..=V22_05;
    /// A job whose login environment cannot be read is always held, and its node is not drained.
    pub(crate) holds_failed_logins: V25_05;
    /// `RebootProgram` gets the new features as an argument.
    pub reboot_names_features: V23_02;
    /// It keeps its own arguments then too.
    pub reboot_keeps_arguments: V26_05;
    /// `ConstrainRAMSpace` and `ConstrainSwapSpace` apply only where memory is allocated.
    limits_only_allocated_memory: V23_02;
    /// `SelectType` defaults to cons_tres, not linear.
    selects_cores_by_default: V23_11;
    /// `UnkillableStepTimeout` defaults to five times `MessageTimeout` where that is above a minute.
    scales_unkillable_timeout: V24_05;
    /// `TreeWidth` defaults to 16, not 50.
    narrow_tree: V23_11;
    /// topology.yaml takes the place of topology.conf.
    reads_topology_yaml: V25_05;
    /// The controller takes a dynamic node's `Port`.
    pub dynamic_nodes_have_ports: V23_11;
    /// The controller knows a `slurmd -F` by its host's name, not by the node name that it gives.
    pub maps_future_nodes_by_host: V24_05;
    /// The controller tells the addresses of nodes in a signed table.
    pub signs_node_addresses: V23_11;
    /// A dynamic node has the figures of its line, whatever the hardware.
    pub(crate) trusts_dynamic_line: V23_02;
    /// Efficiency cores count only with `allow_ecores`.
    pub(crate) hides_efficiency_cores: V23_02;
    /// A `NodeName` line that gives only the right `CPUs` counts as matching the hardware.
    pub(crate) keeps_flat_geometry: V23_11;
    /// The hardware's division of cores into sockets wins over the configured one.
    pub(crate) follows_socket_boundaries: ..=V25_05;

    /// Binding goes by the hardware's sockets, cores and threads, not by the registered ones.
    pub(crate) binds_by_hardware: V23_11;
    /// There is `--cpu-bind=rank`.
    pub(crate) binds_by_rank: ..=V24_05;
    /// The interactive step is bound to its CPUs.
    pub(crate) binds_interactive_step: ..=V25_05;
    /// A batch script's mask honours `--thread-spec`, and wraps around where cores are missing.
    pub(crate) binds_batch_like_steps: V23_02;
    /// The verbose line of an unbound task shows the CPUs that it has, not `0x0`.
    pub(crate) shows_unbound_mask: V23_02;
    /// The controller learns the cores of `CoreSpecCount` from the node, as a list of threads.
    pub(crate) node_picks_spec_cores: ..=V22_05;
}

impl Release {
    pub fn select_type(self, config: &Config) -> SelectType {
        let default =
            if self.selects_cores_by_default { SelectType::ConsTres } else { SelectType::Linear };
        config.select_type.unwrap_or(default)
    }

    /// Whether cgroup.conf's memory limits are meant for jobs.
    pub fn limits_memory(self, config: &Config) -> bool {
        let by_default = self.select_type(config) != SelectType::Linear;
        !self.limits_only_allocated_memory
            || config.select_parameters.map_or(by_default, |parameters| parameters.memory)
    }

    /// The file that `TaskProlog` or `TaskEpilog` names.
    pub fn task_hook(self, config: &Config, written: &Path) -> PathBuf {
        if self.finds_task_hooks_beside_config {
            config.path.with_file_name("").join(written)
        } else {
            written.into()
        }
    }

    /// For the request to requeue a job that could not be launched.
    pub fn requeue_flags(self, config: &Config) -> u32 {
        match (self.holds_failed_launches, config.no_hold_on_prolog_fail) {
            (false, _) => job_state::LAUNCH_FAILED,
            (true, false) => job_state::LAUNCH_FAILED | job_state::REQUEUE_HOLD,
            (true, true) => job_state::PENDING,
        }
    }

    pub fn network(self, config: &Config) -> &Network {
        config.networks.in_force(self.reads_topology_yaml)
    }

    pub fn tree_width(self, config: &Config) -> u16 {
        config.tree_width.unwrap_or(if self.narrow_tree { 16 } else { 50 })
    }

    /// `asked` is `SLURMSTEPD_OOM_ADJ`.
    pub fn stepd_oom_score(self, asked: Option<&str>) -> i32 {
        let asked = asked.and_then(|text| text.parse().ok());
        let default = if self.stepd_is_killable { -999 } else { -1000 };
        asked.filter(|score| (-1000..=1000).contains(score)).unwrap_or(default)
    }

    pub fn unkillable_step_timeout(self, config: &Config) -> Duration {
        let factor = if self.scales_unkillable_timeout { 5 } else { 0 };
        let default = config.message_timeout.saturating_mul(factor).max(Duration::from_secs(60));
        config.unkillable_step_timeout.unwrap_or(default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, release};

    #[test]
    fn a_slurmstepd_can_be_killed_for_memory_from_25_11() {
        assert_eq!(release("25.05").stepd_oom_score(None), -1000);
        assert_eq!(release("25.11").stepd_oom_score(Some("-1001")), -999);
        assert_eq!(release("25.11").stepd_oom_score(Some("-17")), -17);
    }

    #[test]
    fn defaults_follow_the_release() {
        let config = config("MessageTimeout=30");
        let defaults = |name| {
            let release = release(name);
            let timeout = release.unkillable_step_timeout(&config).as_secs();
            (release.select_type(&config), release.tree_width(&config), timeout)
        };
        assert_eq!(defaults("22.05"), (SelectType::Linear, 50, 60));
        assert_eq!(defaults("26.05"), (SelectType::ConsTres, 16, 150));
    }

    #[test]
    fn a_bare_task_hook_lies_beside_slurm_conf_from_25_11() {
        let found = |name, written: &str| release(name).task_hook(&config(""), written.as_ref());
        assert_eq!(found("25.05", "hook"), Path::new("hook"));
        assert_eq!(found("25.11", "hook"), Path::new("/etc/slurm/hook"));
        assert_eq!(found("25.11", "/opt/hook"), Path::new("/opt/hook"));
    }

    #[test]
    fn memory_is_limited_only_where_it_is_allocated() {
        for (name, settings, limited) in [
            ("22.05", "SelectTypeParameters=CR_Core", true),
            ("23.02", "SelectTypeParameters=CR_Core", false),
            ("26.05", "SelectTypeParameters=CR_CPU_Memory", true),
            ("26.05", "", true),
            ("26.05", "SelectType=select/linear", false),
            ("26.05", "SelectType=select/linear\nSelectTypeParameters=CR_Memory", true),
        ] {
            assert_eq!(
                release(name).limits_memory(&config(settings)),
                limited,
                "{name} {settings}"
            );
        }
    }
}

//! What a job asked for.

use crate::codec::{Codec, Layout, fields, layout};
use crate::{
    CpuBindFlags, CpuFrequency, MemoryBindFlags, OpenMode, Result, Text, Version, X11Flags,
};

/// Numbers that the job left unset are 0, `NO_VAL` or `INFINITE` of their width.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobDetails {
    pub submit_time: i64,
    pub min_cpus: u32,
    pub max_cpus: u32,
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub task_count: u32,
    pub cpus_per_task: u16,
    pub min_cpus_per_node: u32,
    pub tasks_per_node: u16,
    /// From 24.11.
    pub tasks_per_tres: u16,
    pub task_distribution: u32,
    pub multi_core: Option<MultiCore>,
    pub segment_size: u16,
    /// In MiB for each node, or for each CPU with [`MEM_PER_CPU`](crate::MEM_PER_CPU).
    pub memory: u64,
    /// `--mem-update`: minutes, and per cent above the use; from 26.05.
    pub memory_update_delay: u16,
    pub memory_update_margin: u16,
    /// What `memory` was before it was lowered; from 26.05.
    pub memory_before_update: u64,
    /// From 24.11.
    pub oom_kill_step: Option<u16>,
    pub core_spec: Option<u16>,
    /// 1 for `--oversubscribe`, 0 for `--exclusive`, and 0xfe for neither.
    pub share: u8,
    /// Slurm's `WHOLE_NODE_*` bits.
    pub whole_node: u8,
    pub overcommit: bool,
    /// The number of prologs that the controller waits for.
    pub prolog_running: u8,
    pub cpu_bind: Option<Text>,
    pub cpu_bind_flags: CpuBindFlags,
    pub memory_bind: Option<Text>,
    pub memory_bind_flags: MemoryBindFlags,
    pub cpu_frequency: CpuFrequency,
    pub accounting_frequency: Option<Text>,
    pub required_nodes: Option<Text>,
    pub excluded_nodes: Option<Text>,
    pub features: Option<Text>,
    pub preferred_features: Option<Text>,
    /// Which of the two the nodes were chosen by; see [`constraints`](Self::constraints).
    pub features_used: u8,
    pub reserved_port_count: Option<u16>,
    pub work_dir: Option<Text>,
    pub stdin: Option<Text>,
    pub stdout: Option<Text>,
    pub stderr: Option<Text>,
    pub open_mode: OpenMode,
    pub submit_line: Option<Text>,
    /// Variables that the controller's plugins add to the job's.
    pub added_env: Vec<Text>,
    /// From 24.11.
    pub x11: X11Flags,
}

impl JobDetails {
    /// The constraints as a credential names them.
    pub fn constraints(&self) -> Option<&Text> {
        match self.features_used {
            1 => self.features.as_ref(),
            2 => self.preferred_features.as_ref(),
            _ => None,
        }
    }
}

impl Layout for JobDetails {
    /// 26.05 sends five values twice: as they are, and then as they were submitted.
    fn layout(&mut self, c: &mut Codec) -> Result<()> {
        if c.version >= Version::V24_11 {
            fields!(c, self; "88s");
            fields!(c, self.cpu_frequency; governor, max, min);
            fields!(c, self;
                "sm4", tasks_per_node, tasks_per_tres, "2", segment_size since V25_05, submit_time,
                work_dir,
            );
        }
        fields!(c, self;
            min_cpus, "4" since V26_05, max_cpus, "4" since V26_05, min_nodes, max_nodes,
            task_count, accounting_frequency, "2", core_spec, cpus_per_task, "2" since V26_05,
            "4" until V24_05, tasks_per_node until V24_05, "2" until V24_05, task_distribution,
            share, whole_node, cpu_bind, cpu_bind_flags, memory_bind, memory_bind_flags,
            memory_update_delay since V26_05, memory_update_margin since V26_05, open_mode,
            overcommit, prolog_running, min_cpus_per_node, "4" since V26_05, memory,
            memory_before_update since V26_05, "8" since V26_05, oom_kill_step since V24_11, "4",
            cpu_frequency until V24_05, "88" until V24_05, submit_time until V24_05,
            required_nodes, "s" since V25_05, excluded_nodes, features, "s" until V24_05,
            preferred_features, features_used, "m" until V24_05,
        );
        c.named("dependencies", |c| c.pass(Vec::<Dependency>::new()))?;
        fields!(c, self;
            "s" until V24_05, "s", stderr, stdin, stdout, submit_line, work_dir until V24_05,
            multi_core => Codec::optional, "v", added_env, "?4mmmmms44", "ss", segment_size until V24_11,
            reserved_port_count, "s" since V24_11, x11 since V24_11, "ss2" since V24_11,
        );
        Ok(())
    }
}

#[derive(Default)]
struct Dependency;
layout!(Dependency: "422444", "4" since V25_11, "8");

/// Each is `NO_VAL16` or `INFINITE16` when unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MultiCore {
    pub boards_per_node: u16,
    pub sockets_per_board: u16,
    pub sockets_per_node: u16,
    pub cores_per_socket: u16,
    pub threads_per_core: u16,
    pub tasks_per_board: u16,
    pub tasks_per_socket: u16,
    pub tasks_per_core: u16,
    pub plane_size: u16,
}
layout!(MultiCore:
    boards_per_node, sockets_per_board, sockets_per_node, cores_per_socket, threads_per_core,
    tasks_per_board, tasks_per_socket, tasks_per_core, plane_size,
);

//! What placement needs to know of the cluster.

use serde::{Deserialize, Serialize};
use slurmd_wire::CpuBindFlags;

/// The resources that every cluster tracks, by id from 1.
const BUILT_IN_TRES: [&str; 8] =
    ["cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    /// Whether `SelectTypeParameters` has memory.
    pub counts_memory: bool,
    /// `CR_Pack_Nodes`.
    pub packs_nodes: bool,
    pub max_tasks_per_node: u16,
    /// `TaskPluginParam` as written.
    pub task_plugin_param: String,
    /// `max_submit_line_size` of `SchedulerParameters`.
    pub max_submit_line: u32,
    pub gres_types: Vec<String>,
    /// The controller's TRES by id, named as `gres/gpu:a100`. The built-in ones may be left out.
    pub tres: Vec<(u32, String)>,
}

/// Slurm's defaults under `select/cons_tres`.
impl Default for Site {
    fn default() -> Self {
        Self {
            counts_memory: true,
            packs_nodes: false,
            max_tasks_per_node: 512,
            task_plugin_param: String::new(),
            max_submit_line: 1 << 20,
            gres_types: Vec::new(),
            tres: Vec::new(),
        }
    }
}

impl Site {
    pub(super) fn tres_id(&self, name: &str) -> Option<u32> {
        let own = self.tres.iter().map(|(id, name)| (*id, name.as_str()));
        let mut all = (1..).zip(BUILT_IN_TRES).chain(own);
        all.find(|(_, known)| known.eq_ignore_ascii_case(name)).map(|(id, _)| id)
    }

    /// The part of `TaskPluginParam` that the reply to srun has room for.
    pub(super) fn cpu_binding(&self) -> CpuBindFlags {
        let words = self.task_plugin_param.split(',').map(str::to_ascii_lowercase);
        let flags = words.map(|word| match word.as_str() {
            "none" => CpuBindFlags::NONE,
            "sockets" => CpuBindFlags::TO_SOCKETS,
            "cores" => CpuBindFlags::TO_CORES,
            "threads" => CpuBindFlags::TO_THREADS,
            "verbose" => CpuBindFlags::VERBOSE,
            "autobind=threads" => CpuBindFlags::AUTO_TO_THREADS,
            _ => CpuBindFlags::empty(),
        });
        flags.collect()
    }
}

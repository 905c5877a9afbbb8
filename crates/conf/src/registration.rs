//! What the controller asks of a node that registers.

use std::path::PathBuf;

use crate::{Config, Node, NodeKind};

impl Config {
    /// Whose file system gives the node's `TmpDisk`. `TmpFS=""` names none.
    pub fn tmp_disk_path(&self, node: &Node) -> PathBuf {
        match self.settings.written("TmpFS") {
            Some(setting) if setting.value.is_empty() => PathBuf::new(),
            _ => self.tmp_fs.expand(&node.name, &node.hostname),
        }
    }

    /// The share of its `RealMemory` that a node must have, in percent.
    pub fn least_memory_percent(&self, node: &Node) -> f64 {
        let parameters = self.settings.get("SlurmctldParameters");
        let chosen = parameters.and_then(|set| set.option("node_reg_mem_percent")?.parse().ok());
        chosen.unwrap_or(if node.kind == NodeKind::Cloud { 90.0 } else { 100.0 })
    }
}

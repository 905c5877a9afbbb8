//! What the controller asks of a node that registers.

use crate::{Config, Node, NodeKind};

impl Config {
    /// The share of its `RealMemory` that a node must have, in percent.
    pub fn least_memory_percent(&self, node: &Node) -> f64 {
        let parameters = self.settings.get("SlurmctldParameters");
        let chosen = parameters.and_then(|set| set.option("node_reg_mem_percent")?.parse().ok());
        chosen.unwrap_or(if node.kind == NodeKind::Cloud { 90.0 } else { 100.0 })
    }
}

//! What slurmd's command line says of its own node.

use std::path::Path;

use super::{Node, NodeKind, NodeLines, NodeTable};
use crate::config::SlurmdParameters;
use crate::diagnostic::{Error, Location, Warning};
use crate::syntax::Setting;

impl NodeTable {
    /// The node of a line `NodeName=name keys` at the end of slurm.conf. It is not added to the table.
    pub fn dynamic(
        &self,
        name: &str,
        keys: &str,
        warnings: &mut Vec<Warning>,
    ) -> Result<Node, Error> {
        let setting = Setting::new("NodeName", name, &Location::whole(Path::new("--conf")))?;
        let mut lines = NodeLines::after(self.defaults.clone());
        lines.add(setting.clone(), keys, warnings)?;
        let table = lines.into_table(self.default_port, self.parameters.clone())?;
        let node =
            table.by_name(name).ok_or_else(|| setting.error("is not the name of one node"))?;
        Ok(Node { kind: NodeKind::Dynamic, ..node })
    }
}

impl Node {
    /// Takes `list` as if it stood at the start of the line's `Parameters`.
    pub fn add_parameters(&mut self, list: &str, warnings: &mut Vec<Warning>) -> Result<(), Error> {
        let at = Location::whole(Path::new("--parameters"));
        let added = SlurmdParameters::parse(&Setting::new("Parameters", list, &at)?, warnings)?;
        self.parameters = self.parameters.with(&added);
        self.own_parameters = Some(match &self.own_parameters {
            Some(own) => format!("{list},{own}"),
            None => list.to_owned(),
        });
        Ok(())
    }
}

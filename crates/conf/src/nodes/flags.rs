//! What slurmd's command line says of its own node.

use std::path::Path;

use super::{Node, NodeKind, NodeLines, NodeTable};
use crate::config::SlurmdParameters;
use crate::diagnostic::{Error, Location, Warning};
use crate::syntax::{Setting, next_pair};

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
        lines.add(setting.clone(), leading_pairs(keys, &setting.at, warnings), warnings)?;
        let table = lines.into_table(self.default_port, self.parameters.clone())?;
        let node =
            table.by_name(name).ok_or_else(|| setting.error("is not the name of one node"))?;
        Ok(Node { kind: NodeKind::Dynamic, ..node })
    }
}

/// Unlike in a file, Slurm stops without complaint at what is not `Key=Value`. Scripts rely on that
/// for a last key whose value may be empty.
fn leading_pairs<'a>(keys: &'a str, at: &Location, warnings: &mut Vec<Warning>) -> &'a str {
    let mut rest = keys;
    loop {
        match next_pair(&mut rest, at) {
            Ok(Some(_)) => {}
            Ok(None) => return keys,
            Err(error) => {
                warnings.push(at.warning(format!("{}; ignoring the rest", error.message)));
                return &keys[..keys.len() - rest.len()];
            }
        }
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

//! The name that the controller has given a `-F` node, which is kept on disk.

#![expect(clippy::disallowed_methods, reason = "the file is in the spool")]

use std::fs;
use std::path::{Path, PathBuf};

use slurmd_conf::{Config, Node};

use super::{completed_keys, given_name};
use crate::base::cli::Cli;
use crate::base::{Fatal, OrFatal, atomic};
use crate::config::hardware;

/// The spool under the name that the node comes with.
fn first_spool(cli: &Cli, config: &Config, directory: &Path) -> PathBuf {
    directory.join(config.spool_dir.expand(&given_name(cli), &hardware::short_hostname()))
}

/// Newer stock daemons stay in that one, and so their jobs are there.
pub(super) fn stock_spool(cli: &Cli, config: &Config, directory: &Path) -> Option<PathBuf> {
    Some(first_spool(cli, config, directory)).filter(|spool| spool.join("cred_state").exists())
}

fn name_file(cli: &Cli, config: &Config, directory: &Path) -> PathBuf {
    first_spool(cli, config, directory).join(format!("slurmd-rs.{}.future", given_name(cli)))
}

/// The node of slurm.conf that this machine was last told to be, or else a stand-in made of its hardware.
pub(super) fn node(cli: &Cli, config: &Config, directory: &Path) -> Result<Node, Fatal> {
    let given = given_name(cli);
    let remembered = fs::read_to_string(name_file(cli, config, directory)).unwrap_or_default();
    let known = config.nodes.by_name(remembered.trim());
    match known.or_else(|| config.nodes.iter().find(|it| it.name == given || it.hostname == given))
    {
        Some(node) => Ok(node),
        None => Ok(config.nodes.dynamic(&given, &completed_keys(cli, config)?, &mut Vec::new())?),
    }
}

pub fn remember(cli: &Cli, config: &Config, directory: &Path, name: &str) -> Result<(), Fatal> {
    if config.nodes.by_name(name).is_none() {
        let path = config.path.display();
        return Err(Fatal::new(format!(
            "the controller calls this node {name}, which {path} lacks"
        )));
    }
    let file = name_file(cli, config, directory);
    let draft = file.with_extension("draft");
    fs::create_dir_all(first_spool(cli, config, directory))
        .and_then(|()| atomic::write(&file, &draft, 0o644, format!("{name}\n").as_bytes()))
        .or_fatal(format_args!("cannot keep the node's name in {}", file.display()))
}

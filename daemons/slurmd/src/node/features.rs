//! node_features/helpers: the site's programs that tell and change what this node currently is.

use std::io;
use std::process::Stdio;

use slurmd_conf::{ChangeableFeature, Helpers};
use tracing::error;

use crate::programs;

/// Comma-separated, as the controller takes them. Both are absent on a node without helpers.
#[derive(Clone, Debug, Default)]
pub struct Features {
    pub available: Option<String>,
    pub active: Option<String>,
}

pub async fn read(helpers: &Helpers) -> Features {
    let (mut asked, mut printed) = (Vec::new(), String::new());
    for feature in &helpers.features {
        if !asked.contains(&&feature.helper) {
            asked.push(&feature.helper);
            match run(helpers, feature, None).await {
                Ok(output) => printed += &(output + "\n"),
                Err(cause) => error!(
                    "cannot read the active features from {}: {cause}",
                    feature.helper.display()
                ),
            }
        }
    }
    let names = helpers.features.iter().map(|feature| feature.name.as_str());
    let list = |names: Vec<&str>| (!names.is_empty()).then(|| names.join(","));
    let active = names.clone().filter(|name| printed.lines().any(|line| line == *name));
    Features { active: list(active.collect()), available: list(names.collect()) }
}

/// Those of a comma-separated list that this node can change.
pub fn changeable<'a>(helpers: &'a Helpers, names: &str) -> Vec<&'a ChangeableFeature> {
    names
        .split(',')
        .filter_map(|name| helpers.features.iter().find(|feature| feature.name == name))
        .collect()
}

pub async fn activate(helpers: &Helpers, feature: &ChangeableFeature) -> io::Result<()> {
    run(helpers, feature, Some(&feature.name)).await.map(drop)
}

async fn run(
    helpers: &Helpers,
    feature: &ChangeableFeature,
    argument: Option<&str>,
) -> io::Result<String> {
    let mut command = programs::command(&feature.helper);
    let (output, mut status) =
        programs::run(command.args(argument).stderr(Stdio::null()), helpers.exec_time).await?;
    match tokio::time::timeout(helpers.exec_time, status.exit()).await {
        Ok(exit) if exit.status.is_success() => Ok(output),
        Ok(exit) => Err(io::Error::other(format!("it ended with {}", exit.status))),
        _ => Err(io::Error::other("it does not end")),
    }
}

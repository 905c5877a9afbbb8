//! Finds the lines of gres.conf that ask for devices.

use std::path::Path;

use crate::diagnostic::{Error, Location};
use crate::hostlist::HostList;
use crate::reader::{Reader, Sink};
use crate::syntax::{Setting, next_pair};

#[derive(Clone, Debug)]
pub(crate) struct GresLine {
    /// `None` is every node.
    nodes: Option<HostList>,
    pub names_files: bool,
    pub autodetect: Option<bool>,
    pub at: Location,
}

impl GresLine {
    pub fn covers(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.position(node).is_some())
    }

    pub fn is_for_all_nodes(&self) -> bool {
        self.nodes.is_none()
    }
}

/// A missing file has no lines.
pub(crate) fn read(path: &Path, cluster_name: &str) -> Result<Vec<GresLine>, Error> {
    let mut file = GresFile { cluster_name, lines: Vec::new() };
    if !matches!(path.try_exists(), Ok(false)) {
        Reader::read(path, &mut file)?;
    }
    Ok(file.lines)
}

struct GresFile<'a> {
    cluster_name: &'a str,
    lines: Vec<GresLine>,
}

impl Sink for GresFile<'_> {
    fn line(&mut self, mut rest: &str, at: &Location) -> Result<(), Error> {
        let mut line =
            GresLine { nodes: None, names_files: false, autodetect: None, at: at.clone() };
        while let Some((key, value)) = next_pair(&mut rest, at)? {
            match key.to_ascii_lowercase().as_str() {
                "nodename" => line.nodes = Some(Setting::new("NodeName", value, at)?.hosts()?),
                "file" | "files" | "multiplefiles" => line.names_files = true,
                "autodetect" => line.autodetect = Some(!value.eq_ignore_ascii_case("off")),
                _ => {}
            }
        }
        self.lines.push(line);
        Ok(())
    }

    fn cluster_name(&self) -> Option<String> {
        Some(self.cluster_name.to_owned())
    }
}

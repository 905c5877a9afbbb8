//! What [`NodeCgroups::prepare`] would find, as far as that can be told without making a group.

use std::fmt;

use rustix::fs::{Access, access};
use slurmd_conf::{CgroupConf, Config};
use slurmd_sys::error_text;

use super::needs::{self, Needs, defeats};
use super::{NodeCgroups, is_v2, systemd, v1, v2};
use crate::Error;
use crate::group::Group;

/// The machine can do all that is configured.
pub struct Offer {
    version: u8,
    settings: Vec<&'static str>,
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {} can serve {}", self.version, self.settings.join(", "))
    }
}

impl NodeCgroups {
    /// Changes nothing. `None` if no setting needs cgroups.
    pub fn examine(config: &Config, conf: &CgroupConf) -> Result<Option<Offer>, Error> {
        let needs = Needs::new(config, conf);
        let Some(first) = needs.first() else { return Ok(None) };
        let (mount, is_unified) = (Group::at(&conf.mountpoint), is_v2(conf, first)?);
        let look = |setting| {
            if is_unified { unified(conf, &mount, setting) } else { split(&mount, setting) }
        };
        needs.settings().try_for_each(|setting| look(setting).map_err(defeats(setting)))?;
        Ok(Some(Offer {
            version: if is_unified { 2 } else { 1 },
            settings: needs.settings().collect(),
        }))
    }
}

fn split(mount: &Group, setting: &str) -> Result<(), String> {
    for controller in v1::controllers(setting) {
        let root = mount.child(controller.name());
        v1::mounted(&root, *controller)?;
        writable(&root)?;
        if setting == needs::SWAP && !root.has("memory.memsw.limit_in_bytes") {
            return Err(needs::NO_SWAP.into());
        }
    }
    Ok(())
}

fn unified(conf: &CgroupConf, mount: &Group, setting: &str) -> Result<(), String> {
    let roots = v2::roots(conf, mount);
    let root = roots.iter().find(|root| writable(root).is_ok()).unwrap_or(&roots[0]);
    writable(root)?;
    // The true root lacks most files, so the groups that are there stand in for the scope.
    let samples = [vec![root.clone()], root.children()].concat();
    let lacks = |file, beside| {
        let mut comparable = samples.iter().filter(|group| group.has(beside)).peekable();
        comparable.peek().is_some() && comparable.all(|group| !group.has(file))
    };
    let offered = |controller: &str| {
        let top = if conf.enable_controllers && !systemd::is_running() { mount } else { root };
        let listed = top.read("cgroup.controllers").unwrap_or_default();
        if listed.split_whitespace().any(|each| each == controller) {
            return Ok(());
        }
        Err(format!("the {controller} controller is not delegated to {}", top.0.display()))
    };
    match setting {
        needs::TRACKING if lacks("cgroup.freeze", "cgroup.events") => Err(needs::NO_FREEZER.into()),
        needs::TRACKING => Ok(()),
        needs::DEVICES => crate::devices::try_filter()
            .map_err(|cause| format!("cannot load an eBPF device filter: {}", error_text(&cause))),
        needs::CORES => offered("cpuset"),
        needs::SWAP if lacks("memory.swap.max", "memory.max") => Err(needs::NO_SWAP.into()),
        _ => offered("memory"),
    }
}

fn writable(group: &Group) -> Result<(), String> {
    access(&group.0, Access::WRITE_OK).map_err(|cause| {
        format!("cannot write to {}: {}", group.0.display(), error_text(&cause.into()))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_unified_tree_is_judged_by_the_groups_that_it_has() {
        let directory = tempfile::tempdir().unwrap();
        let mount = Group::at(directory.path());
        fs::write(mount.0.join("cgroup.controllers"), "cpu memory\n").unwrap();
        fs::create_dir(mount.0.join("a.slice")).unwrap();
        for file in ["cgroup.events", "cgroup.freeze", "memory.max"] {
            fs::write(mount.0.join("a.slice").join(file), "").unwrap();
        }
        let loaded = Config::parse("ClusterName=c\nSlurmctldHost=c", mount.0.join("slurm.conf"));
        let conf = CgroupConf::load(&loaded.unwrap().config).unwrap().0;
        let look = |setting| unified(&conf, &mount, setting);
        assert_eq!([look(needs::TRACKING), look(needs::RAM)], [Ok(()), Ok(())]);
        assert_eq!(look(needs::SWAP), Err(needs::NO_SWAP.into()));
        assert!(look(needs::CORES).unwrap_err().starts_with("the cpuset controller is not"));
        assert_eq!(mount.children().len(), 1);
    }
}

//! A node whose controllers each have a hierarchy.

use slurmd_conf::CgroupConf;
use slurmd_link::CgroupHome;

use super::Host;
use super::claim::{self, Homes};
use super::needs::{self, Needs, defeats};
use crate::Error;
use crate::group::Group;
use crate::layout::{Controller, SYSTEM, base};

pub async fn prepare(
    conf: &CgroupConf,
    needs: Needs,
    host: &Host<'_>,
) -> Result<(CgroupHome, bool), Error> {
    let homes = Homes::new(host, |node| CgroupHome::V1 {
        mount: conf.mountpoint.clone().into(),
        name: node.map_or("slurm".into(), |node| format!("slurm_{node}")),
    });
    claim::settle(host, &[homes], async |home| make_home(home, needs).map(|()| home.clone())).await
}

pub fn is_ready(home: &CgroupHome, needs: Needs) -> bool {
    needs.settings().flat_map(controllers).all(|&controller| base(home, controller).exists())
}

pub fn make_home(home: &CgroupHome, needs: Needs) -> Result<(), Error> {
    for setting in needs.settings() {
        for &controller in controllers(setting) {
            make_base(&base(home, controller), controller, setting)?;
        }
    }
    if needs.swap && !base(home, Controller::Memory).has("memory.memsw.limit_in_bytes") {
        return Err(defeats(needs::SWAP)(needs::NO_SWAP));
    }
    Ok(())
}

pub fn controllers(setting: &str) -> &'static [Controller] {
    match setting {
        needs::TRACKING => &[Controller::Freezer],
        needs::CORES => &[Controller::Cpuset],
        needs::DEVICES => &[Controller::Devices],
        needs::MEASURING => &[Controller::Memory, Controller::Cpuacct],
        _ => &[Controller::Memory],
    }
}

pub fn mounted(root: &Group, controller: Controller) -> Result<(), String> {
    let (name, path) = (controller.name(), root.0.display());
    if root.has("tasks") {
        Ok(())
    } else {
        Err(format!("the {name} controller is not mounted at {path}"))
    }
}

fn make_base(base: &Group, controller: Controller, setting: &'static str) -> Result<(), Error> {
    mounted(&base.parent(), controller).map_err(defeats(setting))?;
    let made = base.make().and_then(|()| match controller {
        Controller::Memory => base.write("memory.use_hierarchy", 1),
        Controller::Cpuset => base.inherit_cpuset(),
        _ => Ok(()),
    });
    // Also shows that a directory which was there already can be written.
    made.and_then(|()| base.write("cgroup.clone_children", 0)).map_err(defeats(setting))
}

pub fn confine_slurmd(
    home: &CgroupHome,
    pids: &[u32],
    cpus: Option<&str>,
    memory: Option<u64>,
) -> Result<(), Error> {
    let system = |controller| base(home, controller).child(SYSTEM);
    let reserve = |group: Group, file, value: String| {
        group.make()?;
        group.write(file, value)?;
        if file == "cpuset.cpus" {
            group.inherit_cpuset()?;
        }
        pids.iter().try_for_each(|pid| group.write("cgroup.procs", pid))
    };
    let (cpuset, limit) = (system(Controller::Cpuset), system(Controller::Memory));
    match cpus {
        Some(cpus) => {
            reserve(cpuset, "cpuset.cpus", cpus.into()).map_err(defeats("CpuSpecList"))?
        }
        None if cpuset.exists() => {
            cpuset.write("cpuset.cpus", cpuset.parent().read("cpuset.cpus")?)?
        }
        None => {}
    }
    match memory {
        Some(bytes) => reserve(limit, "memory.limit_in_bytes", bytes.to_string())
            .map_err(defeats("MemSpecLimit")),
        None if limit.exists() => limit.write("memory.limit_in_bytes", -1),
        None => Ok(()),
    }
}

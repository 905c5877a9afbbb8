//! The node's CPUs and generic resources. Releases count and number them differently, and which
//! one the controller runs may change or not be known yet.

use std::path::Path;
use std::sync::OnceLock;

use slurmd_cgroup::Bounds;
use slurmd_conf::{CgroupConf, Config};
use slurmd_gres::{Error, Found};
use slurmd_placement::{Counting, IdSet, Machine, SpecOrder, Topology};
use slurmd_release::Release;
use slurmd_wire::Version;
use tracing::{error, info, warn};

use super::Setup;
use super::hardware::{self, Vitals};
use crate::base::{Fatal, OrFatal};

pub struct Resources {
    /// For each of [`Version::ALL`].
    views: Vec<View>,
    constrains_devices: bool,
}

struct View {
    topology: Topology,
    gres: OnceLock<Found>,
    explained: OnceLock<()>,
}

impl Resources {
    /// Devices that are not there yet are no error. Under `SlurmdSpecOverride`, what slurmd's cgroup
    /// forbids replaces the node's reservation. Blocks.
    pub fn load(
        config: &Config,
        node: &mut slurmd_conf::Node,
        cgroup_conf: &CgroupConf,
    ) -> Result<Self, Fatal> {
        let order = if config.spec_cores_first { SpecOrder::First } else { SpecOrder::Last };
        let overrides = config.task_plugin_param.slurmd_spec_override;
        let bounds = if overrides { Bounds::of_slurmd(cgroup_conf) } else { Bounds::default() };
        if let Some(limit) = bounds.memory_mib.filter(|limit| *limit < Vitals::now().real_memory_mb)
        {
            node.specialization.memory_mib = node.hardware.real_memory_mib.saturating_sub(limit);
        }
        let allowed = bounds.cpus.and_then(|list| list.parse::<IdSet>().ok());
        let mut last: Option<(Counting, Machine)> = None;
        let mut views = Vec::new();
        for release in Version::ALL.map(Release::new) {
            let counting = Counting::new(&node.parameters, release);
            let machine = match last.filter(|(counted, _)| *counted == counting) {
                Some((_, machine)) => machine,
                None => {
                    hardware::machine(Path::new("/"), counting).or_fatal("cannot count the CPUs")?
                }
            };
            let build = |node: &slurmd_conf::Node| {
                Topology::new(machine.clone(), node, config, release, order)
            };
            let mut topology = build(node);
            if let Some(list) =
                allowed.as_ref().and_then(|cpus| topology.spec_list_outside(cpus, node))
            {
                let mut bounded = node.clone();
                bounded.specialization.cpu_list = Some(list);
                topology = build(&bounded);
            }
            views.push(View { topology, gres: OnceLock::new(), explained: OnceLock::new() });
            last = Some((counting, machine));
        }
        let constrains_devices = config.task_plugins.cgroup && cgroup_conf.constrain_devices;
        let resources = Self { views, constrains_devices };
        resources.check_gres(config, node)?;
        Ok(resources)
    }

    /// Fails on what no release would take.
    fn check_gres(
        &self,
        config: &Config,
        node: &slurmd_conf::Node,
    ) -> Result<(), slurmd_conf::Error> {
        let mut first_fault = None;
        for version in Version::ALL.into_iter().rev() {
            match self.gres(config, node, Release::new(version)) {
                Err(Error::Config(fault)) => first_fault = first_fault.or(Some(fault)),
                _ => return Ok(()),
            }
        }
        first_fault.map_or(Ok(()), Err)
    }

    fn view(&self, release: Release) -> &View {
        let index = Version::ALL.iter().position(|version| *version == release.version);
        &self.views[index.unwrap_or_default()]
    }

    pub fn topology(&self, release: Release) -> &Topology {
        &self.view(release).topology
    }

    /// Blocks until it has succeeded once for the release.
    pub(super) fn gres(
        &self,
        config: &Config,
        node: &slurmd_conf::Node,
        release: Release,
    ) -> Result<&Found, Error> {
        let View { topology, gres, .. } = self.view(release);
        if let Some(found) = gres.get() {
            return Ok(found);
        }
        let shape = topology.registered;
        let cores: Vec<Vec<usize>> = (0..usize::from(shape.sockets)
            * usize::from(shape.cores_per_socket))
            .map(|core| topology.cpus_of_cores(&[core].into_iter().collect()).iter().collect())
            .collect();
        let machine = slurmd_gres::Machine {
            release,
            cpu_count: shape.cpus.max(topology.detected.cpus).into(),
            cores: &cores,
            constrains_devices: self.constrains_devices,
        };
        let found = slurmd_gres::discover(config, node, &machine)?;
        Ok(gres.get_or_init(|| found))
    }

    pub(super) fn found(&self, release: Release) -> Option<&Found> {
        self.view(release).gres.get()
    }

    /// Logs, once, where the hardware differs from the configuration.
    pub fn explain(&self, setup: &Setup, release: Release, tmp_disk_mb: u32) {
        let (node, view) = (&setup.node, self.view(release));
        view.explained.get_or_init(|| {
            for difference in &view.topology.warnings {
                if difference.is_fault() {
                    error!("{}: {difference}", node.location);
                } else {
                    info!("{}: {difference}", node.location);
                }
            }
            let shortfalls = hardware::fit::shortfalls(setup, tmp_disk_mb);
            for short in &shortfalls {
                if short.is_refused {
                    error!("{}: {short}", node.location);
                } else {
                    info!("{}: {short}", node.location);
                }
            }
            if shortfalls.iter().any(|short| short.is_refused)
                || view.topology.warnings.iter().any(|difference| difference.is_fault())
            {
                warn!(
                    "this machine fits {}",
                    hardware::fit::corrected_line(setup, release, tmp_disk_mb)
                );
            }
            view.gres
                .get()
                .iter()
                .flat_map(|found| &found.warnings)
                .for_each(|line| warn!("{line}"));
        });
    }
}

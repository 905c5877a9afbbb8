//! What the node sets up so that jobs can be confined: a home for their cgroups, one for their
//! mounts, and the site's plugins.

use std::io;
use std::process::Stdio;
use std::sync::Arc;

use slurmd_cgroup::NodeCgroups;
use slurmd_namespace::Site;
use slurmd_release::Release;
use slurmd_wire::StepId;
use tokio::task::spawn_blocking;
use tracing::{error, warn};

use crate::hardware::Vitals;
use crate::node::Node;
use crate::plugins::Plugins;
use crate::programs::{self, Program};
use crate::setup::Setup;
use crate::{Fatal, OrFatal};

pub struct Facilities {
    pub cgroups: NodeCgroups,
    pub mounts: Option<Arc<Site>>,
    pub plugins: Plugins,
}

impl Facilities {
    /// Disturbs no job, and may be repeated.
    pub async fn prepare(setup: &Arc<Setup>, stepd: &Program) -> Result<Self, Fatal> {
        let running =
            slurmd_step_socket::list_steps(&setup.spool_dir, &setup.node.name).unwrap_or_default();
        let host = slurmd_cgroup::Host {
            node: &setup.node.name,
            hostname: &setup.hostname,
            configured_memory_mib: setup.node.hardware.real_memory_mib,
            detected_memory_mib: Vitals::now().real_memory_mb,
            running: &running,
        };
        let cgroups = NodeCgroups::prepare(&setup.config, setup.cgroup_conf.clone(), host, || {
            start_keeper(stepd)
        })
        .await
        .map_err(|cause| Fatal(cause.to_string()))?;
        let mut mounts = None;
        if let Some(settings) = setup.container.clone() {
            let setup = Arc::clone(setup);
            let prepare = move || {
                let (own, config) = (&setup.node, &setup.config);
                let shares = |other: slurmd_conf::Node| {
                    other.hostname == own.hostname && other.name != own.name
                };
                let host = slurmd_namespace::Host {
                    node: &own.name,
                    hostname: &setup.hostname,
                    is_shared: config.nodes.iter().any(shares),
                    conf: &config.path,
                };
                Site::prepare(settings, host)
            };
            let site = spawn_blocking(prepare).await.or_fatal("cannot prepare BasePath")?;
            let (site, fault) = site.map_err(|cause| Fatal(cause.to_string()))?;
            if let Some(cause) = fault {
                error!("{cause}; until that changes, no job can start");
            }
            mounts = Some(Arc::new(site));
        }
        Ok(Self { cgroups, mounts, plugins: Plugins::start(&setup.config, stepd).await? })
    }

    /// Keeps slurmd and its plugins to the CPUs and memory that are reserved for it. `before` is the setup that this one replaces.
    ///
    /// A failure is only logged: the controller still keeps jobs off what is reserved.
    pub fn confine_slurmd(&self, setup: &Setup, release: Release, before: Option<&Setup>) {
        self.try_to_confine(setup, release, before).unwrap_or_else(|cause| error!("{cause}"));
    }

    fn try_to_confine(
        &self,
        setup: &Setup,
        release: Release,
        before: Option<&Setup>,
    ) -> Result<(), Fatal> {
        let topology = setup.topology(release);
        // What `SlurmdSpecOverride` reserves is out of slurmd's reach too.
        let held = !setup.config.task_plugin_param.slurmd_spec_override;
        let own = topology.reserved.as_ref().filter(|_| held).map(|reserved| &reserved.daemon_cpus);
        let pids = Vec::from_iter([std::process::id()].into_iter().chain(self.plugins.host_pid()));
        let by_cgroup = self
            .cgroups
            .confine_slurmd(
                &pids,
                own.map(ToString::to_string).as_deref(),
                if held { setup.node.specialization.memory_mib } else { 0 },
            )
            .or_fatal("cannot confine slurmd to what is reserved for it")?;
        let was_confined = before.is_some_and(|before| before.topology(release).reserved.is_some());
        match own.or(was_confined.then(|| topology.cpus())).filter(|_| !by_cgroup) {
            Some(cpus) => pids
                .iter()
                .try_for_each(|&pid| slurmd_sys::affinity::set_process_cpus(pid, cpus.words()))
                .or_fatal(format_args!("cannot move slurmd to the reserved CPUs {cpus}")),
            None => Ok(()),
        }
    }
}

pub fn start_keeper(stepd: &Program) -> io::Result<u32> {
    let mut command = stepd.command();
    std::os::unix::process::CommandExt::arg0(&mut command, "slurmstepd");
    command.arg("infinity").current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
    programs::spawn(&mut command).map(|(child, _)| child.id())
}

/// Removes what jobs that are gone have left. For after recovery, and before any request is served.
pub async fn sweep(node: &Node) {
    let facilities = node.facilities();
    let (mut steps, present): (_, Vec<_>) = {
        let jobs = node.jobs.borrow();
        (
            jobs.step_ids(),
            jobs.all().filter(|job| job.has_works()).map(|job| job.record().clone()).collect(),
        )
    };
    // An epilog that runs inside its job has the extern step's cgroups.
    steps.extend(
        present.iter().filter(|record| record.epilog_cgroups.is_some()).map(|record| StepId {
            sluid: record.sluid,
            ..StepId::new(record.job, StepId::EXTERN)
        }),
    );
    facilities.cgroups.sweep(&steps).await.iter().for_each(|fault| warn!("{fault}"));
    let Some(site) = facilities.mounts.clone() else { return };
    let remove = move || {
        let leftovers = site.leftovers(|job| present.iter().any(|record| record.job == job));
        let leftovers = leftovers.inspect_err(|cause| error!("{cause}")).unwrap_or_default();
        for namespace in &leftovers {
            slurmd_namespace::remove(namespace).unwrap_or_else(|cause| error!("{cause}"));
        }
    };
    let _ = spawn_blocking(remove).await;
}

//! `slurmd -C` and `slurmd -G`.

use std::path::Path;
use std::time::Duration;

use slurmd_conf::SlurmdParameters;
use slurmd_link::{NodeRecord, Spool};
use slurmd_placement::Counting;
use slurmd_release::Release;
use slurmd_wire::Version;
use tracing::warn;

use crate::base::cli::Cli;
use crate::base::{Fatal, OrFatal, Store, runtime};
use crate::config::source::Source;
use crate::config::{Setup, hardware};
use crate::controller::configless;

pub(super) const DEVICE_PATIENCE: Duration = Duration::from_secs(60);

pub fn hardware(parameters: Option<&str>) -> Result<(), Fatal> {
    let has = |option: &str| {
        parameters.is_some_and(|list| list.split(',').any(|word| word.eq_ignore_ascii_case(option)))
    };
    let chosen = SlurmdParameters {
        l3cache_as_socket: has("l3cache_as_socket"),
        numa_node_as_socket: has("numa_node_as_socket") && !has("l3cache_as_socket"),
        allow_ecores: has("allow_ecores"),
        ..Default::default()
    };
    let counting = Counting::new(&chosen, Release::new(Version::NEWEST));
    let cpus = hardware::geometry(Path::new("/"), counting).or_fatal("cannot count the CPUs")?;
    let (hostname, gpus) = (hardware::short_hostname(), slurmd_gres::survey());
    print!("{}", hardware::describe(&hostname, cpus, hardware::Vitals::now(), parameters, gpus));
    Ok(())
}

pub fn gres(cli: &Cli) -> Result<(), Fatal> {
    let directory = runtime::start_directory();
    runtime::block_on(async {
        let source = Source::choose(cli, &directory).await?;
        let setup = Setup::load(cli, &directory, &configless::locate(&source, cli).await?).await?;
        let release =
            Release::new(setup.pinned.or_else(|| remembered(&setup)).unwrap_or(Version::NEWEST));
        let found = setup.discover_gres(release, DEVICE_PATIENCE).await?;
        found.warnings.iter().for_each(|line| warn!("{line}"));
        found.inventory.describe().iter().for_each(|line| eprintln!("{line}"));
        Ok(())
    })
}

#[expect(clippy::disallowed_methods, reason = "this is no daemon")]
fn remembered(setup: &Setup) -> Option<Version> {
    let spool =
        setup.spool_dir.exists().then(|| Spool::open(&setup.spool_dir, &setup.node.name))?;
    let record: NodeRecord = spool.ok()?.load(&Store::NODE_KEY.into()).ok()??;
    Version::from_wire(record.protocol?).ok()
}

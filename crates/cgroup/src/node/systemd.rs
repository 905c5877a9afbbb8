//! Asking systemd for a scope that it leaves to us.

use std::io;
use std::path::Path;
use std::time::Duration;

use slurmd_conf::CgroupConf;
use slurmd_sys::processes;
use tokio::time::{sleep, timeout};
use zbus::Connection;
use zbus::zvariant::Value;

use crate::group::Group;

/// `SystemdTimeout` defaults to a second, which a booting machine often exceeds.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub async fn connect() -> Result<Connection, String> {
    let connected = timeout(LEAST_PATIENCE, Connection::system()).await;
    connected.map_err(|_| "it does not answer")?.map_err(|error| error.to_string())
}

/// Returns once the scope's group holds the keeper.
pub async fn start_scope(
    bus: &Connection,
    scope: &Group,
    conf: &CgroupConf,
    keeper: impl FnOnce() -> io::Result<u32>,
) -> Result<(), String> {
    let keeper = keeper().map_err(|cause| format!("cannot start a process for it: {cause}"))?;
    let patience = conf.systemd_timeout.max(LEAST_PATIENCE);
    let started = timeout(patience, async {
        request(bus, scope.name(), &conf.slice, keeper).await.map_err(|error| error.to_string())?;
        while !scope.own_pids().contains(&keeper) {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    });
    let late = || Err(format!("{} did not appear in {} s", scope.0.display(), patience.as_secs()));
    started.await.unwrap_or_else(|_| late()).inspect_err(|_| {
        let _ = processes::signal(keeper, libc::SIGKILL);
    })
}

async fn request(bus: &Connection, unit: &str, slice: &str, keeper: u32) -> zbus::Result<()> {
    let properties = vec![
        ("PIDs", Value::from(vec![keeper])),
        ("Slice", slice.into()),
        ("Delegate", true.into()),
        ("TasksMax", u64::MAX.into()),
        // A scope that has failed would otherwise keep its name until it is reset.
        ("CollectMode", "inactive-or-failed".into()),
    ];
    let other_units: Vec<(&str, Vec<(&str, Value)>)> = Vec::new();
    let arguments = (unit, "fail", properties, other_units);
    let (service, manager) = ("org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager");
    let (path, method) = ("/org/freedesktop/systemd1", "StartTransientUnit");
    bus.call_method(Some(service), path, Some(manager), method, &arguments).await.map(drop)
}

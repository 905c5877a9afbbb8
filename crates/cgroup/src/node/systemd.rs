//! Asking systemd for a scope that it leaves to us.

use std::io;
use std::path::Path;
use std::time::Duration;

use slurmd_conf::CgroupConf;
use slurmd_sys::processes;
use tokio::time::{sleep, timeout};
use zbus::Connection;
use zbus::zvariant::Value;

use super::bus;
use crate::group::Group;

/// `SystemdTimeout` defaults to a second, which a booting machine often exceeds.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
const UNIT_EXISTS: &str = "org.freedesktop.systemd1.UnitExists";

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

pub async fn connect() -> Result<Connection, String> {
    connect_to(&bus::system_socket().map_err(|error| error.to_string())?).await
}

async fn connect_to(socket: &Path) -> Result<Connection, String> {
    let connected = timeout(LEAST_PATIENCE, bus::connect(socket)).await;
    connected.map_err(|_| "it does not answer")?.map_err(|error| error.to_string())
}

/// Killed unless it has been put in a scope.
struct Keeper(u32);

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = processes::signal(self.0, libc::SIGKILL);
    }
}

/// Returns once the scope's group is there, and held open.
pub async fn start_scope(
    bus: &Connection,
    scope: &Group,
    conf: &CgroupConf,
    keeper: impl FnOnce() -> io::Result<u32>,
) -> Result<(), String> {
    let keeper =
        Keeper(keeper().map_err(|cause| format!("cannot start a process for it: {cause}"))?);
    let patience = conf.systemd_timeout.max(LEAST_PATIENCE);
    let started = timeout(patience, async move {
        while let Err(error) = request(bus, scope.name(), &conf.slice, keeper.0).await {
            // A stopped scope keeps its name a little longer than its group.
            if !matches!(&error, zbus::Error::MethodError(name, ..) if *name == UNIT_EXISTS) {
                return Err(error.to_string());
            }
            sleep(Duration::from_millis(100)).await;
            // Another request was first.
            if !scope.pids().is_empty() {
                return Ok(());
            }
        }
        // A reconfiguration may already have moved it further down.
        while !scope.pids().contains(&keeper.0) {
            sleep(Duration::from_millis(10)).await;
        }
        std::mem::forget(keeper);
        Ok(())
    });
    let late = || Err(format!("{} did not appear in {} s", scope.0.display(), patience.as_secs()));
    started.await.unwrap_or_else(|_| late())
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
    let call = bus.call_method(Some(service), path, Some(manager), method, &arguments);
    bus::drive(bus, call).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bus_that_hangs_or_hangs_up_is_given_up() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("bus");
        let listener = tokio::net::UnixListener::bind(&socket).unwrap();
        let hang_up = async { drop(listener.accept().await) };
        assert!(tokio::join!(connect_to(&socket), hang_up).0.is_err());
        assert_eq!(connect_to(&socket).await.unwrap_err(), "it does not answer");
    }
}

//! What this machine has, in the figures and units that Slurm uses.

mod cpus;
pub mod fit;

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use nix::sys::statvfs::statvfs;
use nix::sys::sysinfo::sysinfo;
use nix::sys::utsname::{UtsName, uname};
use slurmd_gres::Sighting;
use slurmd_placement::{Counting, Geometry};

pub use cpus::{HardwareError, machine};

const MIB: u64 = 1 << 20;

pub fn geometry(root: &Path, counting: Counting) -> Result<Geometry, HardwareError> {
    machine(root, counting).map(|found| found.geometry)
}

/// The kernel's memory and load counters at one instant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vitals {
    pub real_memory_mb: u64,
    pub free_memory_mb: u64,
    /// The five-minute load average, in hundredths.
    pub cpu_load: u32,
    /// Whole seconds, time spent suspended included.
    pub uptime: Duration,
}

impl Vitals {
    #[expect(clippy::cast_possible_truncation, reason = "stock drops the fraction too")]
    pub fn now() -> Self {
        let Ok(info) = sysinfo() else { return Self::default() };
        Self {
            real_memory_mb: real_memory_mb(info.ram_total()),
            free_memory_mb: info.ram_unused() / MIB,
            cpu_load: (info.load_average().1 * 100.0) as u32,
            uptime: info.uptime(),
        }
    }
}

/// Stock rounds through single precision, which above 64 GiB can add a megabyte. Sites paste its figure
/// into `RealMemory`, and a node that registers one less is drained.
#[expect(
    clippy::cast_possible_truncation,
    reason = "the value is a whole number that came from a u64"
)]
fn real_memory_mb(bytes: u64) -> u64 {
    (bytes as f32) as u64 / MIB
}

/// The size of the file system that holds `tmp_fs`; 0 if there is no such directory. Blocks.
#[expect(clippy::disallowed_methods, reason = "its caller has a thread for it")]
pub(super) fn tmp_disk_mb(tmp_fs: &Path) -> Result<u32, HardwareError> {
    match statvfs(tmp_fs) {
        Ok(fs) => {
            Ok(u32::try_from(fs.blocks().saturating_mul(fs.fragment_size()) / MIB)
                .unwrap_or(u32::MAX))
        }
        Err(nix::Error::ENOENT) => Ok(0),
        Err(errno) => Err(HardwareError::Read { path: tmp_fs.into(), source: errno.into() }),
    }
}

/// The host name up to its first dot.
pub fn short_hostname() -> String {
    system_name(UtsName::nodename).split('.').next().unwrap_or_default().to_owned()
}

/// As `uname -m`, unless `SLURM_ARCH` says otherwise.
pub fn architecture() -> String {
    overridden("SLURM_ARCH").unwrap_or_else(|| system_name(UtsName::machine))
}

/// As `uname -srv`, unless `SLURM_OS` says otherwise.
pub fn operating_system() -> String {
    overridden("SLURM_OS").unwrap_or_else(|| {
        [UtsName::sysname, UtsName::release, UtsName::version].map(system_name).join(" ")
    })
}

fn system_name(part: fn(&UtsName) -> &OsStr) -> String {
    uname().map(|names| part(&names).to_string_lossy().into_owned()).unwrap_or_default()
}

fn overridden(variable: &str) -> Option<String> {
    std::env::var_os(variable).as_deref().map(OsStr::to_string_lossy).map(String::from)
}

/// The output of `slurmd -C`. `parameters` is the argument of `--parameters`.
pub fn describe(
    hostname: &str,
    cpus: Geometry,
    vitals: Vitals,
    parameters: Option<&str>,
    gpus: Option<Sighting>,
) -> String {
    let gpus = gpus.map(|Sighting { method, gres }| {
        format!(" Gres={gres}\nFound {gres} with Autodetect={method} (Substring of gpu name may be used instead)")
    });
    let seconds = vitals.uptime.as_secs();
    format!(
        "NodeName={hostname} {} RealMemory={}{}{}\nUpTime={}-{:02}:{:02}:{:02}\n",
        cpu_keys(cpus),
        vitals.real_memory_mb,
        parameters.map(|text| format!(" Parameters={text}")).unwrap_or_default(),
        gpus.unwrap_or_default(),
        seconds / 86400,
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
    )
}

/// As on a `NodeName` line.
pub fn cpu_keys(cpus: Geometry) -> String {
    format!(
        "CPUs={} Boards={} SocketsPerBoard={} CoresPerSocket={} ThreadsPerCore={}",
        cpus.cpus,
        cpus.boards,
        cpus.sockets_per_board(),
        cpus.cores_per_socket,
        cpus.threads_per_core,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn describes_the_node_as_a_config_line() {
        let cpus =
            Geometry { cpus: 64, boards: 2, sockets: 4, cores_per_socket: 8, threads_per_core: 2 };
        let uptime = Duration::from_secs(12 * 86400 + 3 * 3600 + 4 * 60 + 5);
        let vitals = Vitals { real_memory_mb: 24102, free_memory_mb: 1, cpu_load: 0, uptime };
        assert_eq!(
            describe("n1", cpus, vitals, None, None),
            "NodeName=n1 CPUs=64 Boards=2 SocketsPerBoard=2 CoresPerSocket=8 ThreadsPerCore=2 \
             RealMemory=24102\nUpTime=12-03:04:05\n"
        );
        let text = describe("n1", cpus, vitals, Some("allow_ecores"), None);
        assert!(text.contains("RealMemory=24102 Parameters=allow_ecores\n"));
    }

    #[test]
    fn large_memories_round_as_in_stock() {
        assert_eq!(real_memory_mb(24_681_188 * 1024), 24102);
        assert_eq!(real_memory_mb(515_000 * MIB - 4096), 515_000);
        assert_eq!(real_memory_mb(16_000 * MIB - 4096), 15_999);
    }

    #[test]
    fn a_missing_tmp_fs_has_no_space() {
        assert_eq!(tmp_disk_mb(Path::new("/no/such/directory")).unwrap(), 0);
        assert!(tmp_disk_mb(Path::new("/dev/null/below")).is_err());
    }
}

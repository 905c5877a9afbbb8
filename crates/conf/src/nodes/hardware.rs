//! A node's configured size. It must come out as it does in the controller, which fills in and
//! repairs the same line.

use super::line::Keys;
use crate::diagnostic::{Error, Warning};
use crate::number_list::NumberList;
use crate::syntax::{Number, Setting};

/// No count is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hardware {
    /// The number of sockets, of cores or of threads.
    pub cpus: u16,
    pub boards: u16,
    /// On all boards together.
    pub sockets: u16,
    pub cores_per_socket: u16,
    pub threads_per_core: u16,
    pub real_memory_mib: u64,
    pub tmp_disk_mib: u32,
}

/// What is kept from jobs for the system's own use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Specialization {
    /// Zero when there is a `cpu_list`.
    pub core_count: u16,
    /// It names no CPU beyond those of the line.
    pub cpu_list: Option<NumberList>,
    pub memory_mib: u64,
}

fn number<T: Number>(keys: &Keys, key: &str) -> Result<Option<T>, Error> {
    keys.written(&[key]).map(Setting::number).transpose()
}

impl Hardware {
    pub(super) fn read(keys: &Keys, warnings: &mut Vec<Warning>) -> Result<Self, Error> {
        let mut repair = |what: String| warnings.push(keys.name.warning(what));
        let mut count = |key| -> Result<_, Error> {
            let count = number::<u16>(keys, key)?;
            if count == Some(0) {
                repair(format!("{key}=0 is taken as 1"));
            }
            Ok(count.map(|count| count.max(1)))
        };
        let given_cpus = count("CPUs")?.or(count("Procs")?);
        let given_sockets = count("Sockets")?;
        let per_board = count("SocketsPerBoard")?;
        let mut boards = count("Boards")?.unwrap_or(1);
        let cores = count("CoresPerSocket")?.unwrap_or(1);
        let threads = count("ThreadsPerCore")?.unwrap_or(1);
        let times = |a: u16, b: u16| {
            a.checked_mul(b).ok_or_else(|| keys.name.error("more than 65535 threads on a node"))
        };

        let per_socket = times(cores, threads)?;
        let sockets = match (per_board, given_sockets, given_cpus) {
            (Some(per_board), ..) => times(boards, per_board)?,
            (None, Some(sockets), _) => sockets,
            (None, None, Some(cpus)) if cpus % per_socket == 0 => cpus / per_socket,
            (None, None, _) => boards,
        };
        if per_board.is_some() && given_sockets.is_some() {
            repair("SocketsPerBoard overrides Sockets".to_owned());
        }
        if sockets < boards {
            repair(format!("{sockets} sockets cannot fill {boards} boards; using Boards=1"));
            boards = 1;
        }

        let all_threads = times(sockets, per_socket)?;
        let mut cpus = given_cpus.unwrap_or(all_threads);
        if ![sockets, sockets * cores, all_threads].contains(&cpus) {
            repair(format!(
                "CPUs={cpus} counts neither sockets, cores nor threads; using {all_threads}"
            ));
            cpus = all_threads;
        }
        Ok(Self {
            cpus,
            boards,
            sockets,
            cores_per_socket: cores,
            threads_per_core: threads,
            real_memory_mib: number(keys, "RealMemory")?.unwrap_or(1),
            tmp_disk_mib: number(keys, "TmpDisk")?.unwrap_or(0),
        })
    }
}

impl Specialization {
    pub(super) fn read(
        keys: &Keys,
        hardware: &Hardware,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Error> {
        let listed = keys.written(&["CpuSpecList"]);
        let cpu_list = listed.and_then(|list| NumberList::parse(&list.value));
        let cpu_list = cpu_list.filter(|list| list.is_below(hardware.cpus.into()));
        if let Some(listed) = listed.filter(|_| cpu_list.is_none()) {
            let highest = hardware.cpus - 1;
            warnings.push(listed.warning(format!("ignored: expected CPUs from 0 to {highest}")));
        }
        let mut repair = |what: &str| warnings.push(keys.name.warning(what));
        let mut spec = Self {
            core_count: number(keys, "CoreSpecCount")?.unwrap_or(0),
            cpu_list,
            memory_mib: number(keys, "MemSpecLimit")?.unwrap_or(0),
        };
        if spec.core_count > 0 && spec.cpu_list.is_some() {
            repair("CpuSpecList overrides CoreSpecCount");
            spec.core_count = 0;
        }
        if spec.core_count >= hardware.sockets * hardware.cores_per_socket {
            repair("CoreSpecCount leaves no core for jobs; using 1");
            spec.core_count = 1;
        }
        if spec.memory_mib > 0 && spec.memory_mib >= hardware.real_memory_mib {
            repair("MemSpecLimit leaves no memory for jobs and is ignored");
            spec.memory_mib = 0;
        }
        Ok(spec)
    }
}

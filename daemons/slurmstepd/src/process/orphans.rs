//! Finding and killing what a dead slurmstepd left running. Its orphans went to init, so they are
//! known only by their session and their environment.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::libc::SIGKILL;
use slurmd_link::Process;
use slurmd_sys::processes::{self, Status, Table};

/// Returns what is still alive after `patience`. `spared` and its descendants are left alone.
pub async fn kill(
    dead: Process,
    spared: Option<Process>,
    marked: impl Fn(&Status) -> bool,
    patience: Duration,
) -> Vec<Status> {
    let find = || {
        let mut table = Table::read();
        if let Some(spared) = spared.filter(|spared| is_alive(*spared)) {
            let family = table.descendants(spared.pid, &[]).into_iter().map(|process| process.pid);
            let family = BTreeSet::from_iter(family.chain([spared.pid]));
            table.0.retain(|process| !family.contains(&process.pid));
        }
        leftovers(&table, dead, &marked)
    };
    let pids = || find().iter().map(|left| left.pid).collect();
    super::core_dumps::outlast(pids, patience).await;
    let deadline = tokio::time::Instant::now() + patience;
    loop {
        let left = find();
        let Some(last) = left.last().map(|process| process.pid) else { return left };
        for process in &left {
            let _ = processes::signal(process.pid, SIGKILL);
        }
        if tokio::time::timeout_at(deadline, processes::exited(last)).await.is_err() {
            return left;
        }
    }
}

pub fn is_alive(process: Process) -> bool {
    Status::of(process.pid).is_some_and(|it| it.start_ticks == process.start_ticks && it.is_alive())
}

fn leftovers(table: &Table, dead: Process, marked: impl Fn(&Status) -> bool) -> Vec<Status> {
    // A pid is not given out again while a session has it, so a new owner means an empty session.
    let reused = table
        .0
        .iter()
        .any(|process| process.pid == dead.pid && process.start_ticks != dead.start_ticks);
    let young = table
        .0
        .iter()
        .filter(|process| process.start_ticks >= dead.start_ticks && process.is_alive());
    let roots = young.filter(|process| (process.session == dead.pid && !reused) || marked(process));
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    for root in roots {
        if !seen.contains(&root.pid) {
            let family = [root].into_iter().chain(table.descendants(root.pid, &[]));
            found.extend(family.filter(|process| seen.insert(process.pid)).cloned());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(rows: &[(u32, u32, u32, u64)]) -> Vec<u32> {
        let process = |&(pid, parent, session, start_ticks): &(u32, u32, u32, u64)| Status {
            pid,
            name: String::new(),
            state: 'S',
            parent,
            session,
            threads: 1,
            start_ticks,
        };
        let table = Table(rows.iter().map(process).collect());
        let left =
            leftovers(&table, Process { pid: 10, start_ticks: 100 }, |process| process.pid >= 90);
        left.iter().map(|process| process.pid).collect()
    }

    #[test]
    fn the_session_its_descendants_and_marked_processes_go() {
        let rows = [
            (11, 1, 10, 101),
            (12, 11, 12, 102),
            (20, 1, 20, 101),
            (90, 1, 90, 103),
            (91, 1, 91, 50),
        ];
        assert_eq!(found(&rows), [11, 12, 90]);
    }

    #[test]
    fn a_later_session_of_the_same_number_stays() {
        assert_eq!(found(&[(10, 1, 10, 500), (11, 10, 10, 501)]), [0u32; 0]);
    }
}

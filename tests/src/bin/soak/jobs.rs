//! The mixed jobs, and submitting them at the pace that the cluster takes them.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use slurmd_tests::*;

/// Twice what the nodes can run at once.
const QUEUED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Script,
    WideStep,
    ManySteps,
    Noisy,
    LeavesDaemon,
    CancelsItself,
}

impl Kind {
    const ALL: [Self; 6] = [
        Self::Script,
        Self::WideStep,
        Self::ManySteps,
        Self::Noisy,
        Self::LeavesDaemon,
        Self::CancelsItself,
    ];

    fn options_and_body(self) -> (&'static str, &'static str) {
        match self {
            Self::Script => ("", "sleep 0.5"),
            Self::WideStep => ("-N2", "srun sleep 0.5"),
            Self::ManySteps => ("", "for _ in 1 2 3; do srun --overlap true & done; wait"),
            Self::Noisy => ("-N2", "srun -l seq 20000 >/dev/null"),
            Self::LeavesDaemon => ("", "setsid --fork sleep 9000"),
            Self::CancelsItself => {
                ("", "until scancel $SLURM_JOB_ID; do sleep 1; done; exec sleep 9000")
            }
        }
    }
}

/// Submits `count` jobs. Each exits with its name as the code, and the result has their kinds.
pub fn flow(count: u32, rng: &mut Rng) -> BTreeMap<u32, Kind> {
    let (mut jobs, mut room) = (BTreeMap::new(), 0);
    while jobs.len() < count as usize {
        let kind = Kind::ALL[rng.usize(..Kind::ALL.len())];
        let (options, body) = kind.options_and_body();
        let wrap = format!("note start; {body}; note end; exit {}", rng.u8(..4));
        let name = wrap.rsplit(' ').next().unwrap_or_default();
        // Any client fails while munged or the controller is away.
        while room == 0 {
            let queue = run("squeue -h -o %i");
            if queue.status == 0 {
                room = QUEUED.saturating_sub(queue.stdout.lines().count());
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        room -= 1;
        let submit = format!("sbatch --parsable -J {name} -o /dev/null {options} --wrap '{wrap}'");
        jobs.extend(run(&submit).stdout.trim().parse().map(|job: u32| (job, kind)));
    }
    jobs
}

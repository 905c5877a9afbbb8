//! The files here were written by stock slurmds. Job 1 had run two steps and was cancelled; job 2
//! was running its first step.

use fastrand::Rng;
use slurmd_wire::cred_state::{CredState, JobRecord, StateFile, UsedCredential};
use slurmd_wire::{Error, NO_VAL, StepId, Version};

const FILES: [(Version, &[u8]); 3] = [
    (Version::V22_05, include_bytes!("22.05.bin")),
    (Version::V24_11, include_bytes!("24.11.bin")),
    (Version::V26_05, include_bytes!("26.05.bin")),
];

#[test]
fn stock_files_are_recognised_and_read() {
    for (version, bytes) in FILES {
        let StateFile { state, format, written_by_us } = StateFile::decode(bytes).unwrap();
        assert_eq!((format, written_by_us), (version, false));
        let [cancelled, running] = state.jobs[..] else { panic!("{state:?}") };
        assert_eq!((cancelled.job.job, running.job.job), (1, 2));
        assert!(
            Some(cancelled.created) < cancelled.revoked && cancelled.revoked < cancelled.expires
        );
        assert_eq!((running.revoked, running.expires, running.reject_before), (None, None, None));
        assert_eq!(running.job.sluid != 0, version == Version::V26_05);
        let steps: Vec<_> = state.used.iter().map(|used| used.step_id.to_string()).collect();
        assert_eq!(steps, ["1.0", "1.1", "2.0"]);
        assert!(state.used.iter().all(|used| used.expires == used.created + 120));
    }
}

#[test]
fn we_write_what_stock_wrote_and_then_our_mark() {
    for (version, bytes) in FILES {
        let mut expected = [bytes, b"slurmd-rs\n"].concat();
        if version == Version::V26_05 {
            // Where stock names each job's batch step, we name the whole job.
            for at in [18, 70] {
                expected[at..at + 4].copy_from_slice(&NO_VAL.to_be_bytes());
            }
        }
        assert_eq!(StateFile::decode(bytes).unwrap().state.encode(version), expected);
    }
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    for (_, bytes) in FILES {
        assert!((0..bytes.len()).all(|end| StateFile::decode(&bytes[..end]).is_err()));
    }
}

#[test]
fn a_later_format_is_not_guessed_at() {
    let bytes = [60, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    assert_eq!(StateFile::decode(&bytes), Err(Error::UnknownVersion(60 << 8)));
}

#[test]
fn absent_lists_are_read_but_never_written() {
    let file = StateFile::decode(&NO_VAL.to_be_bytes().repeat(2)).unwrap();
    assert_eq!(file.state, CredState::default());
    assert_eq!(file.state.encode(file.format)[..8], [0; 8]);
}

fn time(rng: &mut Rng) -> i64 {
    rng.i64(1..i32::MAX.into())
}

fn job(rng: &mut Rng, version: Version) -> JobRecord {
    let sluid = if version >= Version::V25_11 { rng.u64(..) } else { 0 };
    let job = StepId { sluid, ..StepId::whole_job(rng.u32(..)) };
    let [revoked, expires, reject_before] = [(); 3].map(|()| rng.bool().then(|| time(rng)));
    let reject_before = reject_before.filter(|_| version >= Version::V26_05);
    JobRecord { job, revoked, created: time(rng), expires, reject_before }
}

fn used(rng: &mut Rng, version: Version) -> UsedCredential {
    let sluid = if version >= Version::V24_11 { rng.u64(..) } else { 0 };
    let het_component = rng.bool().then(|| rng.u32(..128));
    let step_id = StepId { job: rng.u32(..), step: rng.u32(..), het_component, sluid };
    UsedCredential { step_id, created: time(rng), expires: time(rng) }
}

#[test]
fn every_format_is_read_back() {
    let rng = &mut Rng::with_seed(1);
    for version in Version::ALL.repeat(50) {
        let jobs = (0..rng.usize(..4)).map(|_| job(rng, version)).collect();
        let used = (0..rng.usize(..4)).map(|_| used(rng, version)).collect();
        let state = CredState { jobs, used };
        let format = if version >= Version::V24_11 { version } else { Version::V22_05 };
        let file = StateFile::decode(&state.encode(version));
        assert_eq!(file, Ok(StateFile { state, format, written_by_us: true }));
    }
}

#[test]
fn whatever_a_damaged_file_reads_as_can_be_kept() {
    let mut rng = Rng::with_seed(1);
    for (_, bytes) in FILES.repeat(500) {
        let mut damaged = bytes.to_vec();
        for _ in 0..rng.usize(1..12) {
            damaged[rng.usize(..bytes.len())] = rng.u8(..);
        }
        if let Ok(StateFile { state, format, .. }) = StateFile::decode(&damaged) {
            assert_eq!(StateFile::decode(&state.encode(format)).unwrap().state, state);
        }
    }
}

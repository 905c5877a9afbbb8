//! One round of the soak's faults. `cargo soak` runs it at length.

use std::time::Duration;

use slurmd_tests::soak::{self, NEWER, Plan, TREE};
use slurmd_tests::*;

pub const TESTS: &[Test] =
    &[test!(jobs_flow_through_each_kind_of_fault).on(&[TREE]).with(&[NEWER])];

fn jobs_flow_through_each_kind_of_fault() {
    let longest_fault = Duration::from_millis(400);
    soak::run(Plan { jobs: 60, seed: 1, in_flight: 32, longest_fault, is_brief: true });
}

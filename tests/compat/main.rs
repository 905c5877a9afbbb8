//! What stock nodes and ours must both do. `SLURMD_TEST_NODES=stock` proves these tests right.

mod batch;
mod comparison;
mod daemon;
mod prolog;
mod registration;
mod releases;
mod signals;
mod stdio;
mod steps;
mod task_prolog;
mod task_start;
mod tree;
mod trust;

use slurmd_tests::{Suite, run_tests};

fn main() -> std::process::ExitCode {
    // The slow topics come first, so that quick ones fill the gaps at the end.
    run_tests(
        Suite::Compatibility,
        &[
            comparison::TESTS,
            batch::TESTS,
            tree::TESTS,
            registration::TESTS,
            daemon::TESTS,
            prolog::TESTS,
            releases::TESTS,
            signals::TESTS,
            stdio::TESTS,
            steps::TESTS,
            task_prolog::TESTS,
            task_start::TESTS,
            trust::TESTS,
        ],
    )
}

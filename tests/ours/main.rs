//! What only our nodes do. Ignored under `SLURMD_TEST_NODES=stock`.

mod bad_input;
mod generations;
mod protocol;
mod reconfigure;
mod restart;
mod results;
mod spool;
mod switch;
mod workload;

use slurmd_tests::{Suite, run_tests};

fn main() -> std::process::ExitCode {
    run_tests(
        Suite::Ours,
        &[
            restart::TESTS,
            results::TESTS,
            switch::TESTS,
            generations::TESTS,
            spool::TESTS,
            reconfigure::TESTS,
            protocol::TESTS,
            bad_input::TESTS,
        ],
    )
}

//! What only our nodes do. Ignored under `SLURMD_TEST_NODES=stock`.

mod bad_input;
mod protocol;

use slurmd_tests::{Suite, run_tests};

fn main() -> std::process::ExitCode {
    run_tests(Suite::Ours, &[protocol::TESTS, bad_input::TESTS])
}

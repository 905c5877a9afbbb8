//! `cargo soak`: the soak, at a size of one's choice.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use slurmd_tests::sandbox::{self, Factory};
use slurmd_tests::soak::{self, NEWER, Plan, TREE};

const USAGE: &str = "usage: cargo soak [JOBS [SEED]]

Runs JOBS jobs (500) on eight slurmd-rs nodes under faults chosen by SEED (1), and checks that
each job is accounted for, that no healthy node drains, and that nothing piles up. Needs root.";

fn main() -> ExitCode {
    sandbox::dispatch(outside, inside)
}

fn outside() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let number = |place: usize, default| {
        arguments.get(place).map_or(Ok(default), |text| text.parse::<u32>()).context(USAGE)
    };
    let (jobs, seed) = (number(0, 500)?, number(1, 1)?);
    if arguments.len() > 2 || jobs == 0 {
        bail!(USAGE);
    }
    let factory = Factory::prepare([TREE, NEWER])?;
    let status = factory.command(&format!("{jobs} {seed}"), TREE, &[NEWER], None)?.status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn inside(body: &str) {
    let numbers: Vec<u32> = body.split(' ').flat_map(str::parse).collect();
    let (jobs, seed, longest_fault) = (numbers[0], numbers[1].into(), Duration::from_secs(3));
    soak::run(Plan { jobs, seed, in_flight: 128, longest_fault, is_brief: false });
}

//! `cargo soak`: mixed jobs flow through a real cluster while its parts are made to fail.

mod audit;
mod faults;
mod jobs;
mod site;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use slurmd_tests::Debian;
use slurmd_tests::sandbox::{self, Factory};

use self::faults::Harm;
use self::site::Site;

const USAGE: &str = "usage: cargo soak [JOBS [SEED]]

Runs JOBS jobs (200) on two slurmd-rs nodes under faults chosen by SEED (1), and checks that
each job ends once, that no healthy node drains, and that nothing is left. Needs root.";

fn main() -> ExitCode {
    sandbox::dispatch(outside, inside)
}

fn outside() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.len() > 2 {
        bail!(USAGE);
    }
    let number = |place: usize, default| {
        arguments.get(place).map_or(Ok(default), |text| text.parse::<u32>()).context(USAGE)
    };
    let body = format!("{} {}", number(0, 200)?, number(1, 1)?);
    let factory = Factory::prepare([Debian::Trixie])?;
    let status = factory.command(&body, Debian::Trixie, &[], None)?.status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn inside(body: &str) {
    // One thread's failure ends the run, while the logs still end with its cause.
    std::panic::set_hook(Box::new(|failure| {
        eprintln!("{failure}");
        std::process::exit(1);
    }));
    let numbers: Vec<u32> = body.split(' ').flat_map(str::parse).collect();
    let (count, mut rng) = (numbers[0], Rng::with_seed(numbers[1].into()));
    let (site, started) = (Site::start(), Instant::now());
    let (submitted, mut fault_rng) = (AtomicBool::new(false), rng.fork());
    let (jobs, harm) = std::thread::scope(|scope| {
        let faults = scope.spawn(|| {
            let mut harm = Harm::default();
            while !submitted.load(Ordering::Relaxed) {
                harm.inflict(&site, &mut fault_rng);
            }
            harm
        });
        let jobs = jobs::flow(count, &mut rng);
        submitted.store(true, Ordering::Relaxed);
        (jobs, faults.join().expect("the faults"))
    });
    println!("{count} jobs in {} s, under {:?}", started.elapsed().as_secs(), harm.counts);
    audit::check(&site, &jobs, &harm);
    println!("Each job ended once, no healthy node drained, and nothing is left.");
}

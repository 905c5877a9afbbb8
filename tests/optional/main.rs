//! Slow tests that install much, and so run only by name: `cargo test -p slurmd-tests --test optional`.

mod guest;
mod sacct;

use std::process::ExitCode;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use slurmd_tests::Debian;
use slurmd_tests::sandbox::{self, Factory};

const DEADLINE: Duration = Duration::from_secs(1800);

/// A name, the packages that it needs, and a body.
type Test = (&'static str, &'static [&'static str], fn());

const TESTS: &[Test] = &[
    ("sacct_shows_stock_s_figures", &["slurmdbd", "mariadb-server"], sacct::compare),
    ("cgroup_v2_under_systemd", guest::PACKAGES, guest::boot),
];

fn main() -> ExitCode {
    sandbox::dispatch(
        || {
            let trials = TESTS
                .iter()
                .map(|&(name, packages, _)| Trial::test(name, move || Ok(run(name, packages)?)));
            let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
            Ok(libtest_mimic::run(&arguments, trials.collect()).exit_code())
        },
        |name| TESTS.iter().find(|test| test.0 == name).expect("a known test").2(),
    )
}

fn run(name: &str, packages: &[&str]) -> anyhow::Result<()> {
    let mut factory = Factory::prepare([Debian::Trixie])?;
    factory.add_packages(packages)?;
    let status = factory.command(name, Debian::Trixie, &[], Some(DEADLINE))?.status()?;
    anyhow::ensure!(status.success(), "the sandbox ended with {status}");
    Ok(())
}

//! What the harness asks of the machine outside the sandbox.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn require_root() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "this needs root, to install Slurm and run it in private namespaces; \
         try again under `sudo -E env \"PATH=$PATH\"`"
    );
    Ok(())
}

/// Runs a command that must succeed, and returns its output. Its errors go to our stderr.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let done = command
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(done.status.success(), "{command:?} failed ({})", done.status);
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

/// Installs those of `packages` that the host lacks.
pub fn install_packages(packages: &[&str]) -> Result<()> {
    let states = output(Command::new("dpkg-query").args(["-Wf", "${Package} ${Status}\n"]))
        .context("the host must be Debian or Ubuntu")?;
    let installed = |name| {
        states.lines().any(|l| {
            l.strip_suffix(" ok installed").is_some_and(|l| l.split(' ').next() == Some(name))
        })
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|name| !installed(*name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing {} on this machine", missing.join(", "));
    output(Command::new("apt-get").args(["update", "-qq"]))?;
    output(
        Command::new("apt-get")
            .args(["install", "-qqy", "--no-install-recommends"])
            .args(missing)
            .env("DEBIAN_FRONTEND", "noninteractive"),
    )?;
    Ok(())
}

/// A command in the given new namespaces, which dies with the calling thread.
pub fn unshared(namespaces: &[&str]) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig=KILL", "unshare", "--mount", "--pid", "--kill-child"]);
    command.args(namespaces);
    command
}
